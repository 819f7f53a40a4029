"""A turn's budget: when it is spent, and how it is shared with sub-agents."""

from collections.abc import Mapping

from headway._types.errors import parse
from headway._types.settings import Limits
from headway._types.turn import Stop, StopCode, Usage

BUDGETS = ("max_steps", "max_total_tokens", "max_cost_usd", "max_seconds")

# Bounds that no setting changes.
MAX_CALLS_IN_A_STEP = 128
MAX_CONTINUATIONS = 3
MAX_CORRECTIONS = 2
MAX_LOST_WORKERS = 6


def check(spent: Usage, seconds: float, limits: Limits) -> Stop | None:
    """Gives a stop if a limit has been reached. `spent` includes what sub-agents spent."""
    if limits.max_cost_usd is not None and spent.cost_usd is None:
        reason = "max_cost_usd cannot be kept, because a model has no known price; give it a `price`, or lift the limit"
        return Stop(code=StopCode.LIMIT_REACHED, reason=reason, evidence=("max_cost_usd",))
    for name, used in _used(spent, seconds).items():
        limit = getattr(limits, name)
        if limit is not None and used >= limit:
            reason = f"{name} reached: used {used:.10g} of {limit:.10g}"
            return Stop(code=StopCode.LIMIT_REACHED, reason=reason, evidence=(name,))
    return None


def tightened(limits: Limits, wanted: Mapping[str, float]) -> Limits:
    """Whoever starts a turn may lower its agent's limits, and never raise them."""
    own = {name: getattr(limits, name) for name in limits.model_fields_set}
    lower = {}
    for name, value in wanted.items():
        current = getattr(limits, name)
        if current is None or value < current:
            lower[name] = value
    return parse(Limits, own | lower, "limits") if lower else limits


def share(spent: Usage, seconds: float, limits: Limits, children: int) -> dict[str, float]:
    """Each parallel child's part of what is left. Time is not divided, since they spend it together."""
    left = {
        name: max(0.0, limit - used)
        for name, used in _used(spent, seconds).items()
        if (limit := getattr(limits, name)) is not None
    }
    shares = {name: amount if name == "max_seconds" else amount / children for name, amount in left.items()}
    return {name: int(part) if name in ("max_steps", "max_total_tokens") else part for name, part in shares.items()}


def within(limits: Limits, budget: Mapping[str, float]) -> dict[str, float]:
    """The tighter of a child's own limits and its share."""
    return {name: min(part, getattr(limits, name) or part) for name, part in budget.items()}


def _used(spent: Usage, seconds: float) -> dict[str, float]:
    return {
        "max_steps": spent.steps,
        "max_total_tokens": spent.total_tokens,
        "max_cost_usd": round(spent.cost_usd or 0, 9),
        "max_seconds": round(seconds, 2),
    }
