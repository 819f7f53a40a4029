"""Decides what a request takes from a named budget, and when the budget allows no more requests."""

from headway._types.spending import Budget
from headway._types.turn import Stop, StopCode, Usage

EVIDENCE = "budget"


def charged(budget: Budget, model: str, spent: Usage) -> Budget:
    unpriced = tuple(sorted({*budget.unpriced, model})) if spent.cost_usd is None else budget.unpriced
    return budget.but(
        cost_usd=round(budget.cost_usd + (spent.cost_usd or 0), 12),
        total_tokens=budget.total_tokens + spent.total_tokens,
        unpriced=unpriced,
    )


def is_its_stop(stop: Stop) -> bool:
    """Says whether a named budget caused the stop, as opposed to one of the turn's own limits."""
    return stop.code is StopCode.LIMIT_REACHED and stop.evidence[:1] == (EVIDENCE,)


def check(budget: Budget, model: str, has_price: bool) -> Stop | None:
    """Gives a stop if the budget is spent. An unpriced model gets one try, since its provider may report the cost."""
    for name in ("cost_usd", "total_tokens"):
        used = getattr(budget, name)
        limit = getattr(budget, f"max_{name}")
        if limit is not None and used >= limit:
            reason = (
                f"the budget {budget.name} is spent: used {used:.10g} of max_{name} {limit:.10g}; raise it, and resume"
            )
            return Stop(code=StopCode.LIMIT_REACHED, reason=reason, evidence=(EVIDENCE,))
    if budget.max_cost_usd is not None and model in budget.unpriced and not has_price:
        reason = f"the budget {budget.name} cannot be kept, because {model} has no known price; give it a `price`"
        return Stop(code=StopCode.LIMIT_REACHED, reason=reason, evidence=(EVIDENCE,))
    return None
