"""One agent for all tenants: its tools, its hooks and its provider."""

import os
import re
from typing import Annotated, Any

from pydantic import Field
from tenants import instructions, key_for

import headway

QUEUE = "support"
_CARD = re.compile(r"(?<!\d)(?:\d[ -]?){9,15}(\d[ -]?\d[ -]?\d[ -]?\d)(?!\d)")


def without_cards(text: str) -> str:
    return _CARD.sub(lambda found: f"[card ending {found[1]}]" if _passes_luhn(found[0]) else found[0], text)


def _passes_luhn(number: str) -> bool:
    """The check digit tells a card from most tracking numbers."""
    digits = [int(each) for each in reversed(number) if each.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


class Scrub(headway.Hooks):
    def on_message(self, run: headway.Run, text: str) -> str:
        return without_cards(text)

    def after_call(self, run: headway.Run, tool: str, result: str, failed: bool) -> str:
        return without_cards(result)


@headway.tool(effect="read")
def look_up_order(call: headway.Call, number: int) -> dict[str, Any]:
    """Find an order of this shop."""
    if (order := call.deps.order(call.context["tenant"], number)) is None:
        raise headway.Refused(f"There is no order {number}.")
    return order


@headway.tool(effect="idempotent", approval=lambda _, arguments: arguments["amount"] > 100)
def refund(call: headway.Call, number: int, amount: Annotated[float, Field(gt=0)]) -> str:
    """Refund an order, in dollars. A colleague reviews any refund over $100."""
    call.progress(f"Refunding order {number}")
    if not call.deps.refund(call.key, call.context["tenant"], number, amount, call.approved_by):
        raise headway.Refused(f"Order {number} does not have ${amount:g} left to refund.")
    return f"Refunded ${amount:g} on order {number}."


support = headway.Agent(
    name="support",
    instructions=instructions,
    models=[f"main/{os.environ['MODEL_NAME']}"],
    tools=[look_up_order, refund, "ask_user"],
    hooks=[Scrub],
)
CONFIG = {"providers": {"main": {"base_url": os.environ["MODEL_URL"], "api_key_from": key_for}}}
