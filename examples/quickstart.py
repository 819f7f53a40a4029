"""One durable turn with one tool. Run it with `uv run examples/quickstart.py`."""

import asyncio
import sys
from typing import Any

from any_model import any_model, hosted_chain

import headway

ORDERS = {1042: "Order 1042 shipped on Tuesday, and arrives on Friday."}


@headway.tool(effect="poll")
def order_status(order_number: int) -> str:
    """Look up the status of an order."""
    return ORDERS.get(order_number, "There is no such order.")


async def main(models: list[str], config: dict[str, Any]) -> headway.Turn:
    agent = headway.Agent(
        name="orders",
        instructions="You answer questions about orders.",
        models=models,
        tools=[order_status],
    )
    async with headway.connect(agents=[agent], config=config) as client:
        turn = await client.start(agent, "What is the status of order 1042?")
        async for event in turn.events():
            if event.kind == "request":
                print(f"Asking {event.data['model']}", file=sys.stderr)
            elif event.kind == "call":
                print(f"Running {event.data['preview']}", file=sys.stderr)
        result = await turn.wait()
    print(result.stop.reason if result.stop else result.output)
    print(f"{result.status} in {result.usage.steps} steps.", file=sys.stderr)
    print(f"See `uv run headway show {result.turn_id}`.", file=sys.stderr)
    return result


if __name__ == "__main__":
    with any_model() as found:
        outcome = asyncio.run(main(*found))
    if outcome.stop and "model_unavailable" in outcome.stop.reason and found[0] == hosted_chain():
        with any_model(hosted=False) as found:  # Those models have been retired since this was written.
            outcome = asyncio.run(main(*found))
    sys.exit(0 if outcome.status == "COMPLETED" else 1)
