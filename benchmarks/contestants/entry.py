"""The command line and the clock that all contestants share. Each prints one line of JSON."""

import argparse
import asyncio
import json
import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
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
    parser.add_argument("--effect", default="read", help="of the tool, for a library that asks")
    parser.add_argument("--tuned", action="store_true", help="turn on what the library has against faults")
    return parser.parse_args()


async def lookup(n: int) -> str:
    """Fetch record n."""
    RUNS["tools"] += 1
    return f"record {n} ".ljust(2048, "x") if n >= 0 else "Error: there is no such record"


async def measure(
    given: argparse.Namespace, client: Any, turn: Callable[[str], Awaitable[str]], store: str | None = None
) -> None:
    """`turn` runs one turn and gives its workflow id. A first one, off the clock, warms the worker up.

    What is stored is the first turn's history, if there is a Temporal `client`, and the growth of the SQLite `store`.
    """
    await turn("steps=1")
    RUNS["tools"], size, began = 0, _size_of(store), time.perf_counter()
    if given.one_by_one:
        ids = [await turn(given.prompt) for _ in range(given.turns)]
    else:
        ids = await asyncio.gather(*(turn(given.prompt) for _ in range(given.turns)))
    seconds, stored = time.perf_counter() - began, _size_of(store) - size
    if client:
        described = await client.get_workflow_handle(ids[0]).describe()
        stored += described.raw_description.workflow_execution_info.history_size_bytes
    print(json.dumps({"seconds": seconds, "tool_runs": RUNS["tools"], "stored_bytes": stored}))


def _size_of(store: str | None) -> int:
    if store is None:
        return 0
    with closing(sqlite3.connect(store, timeout=30)) as connection:
        query = "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()"
        return int(connection.execute(query).fetchone()[0])
