"""Two operators are shown the same stop. One resumes at once, and the other later."""

import asyncio
from dataclasses import dataclass

import headway
from tests.chaos.jobs import Job
from tests.chaos.retrying import resume_unless_stale, until_heard

LATE_GUIDANCE = "The second operator says to go on."


@dataclass(frozen=True)
class LateResume:
    job: Job
    shown: headway.Turn  # The only state that the second operator saw.
    was_refused: bool


async def resume_twice(client, job, first, chance):
    """`first` is a handle that has just shown a stop. Gives None if that stop went away before both had seen it."""
    second = client.turn(first.turn_id)
    shown = await until_heard(second.wait)
    if shown.status.ended:
        return None
    await resume_unless_stale(first, "The first operator says to go on.")
    if job.name.endswith("-0") or chance.random() < 0.5:
        # A third handle waits for the next stop, so that neither operator is shown it.
        await until_heard(client.turn(first.turn_id).wait)
    else:
        await asyncio.sleep(chance.uniform(0, 1))  # The resume races with the next stop.
    return LateResume(job, shown, was_refused=not await resume_unless_stale(second, LATE_GUIDANCE))
