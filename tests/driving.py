"""Sends messages, waits for turns and stops workers, in ways that fail with a reason instead of hanging."""

import asyncio
import random
import struct
import time
import uuid

import pytest

import headway


async def settled(turn, seconds=30):
    """Like `turn.wait()`, but a turn that never settles fails the test and shows where it is stuck."""
    try:
        return await asyncio.wait_for(turn.wait(), seconds)
    except TimeoutError:
        stuck = await turn.status()
    pytest.fail(f"after {seconds} s the turn is still {stuck.status}, waiting for: {stuck.waiting}")


async def output_of(turn, seconds=30):
    """The answer of a turn that must complete."""
    ended = await settled(turn, seconds)
    assert ended.status == "COMPLETED", ended.stop
    return ended.output


async def start_plainly(client, message, **fields):
    """Starts a turn as a client in another language would, with no help from headway's own."""
    request = {"message": message, **fields}
    started = await client.temporal.start_workflow(
        "AgentTurn", request, id=uuid.uuid4().hex, task_queue=client.task_queue
    )
    return client.turn(started.id)


async def stop(worker):
    """Stops a worker in good order, as a deploy does."""
    worker.terminate()
    assert await asyncio.to_thread(worker.wait, 60) == 0


async def plateau(count, seconds):
    """The value of `count()` once that is above zero and has not changed for `seconds`."""
    last = 0
    changed_at = time.monotonic()
    while not last or time.monotonic() - changed_at < seconds:
        await asyncio.sleep(0.1)
        now = count()
        if now != last:
            last = now
            changed_at = time.monotonic()
    return last


def echo(request):
    """A model that answers with all that the user has said, which shows the transcript and its order."""
    return " ".join(request.user_messages)


def picture(seed, size=1000, name=""):
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 1024, 768)
    return headway.File(header + random.Random(seed).randbytes(size), name=name)
