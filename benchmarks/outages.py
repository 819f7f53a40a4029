"""Many turns on one model that is down or rate-limited, with default settings and two workers."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import headway
from headway.testing import Request, Response, ScriptedProvider, outage, reply, throttled
from tests.rig import Site, TemporalServer

TURNS = 500
RATE = 5


class Blip:
    """Answers 503 for a while, from the request with the number `first`."""

    def __init__(self, seconds: float, first: int) -> None:
        self.seconds, self.first = seconds, first
        self.began: float | None = None
        self.refused: list[float] = []

    def __call__(self, request: Request) -> Response:
        if request.number >= self.first:
            self.began = self.began or request.at
            if request.at < self.began + self.seconds:
                self.refused.append(request.at - self.began)
                return outage()
        return reply("Done.")


class Limit:
    """Takes RATE requests in any one second. Real limits allow bursts, and so are easier to keep to."""

    def __init__(self, hint: float | None) -> None:
        self.hint = hint
        self.taken: list[float] = []
        self._lock = threading.Lock()

    def __call__(self, request: Request) -> Response:
        with self._lock:
            if len(self.taken) >= RATE and request.at - self.taken[-RATE] < 1:
                return throttled(self.hint)
            self.taken.append(request.at)
        return reply("Done.")


@asynccontextmanager
async def _two_workers(
    folder: Path, answer: Callable[[Request], Response], tables: str = ""
) -> AsyncIterator[tuple[headway.Client, ScriptedProvider]]:
    folder.mkdir()
    with (
        TemporalServer(folder) as server,
        ScriptedProvider(answer) as provider,
        Site(folder, TEMPORAL_ADDRESS=server.address) as site,
    ):
        site.configure(provider, rest=tables)
        site.worker(), site.worker()
        async with site.connect() as client:
            yield client, provider


async def _run(client: headway.Client, turns: int, apart: float = 0) -> str:
    async def one(number: int) -> str:
        await asyncio.sleep(number * apart)
        return (await client.run("default", f"Turn {number}")).status.value

    return ", ".join(f"{n} {status}" for status, n in Counter(await asyncio.gather(*map(one, range(turns)))).items())


async def blips(folder: Path) -> AsyncIterator[str]:
    for seconds, turns, apart in ((3, TURNS, 0), (45, TURNS, 0), (3, 80, 0.25)):
        blip = Blip(seconds, first=turns // 10)
        async with _two_workers(folder / f"{seconds}-{turns}", blip) as (client, provider):
            ended = await _run(client, turns, apart)
        back = (blip.began or 0) + seconds
        after = Counter(int(request.at - back) for request in provider.requests if request.at >= back)
        yield f"503 for {seconds} s under {turns} turns: {ended}; {len(blip.refused)} wasted"
        yield f"  at {[round(at, 2) for at in blip.refused]} s"
        yield f"  requests in each second after it: {[after[second] for second in range(min(max(after), 20) + 1)]}"


async def rate_limits(folder: Path) -> AsyncIterator[str]:
    configured = f'[models."a/m"]\nrequests_per_minute = {60 * RATE}'
    cases = {"no hint": (None, ""), "a hint of 1 s": (1, ""), "configured": (1, configured)}
    for name, (hint, tables) in cases.items():
        async with _two_workers(folder / name, Limit(hint), tables) as (client, provider):
            began = time.monotonic()
            ended = await _run(client, TURNS)
            ratio = (time.monotonic() - began) / (TURNS / RATE)
        wasted = len(provider.requests) - TURNS
        yield f"{name}: {ended} in {ratio:.2f} times what the limit allows; {wasted} wasted ({wasted / TURNS:.1%})"


async def down_for_good(folder: Path) -> AsyncIterator[str]:
    async with _two_workers(folder / "down", lambda _: outage()) as (client, provider):
        ended = await _run(client, TURNS)
        sent = len(provider.requests)
        await asyncio.sleep(90)
    yield f"{ended} after {sent} requests, and {len(provider.requests) - sent} more in the next 90 s"


async def thousand_at_once(folder: Path) -> AsyncIterator[str]:
    async with _two_workers(folder / "many", lambda _: reply("Done.")) as (client, provider):
        yield f"{await _run(client, 1000)}, with {len(provider.requests)} requests"
