"""A support agent whose refunds a person approves, with a typed answer and a tenant that the model never sees."""

import asyncio
from typing import Any

from any_model import any_model
from pydantic import BaseModel

import headway

TICKETS = {"acme": {7: "Order A-19 arrived broken. I would like my money back."}}


class Resolution(BaseModel):
    refunded: bool
    reply_to_customer: str


@headway.tool(effect="poll")
def read_ticket(call: headway.Call, number: int) -> str:
    """Return a ticket's text."""
    return TICKETS[call.context["tenant"]][number]


@headway.tool(approval="always")
async def refund(call: headway.Call, order: str) -> str:
    """Refund an order."""
    print(f"Refunding {order}, with the idempotency key {call.key}")
    return "Refunded."


async def main(models: list[str], config: dict[str, Any]) -> None:
    support = headway.Agent(
        name="support",
        instructions="Read the ticket, and refund the order if it is faulty.",
        models=models,
        tools=[read_ticket, refund],
        output=Resolution,
    )
    async with headway.connect(agents=[support], config=config) as client:
        turn = await client.start(support, "Sort out ticket 7.", context={"tenant": "acme"})
        while (result := await turn.wait()).pending:
            call = result.pending[0]
            answer = await asyncio.to_thread(input, f"Run {call.tool} {call.arguments}? [y/N] ")
            await (turn.approve(call.id) if answer == "y" else turn.deny(call.id))
    print(result.status, result.stop or repr(result.output))


if __name__ == "__main__":
    with any_model() as found:
        asyncio.run(main(*found))
