"""What many turns have spent together."""

from pydantic import NonNegativeFloat, NonNegativeInt

from headway._types.base import Frozen, Strict
from headway._types.requests import Id, Text


class BudgetLimits(Strict):
    name: Id
    max_cost_usd: NonNegativeFloat | None = None
    max_total_tokens: NonNegativeInt | None = None


class Budget(Frozen):
    """A budget that turns share, and what they have spent of it."""

    name: str
    max_cost_usd: float | None = None
    max_total_tokens: int | None = None
    cost_usd: float = 0
    total_tokens: int = 0
    unpriced: tuple[str, ...] = ()  # Models whose replies had no known price, and so are missing from the cost.


class UsageQuery(Strict):
    by: Text
    since: NonNegativeFloat | None = None  # Days ago.


class UsageRow(Frozen):
    """What one agent, model, day or label's value has used."""

    key: str | None  # None for the turns that lack the label.
    model_requests: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    estimated_tokens: int
    cost_usd: float | None  # The cost of the priced requests. None if there were only unpriced ones.
    unpriced_requests: int
