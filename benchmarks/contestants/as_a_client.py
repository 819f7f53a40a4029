"""The client's side of `beside_release`. It uses only what every release has. Usage: SCENE [SERVER_PID]"""

import asyncio
import json
import statistics
import sys
import time
from collections import Counter
from contextlib import suppress

import psutil

import headway

IDLE = 200


async def first_text(client: headway.Client) -> dict[str, float]:
    seconds = []
    for _ in range(31):
        began, seen = time.perf_counter(), []
        async for event in (await client.start("default", "talk", conversation="one")).events():
            seen += [time.perf_counter() - began] * (event.kind == "text")
        seconds.append(seen[0])
    return {"ms to the first text": 1000 * statistics.median(seconds[1:])}


async def idle(client: headway.Client) -> dict[str, object]:
    async def follow(turn: headway.TurnHandle) -> None:
        async for _ in turn.events():
            pass

    turns = [await client.start("default", "sleep") for _ in range(IDLE)]
    found: dict[str, object] = {"% of a core in the server": await _percent(psutil.Process(int(sys.argv[2])))}
    found["another turn"] = "starved"
    with suppress(TimeoutError):
        found["another turn"] = (await asyncio.wait_for(client.run("default", "steps=1"), 15)).status
    followers = [asyncio.create_task(follow(turn)) for turn in turns]
    found["% of a core in the followers"] = await _percent(psutil.Process())
    found["followers left"] = sum(follower.cancel() for follower in followers)
    return found


async def crowd(client: headway.Client) -> dict[str, object]:
    starting = asyncio.Semaphore(8)

    async def start() -> headway.TurnHandle:
        async with starting:
            return await client.start("default", "slow")

    turns = await asyncio.gather(*(start() for _ in range(1000)))
    return dict(Counter([str((await turn.wait()).status) for turn in turns]))


async def long_reply(client: headway.Client) -> dict[str, object]:
    return {"status": (await client.run("default", "minute")).status}


async def _percent(process: psutil.Process) -> float:
    await asyncio.sleep(20)  # To settle.
    process.cpu_percent()
    await asyncio.sleep(20)
    return process.cpu_percent()


async def main() -> None:
    scenes = {scene.__name__: scene for scene in (first_text, idle, crowd, long_reply)}
    async with headway.connect() as client:
        print(json.dumps(await scenes[sys.argv[1]](client)))


if __name__ == "__main__":
    asyncio.run(main())
