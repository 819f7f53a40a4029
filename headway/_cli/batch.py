"""Runs a file of messages, so many at a time. Each has a message id of its own, so running it again is safe."""

import asyncio
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from headway._cli.batch_file import Job, read_jobs
from headway._cli.output import Exit, note, say_json, waiting_text
from headway._client.client import Client
from headway._client.connect import open_connection
from headway._client.handle import TurnHandle
from headway._setup.file import File
from headway._setup.project import Project
from headway._types.errors import HeadwayError, NotFound
from headway._types.requests import turn_id_of
from headway._types.turn import STOPPED, Status, Turn, Usage

_MAX_ATTEMPTS = 100
_GIVEN_UP = (Status.FAILED, Status.CANCELLED)


async def batch(project: Project, path: Path, agent: str, budget: str | None, concurrency: int, retry: bool) -> int:
    jobs = read_jobs(path)
    progress = _Progress(len(jobs))

    async def run(client: Client, job: Job, attempt: int) -> Turn:
        handle = await client.start(
            agent,
            job.request.message,
            message_id=job.message_id(attempt),
            context=job.request.context,
            labels=job.request.labels,
            files=[File.from_path(each) for each in job.files],
            budget=budget,
        )
        return await progress.watch(handle)

    async def work_through(client: Client, left: Iterator[Job]) -> None:
        for job in left:
            for attempt in range(1, _MAX_ATTEMPTS + 1):
                is_from_an_earlier_run = retry and await _has_turn(client, agent, job, attempt)
                turn = await run(client, job, attempt)
                if turn.status not in _GIVEN_UP:
                    break
                # Go on if --retry covers this failure, or if an earlier run has already retried it.
                if not (is_from_an_earlier_run or await _has_turn(client, agent, job, attempt + 1)):
                    break
            progress.add(turn)
            say_json({"id": job.id, **turn.model_dump(mode="json")})

    async with open_connection(project, "cli", None) as connection:
        client = Client(connection)
        left = iter(jobs)
        if budget and connection.has_store:  # Report an unknown budget once, and not for every line.
            await client.budget(budget)
        runners = [asyncio.create_task(work_through(client, left)) for _ in range(concurrency)]
        showing = asyncio.create_task(progress.keep_showing())
        try:
            await asyncio.gather(*runners)
        except asyncio.CancelledError:
            note(f"{progress.line()}\nNothing is lost. Run the same command to go on.")
            raise
        finally:
            for task in (*runners, showing):
                task.cancel()
    note("\n".join([progress.line(), *progress.next_steps()]))
    return progress.exit_status()


async def _has_turn(client: Client, agent: str, job: Job, attempt: int) -> bool:
    """Says whether this attempt at the job has been started already, by this run or an earlier one."""
    ids = job.request.but(agent=agent, message_id=job.message_id(attempt)).identified("")
    with suppress(NotFound):  # That attempt was never started.
        return bool(await client.turn(turn_id_of(*ids)).status())
    return False


class _Progress:
    """Counts the finished turns, and keeps a line about them on standard error."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._statuses: Counter[Status] = Counter()
        self._spent = Usage()
        self._times = [time.monotonic()]
        self._open: list[TurnHandle] = []
        self._stops: Counter[str] = Counter()

    async def watch(self, handle: TurnHandle) -> Turn:
        self._open.append(handle)
        try:
            return await handle.wait()
        finally:
            self._open.remove(handle)

    def add(self, turn: Turn) -> None:
        if turn.stop and turn.status in STOPPED:
            self._stops[turn.stop.code] += 1
        self._statuses[turn.status] += 1
        self._spent += turn.usage + turn.subagent_usage
        self._times.append(time.monotonic())
        if sys.stderr.isatty():
            sys.stderr.write("\r\x1b[K")

    def line(self) -> str:
        done = self._statuses.total()
        spent = self._spent
        parts = [f"{done:,} of {self._total:,}"]
        parts += [f"{count:,} {status}" for status, count in self._statuses.items()]
        parts.append(f"{spent.total_tokens:,} tokens" if spent.cost_usd is None else f"${spent.cost_usd:,.4f}")
        if 0 < done < self._total:
            recent = self._times[-50:]  # Lines that were done before come back at once, and say nothing of the rest.
            seconds = (time.monotonic() - recent[0]) / (len(recent) - 1) * (self._total - done)
            parts.append(f"about {timedelta(seconds=round(seconds))} left")
        return ", ".join(parts)

    def next_steps(self) -> Iterator[str]:
        for code, count in self._stops.items():
            yield f"{count:,} stopped with {code}. Once the cause is gone: headway resume --all --code {code}"
        if given_up := sum(self._statuses[status] for status in _GIVEN_UP):
            yield f"To run the {given_up:,} that failed or were cancelled afresh, add --retry."

    async def _why_it_waits(self) -> str:
        with suppress(HeadwayError):  # The progress line can do without the reason.
            if self._open and (waiting := (await self._open[0].status()).waiting):
                return f"; {waiting_text(waiting, 90)}"
        return ""

    async def keep_showing(self) -> None:
        live = sys.stderr.isatty()
        while True:
            await asyncio.sleep(0.5 if live else 10)
            why = await self._why_it_waits() if time.monotonic() - self._times[-1] > 2 else ""
            line = self.line() + why
            note(line[: shutil.get_terminal_size().columns - 1] if live else line, end="" if live else "\n")
            if live:
                print("\x1b[K", end="\r", file=sys.stderr, flush=True)

    def exit_status(self) -> Exit:
        if any(status.needs_person for status in self._statuses):
            return Exit.NEEDS_PERSON
        return Exit.COMPLETED if set(self._statuses) == {Status.COMPLETED} else Exit.FAILED
