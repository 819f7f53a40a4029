"""One durable turn with one tool. Run it with `uv run examples/quickstart.py`."""

import asyncio
import sys
from typing import Any

from any_model import any_model

import headway

ORDERS = {1042: "Order 1042 shipped on Tuesday, and arrives on Friday."}


@headway.tool(effect="read")
def order_status(order_number: int) -> str:
    """Look up the status of an order."""
    return ORDERS.get(order_number, "There is no such order.")


async def main(models: list[str], config: dict[str, Any]) -> int:
    agent = headway.Agent(
        name="orders",
        instructions="You answer questions about orders.",
        models=models,
        tools=[order_status],
        # A small model does best with few tools and few words.
        control_tools="when_needed",
        preamble="",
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
    print(f"{result.status} in {result.usage.steps} steps. See `headway show {result.turn_id}`.", file=sys.stderr)
    return 0 if result.status == "COMPLETED" else 1


if __name__ == "__main__":
    with any_model() as found:
        sys.exit(asyncio.run(main(*found)))
