"""The command line and the clock that all contestants share. Each prints one line of JSON."""

import argparse
import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any

RUNS = {"tools": 0}
AGENTS: list[Any] = []  # Here, since the sandbox imports a contestant's own file afresh.


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--temporal", required=True)
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--prompt", required=True)
    parser.add_argument("--models", nargs="+", default=["healthy"])
    parser.add_argument("--turns", type=int, default=1)
    parser.add_argument("--one-by-one", action="store_true")
    parser.add_argument("--tuned", action="store_true", help="turn on what the library has against faults")
    return parser.parse_args()


async def lookup(n: int) -> str:
    """Fetch record n."""
    RUNS["tools"] += 1
    return f"record {n} ".ljust(2048, "x") if n >= 0 else "Error: there is no such record"


async def measure(given: argparse.Namespace, client: Any, turn: Callable[[str], Awaitable[str]]) -> None:
    """`turn` runs one turn and gives its workflow id. A first one, off the clock, warms the worker up."""
    await turn("steps=1")
    RUNS["tools"], began = 0, time.perf_counter()
    if given.one_by_one:
        ids = [await turn(given.prompt) for _ in range(given.turns)]
    else:
        ids = await asyncio.gather(*(turn(given.prompt) for _ in range(given.turns)))
    seconds = time.perf_counter() - began
    info = (await client.get_workflow_handle(ids[0]).describe()).raw_description.workflow_execution_info
    print(json.dumps({"seconds": seconds, "tool_runs": RUNS["tools"], "history_bytes": info.history_size_bytes}))
