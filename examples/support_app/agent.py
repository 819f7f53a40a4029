"""One agent for all tenants: its tools, its hooks and its provider."""

import os
from decimal import Decimal
from typing import Annotated, Any

from cards import without_cards
from pydantic import Field
from tenants import instructions, key_for

import headway

QUEUE = "support"
OrderNumber = Annotated[int, Field(ge=1, le=999_999_999)]
Dollars = Annotated[Decimal, Field(gt=0, max_digits=9, decimal_places=2)]


class Scrub(headway.Hooks):
    def on_message(self, run: headway.Run, text: str) -> str:
        return without_cards(text)

    def after_call(self, run: headway.Run, tool: str, result: str, failed: bool) -> str:
        return without_cards(result)


@headway.tool(effect="poll")
def look_up_order(call: headway.Call, number: OrderNumber) -> dict[str, Any]:
    """Find an order of this shop."""
    if (order := call.deps.order(call.context["tenant"], number)) is None:
        raise headway.Refused(f"There is no order {number}.")
    return order


@headway.tool(effect="idempotent", approval=lambda _, arguments: Decimal(str(arguments["amount"])) > 100)
def refund(call: headway.Call, number: OrderNumber, amount: Dollars) -> str:
    """Refund an order, in dollars. A colleague reviews any refund over $100."""
    if not call.deps.refund(call.key, call.context["tenant"], number, amount, call.approved_by):
        raise headway.Refused(f"Order {number} does not have ${amount:.2f} left to refund.")
    return f"Refunded ${amount:.2f} on order {number}."


support = headway.Agent(
    name="support",
    instructions=instructions,
    models=[f"main/{os.environ['MODEL_NAME']}"],
    tools=[look_up_order, refund, "ask_user"],
    hooks=[Scrub],
)
CONFIG = {"providers": {"main": {"base_url": os.environ["MODEL_URL"], "api_key_from": key_for}}}
