"""What headway is measured against itself on: length, idleness, start-up and reaction times."""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import psutil

import headway
from benchmarks.model import answer
from headway.testing import ScriptedProvider
from tests.rig import Site, TemporalServer, eventually

_TOOLS = '''
@headway.tool(effect="read")
async def lookup(n: int) -> str:
    """Fetch record n."""
    return f"record {n} ".ljust(2048, "x")
'''


@asynccontextmanager
async def _served(folder: Path, limits: str = "") -> AsyncIterator[tuple[headway.Client, ScriptedProvider, Site, Any]]:
    with (
        TemporalServer(folder) as server,
        ScriptedProvider(answer, keep=1) as provider,
        Site(folder, TEMPORAL_ADDRESS=server.address) as site,
    ):
        site.configure(provider, f'tools = ["mytools:lookup"]\nlimits = {{ {limits} }}', tools=_TOOLS)
        worker = psutil.Process(site.worker().pid)
        async with site.connect() as client:
            yield client, provider, site, worker


async def long_turn(folder: Path) -> AsyncIterator[str]:
    async with _served(folder, "max_steps = 2001, context_tokens = 32000") as (client, provider, _, worker):
        marks = []

        def marking(request: Any) -> Any:
            if request.tools:
                marks.append((time.perf_counter(), megabytes(worker) if len(marks) % 200 == 0 else 0))
            return answer(request)

        provider.play(marking)
        turn = await client.run("default", "steps=2000")
    early, late = (5 * (marks[start + 200][0] - marks[start][0]) for start in (20, 1800))
    yield f"{turn.status} after {turn.usage.tool_runs} tool runs and {turn.usage.compactions} compactions"
    yield f"ms a step: early {early:.1f}, last 200 {late:.1f}; ratio {late / early:.2f}"
    yield f"worker MB every 400 steps: {[size for _, size in marks[::400]]}"


async def long_conversation(folder: Path) -> AsyncIterator[str]:
    async with _served(folder, "context_tokens = 2000") as (client, *_):
        seconds = []
        for _ in range(1010):
            began = time.perf_counter()
            await client.run("default", "steps=0", conversation="long")
            seconds.append(time.perf_counter() - began)
    early, late = (1000 * statistics.median(seconds[at - 9 : at + 10]) for at in (10, 1000))
    yield f"ms a message: around the 10th {early:.0f}, around the 1,000th {late:.0f}; ratio {late / early:.2f}"


async def blocked_turns(folder: Path) -> AsyncIterator[str]:
    async with _served(folder) as (client, provider, _, worker):
        await asyncio.sleep(5)
        empty = await idle_cpu(worker)
        turns = [
            t for _ in range(20) for t in await asyncio.gather(*(client.run("default", "block") for _ in range(50)))
        ]
        await asyncio.sleep(5)
        before = provider.requests[-1].number
        full = await idle_cpu(worker)
        yield f"{sum(turn.status == 'BLOCKED' for turn in turns)} blocked; worker memory {megabytes(worker)} MB"
        yield f"in 30 s: {provider.requests[-1].number - before} requests"
        yield f"worker CPU {full:.2%}, and {empty:.2%} with no turns"


async def reaction_times(folder: Path) -> AsyncIterator[str]:
    """Each is tried on a request that still has its activity, and on one that is parked."""
    async with _served(folder) as (client, provider, site, worker):
        cancels = []
        recoveries = []
        for seconds in (0.2, 1, 3, 3.3, 3.6):
            provider.requests.clear()
            turn = await client.start("default", "stall")
            first = (await eventually(lambda: provider.requests))[0]
            await asyncio.sleep(seconds)
            worker.kill()
            began = time.perf_counter()
            worker = site.worker()
            await eventually(lambda: provider.requests[0] is not first)  # noqa: B023
            recoveries.append(time.perf_counter() - began)
            await asyncio.sleep(seconds)
            began = time.perf_counter()
            await turn.cancel()
            await eventually(lambda: provider.requests[0].hung_up)
            cancels.append(time.perf_counter() - began)
    yield f"seconds, worst of 5: from cancel to a closed stream {max(cancels):.1f}"
    yield f"seconds, worst of 5: from kill -9 to the request's being sent again {max(recoveries):.1f}"


def start_up(folder: Path) -> Iterator[str]:
    with ScriptedProvider(answer) as provider, Site(folder) as site:
        site.configure(provider)
        for command in (["run", "steps=0"], ["--help"]):
            seconds = []
            for _ in range(6):
                began = time.perf_counter()
                site.run(*command).check_returncode()
                seconds.append(time.perf_counter() - began)
            yield f"headway {command[0]}: {statistics.median(seconds[1:]):.2f} s"


async def idle_cpu(worker: Any) -> float:
    before = sum(worker.cpu_times()[:2])
    await asyncio.sleep(30)
    return float(sum(worker.cpu_times()[:2]) - before) / 30


def megabytes(worker: Any) -> int:
    return round(worker.memory_info().rss / 1e6)


def hook_time(folder: Path) -> Iterator[str]:
    def seconds(*arguments: str, given: str = "") -> float:
        began, environment = time.perf_counter(), {**os.environ, "HEADWAY_HOME": str(folder)}
        subprocess.run([sys.executable, *arguments], input=given, text=True, env=environment, check=True)
        return time.perf_counter() - began

    events, floors = [], []
    for n in range(100):
        call = {"tool_name": "Bash", "tool_input": {"command": f"cat {n}"}, "tool_response": f"line {n}\n" * 500}
        event = {"hook_event_name": ("PreToolUse", "PostToolUse")[n % 2], "session_id": "s", "cwd": str(folder), **call}
        events.append(seconds("-m", "headway", "hook", "claude-code", given=json.dumps(event)))
        floors.append(seconds("-c", "from pydantic import BaseModel\nclass A(BaseModel): a: int"))
    event_s, floor_s = statistics.median(events), statistics.median(floors)
    yield f"an event: {event_s:.3f} s, the slowest {max(events):.3f} s; {event_s / floor_s:.2f} times loading pydantic"
