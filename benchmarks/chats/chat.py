"""The chat that every contestant has: long instructions, thirty tools, one call, and a reader of the streamed text.

A contestant prints a line of JSON once it is warm, and another with its figures when the chats are over. After each it
waits for a line of input, so that its caller can read the servers' counters.
"""

import argparse
import asyncio
import itertools
import json
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from model import CHUNKS_BEFORE_THE_CALL, CHUNKS_OF_THE_ANSWER

MESSAGE = "Look it up."
INSTRUCTIONS = " ".join(f"Rule {n}: handle case {n * 7919 % 1009} with care." for n in range(200))
_SETTLE_SECONDS = 3  # What a contestant tidies up after a chat must be counted too.
AGENTS: list[Any] = []  # Here, since Temporal's sandbox imports a contestant's own file afresh.


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--temporal", required=True)
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--store", required=True)
    parser.add_argument("--chats", type=int, required=True)
    return parser.parse_args()


def tools() -> list[Callable[..., Awaitable[str]]]:
    def tool(number: int) -> Callable[..., Awaitable[str]]:
        async def lookup(n: int, region: str = "eu", verbose: bool = False) -> str:
            return f"record {n} ".ljust(2048, "x")

        lookup.__name__ = f"lookup_{number}"
        lookup.__doc__ = f"Fetch a record from system {number}, by its number and region."
        return lookup

    return [tool(number) for number in range(30)]


async def measure(chats: int, stream: Callable[[str], AsyncIterator[str]]) -> None:
    """`stream` has one chat under the given name, and yields its text as a reader gets it."""
    await _read(stream("warm-up"))
    await asyncio.sleep(_SETTLE_SECONDS)
    await _report({})
    cpu_before = time.process_time()
    began = time.perf_counter()
    pauses = await asyncio.gather(*(_read(stream(str(number))) for number in range(chats)))
    seconds = time.perf_counter() - began
    await asyncio.sleep(_SETTLE_SECONDS)
    figures = {
        "seconds": seconds,
        "own_cpu": time.process_time() - cpu_before,
        "pause": statistics.median(pauses),
    }
    await _report(figures)


async def _read(pieces: AsyncIterator[str]) -> float:
    """Checks that all the text came, and gives the median time between two pieces of it."""
    text = ""
    arrivals = []
    async for piece in pieces:
        text += piece
        arrivals.append(time.perf_counter())
    if len(text.split()) != CHUNKS_BEFORE_THE_CALL + CHUNKS_OF_THE_ANSWER:
        raise SystemExit("a reader missed some text")
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(arrivals))


async def _report(figures: dict[str, float]) -> None:
    print(json.dumps(figures), flush=True)
    await asyncio.to_thread(input)
