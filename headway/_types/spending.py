"""What many turns have spent together."""

from pydantic import NonNegativeFloat, NonNegativeInt

from headway._types.base import Frozen, Strict
from headway._types.requests import Id, Text


class BudgetLimits(Strict):
    name: Id
    max_cost_usd: NonNegativeFloat | None = None
    max_total_tokens: NonNegativeInt | None = None


class Budget(Frozen):
    """A budget that turns share: its two limits, each None if unset, and what has been spent of each.

    `unpriced` names the models whose replies had no known price, and so are missing from `cost_usd`.
    """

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
    """What one agent, model, day or label's value has used, as `Client.usage` gives it.

    `key` is that name or value, or None for the turns that lack the label. `cost_usd` leaves out the
    `unpriced_requests`, and is None if there were no others.
    """

    key: str | None  # None for the turns that lack the label.
    model_requests: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    estimated_tokens: int
    cost_usd: float | None  # The cost of the priced requests. None if there were only unpriced ones.
    unpriced_requests: int
