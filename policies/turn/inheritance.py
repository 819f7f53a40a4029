"""What a child turn takes from its parent, and what `resume` may change."""

from collections.abc import Mapping
from typing import TypeVar

from headway._types.base import Strict
from headway._types.errors import parse
from headway._types.settings import Fallback, Limits, Settings
from headway.policies.turn import limits

S = TypeVar("S", bound=Strict)


def inherit(own: Settings, parent: Settings, budget: Mapping[str, float]) -> Settings:
    """Whatever the child's definition leaves unset comes from the parent. Its own models go first."""
    merged = _over(parent.limits, own.limits)
    depth = min(merged.max_depth, parent.limits.max_depth)
    return own.but(
        chain=tuple(dict.fromkeys((*own.chain, *parent.chain))),
        limits=merged.but(**limits.within(merged, budget), max_depth=depth),
        fallback=fallback_over(parent.fallback, own.fallback),
        detector=_over(parent.detector, own.detector),
        manager=None,  # A child that stops hands its stop to its parent.
        notify=False,
        # Otherwise a fault in the child would block a parent that is meant to fail.
        on_stuck="fail" if parent.on_stuck == "fail" else own.on_stuck,
    )


def fallback_over(base: Fallback, own: Fallback) -> Fallback:
    return _over(base, own).but(rules={**base.rules, **own.rules})


def amend(settings: Settings, model: str | None, granted: Mapping[str, float | None] | None) -> Settings:
    """Applies the model and the limits that `resume` gave. Raises UsageError for limits that make no sense."""
    chain = tuple(dict.fromkeys((model, *settings.chain))) if model else settings.chain
    return settings.but(chain=chain, limits=parse(Limits, {**dict(settings.limits), **(granted or {})}, "limits"))


def _over(base: S, own: S) -> S:
    """Gives `base` with the fields that were set explicitly in `own`."""
    return base.but(**{name: getattr(own, name) for name in own.model_fields_set})
