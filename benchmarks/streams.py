"""What 1,000 idle event streams cost the HTTP server."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from pathlib import Path

import httpx
import psutil

from benchmarks.alone import megabytes
from headway.testing import ScriptedProvider
from tests.rig import Site, TemporalServer

STREAMS = 1000
_CONVERSATIONS = 100
_SECONDS = 300  # Each stream looks in the store once in this time, and gets six keep-alive comments.
_TOKEN = {"authorization": "Bearer benchmark"}


async def idle_streams(folder: Path) -> AsyncIterator[str]:
    with (
        TemporalServer(folder) as temporal,
        ScriptedProvider("Hello.", keep=1) as provider,
        Site(folder, TEMPORAL_ADDRESS=temporal.address, HEADWAY_SERVE_TOKEN="benchmark") as site,
    ):
        site.configure(provider)
        site.worker()
        async with site.connect() as client:
            for number in range(_CONVERSATIONS):
                await client.run("default", "Hi", conversation=f"c{number}")
        process = site.spawn("serve", "--port", "0")
        url = re.findall(r"http://[\d.:]+", process.stdout.readline())[0]
        server = psutil.Process(process.pid)
        await asyncio.sleep(2)
        empty = await _share_of_a_core(server, 10)
        async with httpx.AsyncClient(base_url=url, headers=_TOKEN, timeout=None, limits=httpx.Limits()) as http:
            paths = (f"/api/conversations/c{number % _CONVERSATIONS}/events" for number in range(STREAMS))
            streams = [await http.send(http.build_request("GET", path), stream=True) for path in paths]
            await asyncio.sleep(2)
            full = await _share_of_a_core(server, _SECONDS)
            yield f"{STREAMS} idle streams: server CPU {full:.2%}, and {empty:.2%} with none; {megabytes(server)} MB"
            for number in range(_CONVERSATIONS):
                await http.post("/api/turns", json={"message": "Still there?", "conversation_id": f"c{number}"})
            heard = await asyncio.gather(*map(_hears_the_message, streams))
            yield f"{sum(heard)} of them then got a new message"


async def _share_of_a_core(process: psutil.Process, seconds: float) -> float:
    used = sum(process.cpu_times()[:2])
    began = time.monotonic()
    await asyncio.sleep(seconds)
    return float((sum(process.cpu_times()[:2]) - used) / (time.monotonic() - began))


async def _hears_the_message(stream: httpx.Response) -> bool:
    async with asyncio.timeout(120):
        async for line in stream.aiter_lines():
            if "Still there?" in line:
                return True
    return False
