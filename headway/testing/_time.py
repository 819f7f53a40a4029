"""Lets a test see a turn wait, and skip the wait."""

import asyncio
from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import headway

_LOOK_SECONDS = 0.02


async def until_waiting(turn: "headway.TurnHandle", timeout: float = 30) -> "headway.Turn":
    """Wait until a turn is WAITING, for a sleep or a `Deferred` result. A wait that is over already does not count.

    Args:
        turn: The turn's handle. Its client must have the workers' store.
        timeout: The most seconds to wait.

    Returns:
        The turn as it is then.

    Raises:
        AssertionError: The turn has ended or needs a person instead, or `timeout` seconds have passed.
    """
    loop = asyncio.get_running_loop()
    deadline = loop.time() + timeout
    while not await _is_waiting(turn, now := await turn.status()):
        if now.status.ended or now.status.needs_person or loop.time() > deadline:
            raise AssertionError(f"the turn is {now.status}, and not WAITING: {now.stop or now.output or ''}")
        await asyncio.sleep(_LOOK_SECONDS)
    return now


async def _is_waiting(turn: "headway.TurnHandle", now: "headway.Turn") -> bool:
    """A turn shows WAITING until it has heard that its wait is over, which the store knows first."""
    if now.status != "WAITING":
        return False
    store = await turn._store()
    stored = await store.turn(now.turn_id)
    if stored is None or not await store.is_idle(stored.root_conversation_id):
        return False
    return (await turn.status()).revision == now.revision


async def fast_forward(client: "headway.Client", time: float | timedelta) -> None:
    """Act as if time had passed for every sleep and `Deferred` in the client's store.

    Those whose time is then up wake or time out, and the others have that much less to go. No other clock changes.

    Args:
        client: A client that has the workers' store.
        time: How much time passes, in seconds or as a `timedelta`.
    """
    connection = client._connection
    store = await connection.workers_store()
    await store.fast_forward(time.total_seconds() if isinstance(time, timedelta) else time)
    connection.nudge_own_worker()
