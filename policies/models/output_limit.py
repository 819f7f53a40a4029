"""Chooses a request's output limit. Thinking counts towards it, so a limit that suits an answer can starve one."""

import re
from collections.abc import Mapping
from typing import Any

from headway._types.prompt import Exchange, Prompt
from headway._types.settings import Limits
from headway.policies.context.compaction import MeasuredPrompt

LARGEST = 64_000
_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_OLDER_CLAUDE = re.compile(r"claude-(3|opus-4(-0|-1|-2025|$))")  # These refuse a limit of `LARGEST`.


def is_fixed(limits: Limits, settings: Mapping[str, Any]) -> bool:
    return bool(limits.max_output_tokens) or any(name in settings for name in _FIELDS)


def may_grow(prompt: Prompt, limits: Limits, model: str, settings: Mapping[str, Any], written: int | None) -> bool:
    """Says whether the next request can have a larger output limit. A set or already raised limit cannot grow."""
    return not (
        is_fixed(limits, settings)
        or _was_starved(prompt, model)
        or max(prompt.max_output_tokens or 0, written or 0) >= LARGEST
    )


def _was_starved(prompt: Prompt, model: str) -> bool:
    """Says whether this model has already spent a whole reply's limit on thinking."""
    return any(
        isinstance(i, Exchange) and i.reply.model == model and i.reply.answer.slip == "thinking" for i in prompt.items
    )


def choose(
    measured: MeasuredPrompt, limits: Limits, model: str, settings: Mapping[str, Any], required: bool, modest: bool
) -> int | None:
    """Gives the output limit to send, or None to send none.

    `required` says that the dialect needs one, and `modest` that the model has refused a large one.
    """
    if limits.max_output_tokens:
        return limits.max_output_tokens
    budget = measured.budget
    starved = _was_starved(measured.prompt, model)
    if not (required or starved):
        return None
    thinking = settings.get("thinking")
    thinking = thinking if isinstance(thinking, Mapping) else {}
    thinks = thinking.get("type") == "adaptive" or ("claude" in model and not _OLDER_CLAUDE.search(model))
    wanted = LARGEST if not modest and (starved or (thinks and not limits.reserve_for_output)) else budget.reserve
    if isinstance(allowance := thinking.get("budget_tokens"), int):
        wanted = max(wanted, allowance + budget.reserve)
    if not budget.is_known:
        return wanted
    return max(budget.reserve, min(wanted, budget.tokens + budget.reserve - int(measured.estimate * 1.2)))
