"""Usage: uv run python -m benchmarks [NAME…]"""

import asyncio
import inspect
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import alone, beside_peers, beside_release, input_size, listing, outages, prompt_cache, streams, waiting
from benchmarks.chats import contest

MEASUREMENTS: list[Any] = [
    contest.streamed_chat,
    contest.streamed_chat_on_postgresql,
    beside_peers.step_time,
    beside_peers.step_time_on_a_stock_server,
    beside_peers.step_profile,
    beside_peers.throughput,
    beside_peers.faults,
    beside_release.first_text,
    beside_release.idle,
    beside_release.crowd,
    beside_release.cloud_actions,
    alone.long_turn,
    alone.long_conversation,
    alone.blocked_turns,
    waiting.waiting_turns,
    listing.listing_conversations,
    streams.idle_streams,
    alone.reaction_times,
    alone.start_up,
    alone.hook_time,
    prompt_cache.prompt_cache,
    outages.blips,
    outages.rate_limits,
    outages.down_for_good,
    outages.thousand_at_once,
    input_size.input_size,
]


async def _collected(lines: Any) -> list[str]:
    return [line async for line in lines]


def main(names: list[str]) -> None:
    known = {measurement.__name__: measurement for measurement in MEASUREMENTS}
    if set(names) - set(known):
        sys.exit(f"{__doc__}\nThe names are: {' '.join(known)}")
    for name in names or known:
        print(name, flush=True)
        with tempfile.TemporaryDirectory(prefix="headway-benchmark-") as folder:
            lines = known[name](Path(folder))
            for line in asyncio.run(_collected(lines)) if inspect.isasyncgen(lines) else lines:
                print(f"  {line}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
