"""Runs a file of messages, so many at a time. Each has a message id of its own, so running it again is safe."""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from headway._cli.batch_file import Job, read_jobs
from headway._cli.output import Exit, note, say_json
from headway._client.client import Client
from headway._client.connect import open_connection
from headway._setup.file import File
from headway._setup.project import Project
from headway._types.turn import Status, Turn, Usage


async def batch(project: Project, path: Path, agent: str, budget: str | None, concurrency: int) -> int:
    jobs = read_jobs(path)
    progress = _Progress(len(jobs))

    async def work_through(client: Client, left: Iterator[Job]) -> None:
        for job in left:
            turn = await client.run(
                agent,
                job.request.message,
                message_id=job.message_id,
                context=job.request.context,
                labels=job.request.labels,
                files=[File.from_path(each) for each in job.files],
                budget=budget,
            )
            progress.add(turn)
            say_json({"id": job.id, **turn.model_dump(mode="json")})

    async with open_connection(project, "cli", None) as connection:
        client, left = Client(connection), iter(jobs)
        if budget and connection.has_store:  # Or every line would fail in its turn.
            await client.budget(budget)
        lanes = [asyncio.create_task(work_through(client, left)) for _ in range(concurrency)]
        showing = asyncio.create_task(progress.keep_showing())
        try:
            await asyncio.gather(*lanes)
        except asyncio.CancelledError:
            note("Nothing is lost. Run the same command to go on.")
            raise
        finally:
            for task in (*lanes, showing):
                task.cancel()
            note(progress.line())
    return progress.exit_status()


class _Progress:
    def __init__(self, total: int) -> None:
        self._total = total
        self._statuses: Counter[Status] = Counter()
        self._spent = Usage()
        self._times = [time.monotonic()]

    def add(self, turn: Turn) -> None:
        self._statuses[turn.status] += 1
        self._spent += turn.usage + turn.subagent_usage
        self._times.append(time.monotonic())
        if sys.stderr.isatty():
            sys.stderr.write("\r\x1b[K")

    def line(self) -> str:
        done, spent = self._statuses.total(), self._spent
        parts = [f"{done:,} of {self._total:,}"]
        parts += [f"{count:,} {status}" for status, count in self._statuses.items()]
        parts.append(f"{spent.total_tokens:,} tokens" if spent.cost_usd is None else f"${spent.cost_usd:,.4f}")
        if 0 < done < self._total:
            recent = self._times[-50:]  # Lines that were done before come back at once, and say nothing of the rest.
            seconds = (time.monotonic() - recent[0]) / (len(recent) - 1) * (self._total - done)
            parts.append(f"about {timedelta(seconds=round(seconds))} left")
        return ", ".join(parts)

    async def keep_showing(self) -> None:
        live = sys.stderr.isatty()
        while True:
            await asyncio.sleep(0.5 if live else 10)
            note(self.line(), end="" if live else "\n")
            if live:
                print("\x1b[K", end="\r", file=sys.stderr, flush=True)

    def exit_status(self) -> Exit:
        if any(status.needs_person for status in self._statuses):
            return Exit.NEEDS_PERSON
        return Exit.COMPLETED if set(self._statuses) == {Status.COMPLETED} else Exit.FAILED
