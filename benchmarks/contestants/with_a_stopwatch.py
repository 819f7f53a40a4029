"""headway's contestant, with the time in each part of a step added up. It prints that as a last line of JSON."""

import asyncio
import json
import tempfile
import time
from collections import defaultdict
from typing import Any

import entry
import with_headway

from headway._store.database import Database
from headway.activities.model import request, transport
from headway.activities.tools import run

SECONDS: dict[str, float] = defaultdict(float)


def timed(owner: object, name: str, part: str) -> None:
    original = getattr(owner, name)

    async def timing(*arguments: Any) -> Any:
        began = time.perf_counter()
        try:
            return await original(*arguments)
        finally:
            SECONDS[part] += time.perf_counter() - began

    setattr(owner, name, timing)


def starting_afresh(measure: Any) -> Any:
    async def measuring(given: Any, client: Any, turn: Any, store: str) -> None:
        async def timed_turn(prompt: str) -> Any:
            SECONDS.clear()
            began, turn_id = time.perf_counter(), await turn(prompt)
            SECONDS["all"] = time.perf_counter() - began
            return turn_id

        await measure(given, client, timed_turn, store)
        print(json.dumps({"tool_runs": entry.RUNS["tools"], **SECONDS}))

    return measuring


if __name__ == "__main__":
    timed(request, "ask_model", "activities")
    timed(run, "run_tool", "activities")
    timed(transport.Providers, "send", "request")
    timed(Database, "run_briefly", "store")
    entry.measure = starting_afresh(entry.measure)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(with_headway.main(folder))
