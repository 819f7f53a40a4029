"""Keeps a turn QUEUED until its conversation's earlier turns have ended, or has it follow its original."""

from temporalio import workflow

from headway._types import operations as ops
from headway._types.turn import Status, Stop, StopCode, Turn, Waiting
from headway.workflows.approvals import Approvals, tell
from headway.workflows.dispatch import Dispatcher, Ended
from headway.workflows.stopping import wait_for_help

WAKE = "_wake"
SUPERSEDE = "_supersede"

# A turn that ends wakes the next. Looking again matters only when one was terminated.
_FIRST_LOOK_SECONDS = 5
_LAST_LOOK_SECONDS = 3600
_MAX_LOOKS = 2000


async def wait_in_line(dispatcher: Dispatcher, approvals: Approvals, place: ops.Place) -> None:
    state, inbox = dispatcher.state, dispatcher.state.inbox
    started_at, seconds = workflow.info().workflow_start_time.timestamp(), _FIRST_LOOK_SECONDS
    if place.behind:
        await tell(place.behind, SUPERSEDE, {"turn_id": state.turn.turn_id, "sent_at": started_at})
    for _ in range(_MAX_LOOKS):
        if place.behind is None:
            return
        waiting = Waiting(reason=f"behind {place.behind} in its conversation", turn_id=place.behind)
        if state.turn.waiting != waiting:
            await dispatcher.set_status(Status.QUEUED, waiting=waiting)
        await dispatcher.wait(lambda: inbox.woken or dispatcher.interrupted(), seconds, waiting.reason)
        if stop := dispatcher.interruption():
            await wait_for_help(dispatcher, approvals, stop)
        inbox.woken, seconds = False, min(seconds * 2, _LAST_LOOK_SECONDS)
        place = await dispatcher.local(ops.CHECK_QUEUE, ops.Nothing(), "see who is next")
    raise Ended(
        Status.FAILED, Stop(code=StopCode.LIMIT_REACHED, reason=f"it stayed queued behind {place.behind} too long")
    )


async def follow(dispatcher: Dispatcher, original: str) -> Turn:
    """A message that came again under another workflow id gets the first one's result."""
    seconds = 0.25
    for _ in range(_MAX_LOOKS):
        turn = await dispatcher.local(ops.LOOK_UP, ops.Lookup(turn_id=original), f"look at {original}")
        if turn.status.ended:
            return turn
        waiting = Waiting(reason=f"this message is being answered by {original}", turn_id=original)
        if dispatcher.state.turn.waiting != waiting:
            await dispatcher.set_status(Status.QUEUED, waiting=waiting)
        await dispatcher.wait(lambda: False, seconds, waiting.reason)
        seconds = min(seconds * 1.2, _LAST_LOOK_SECONDS)
    raise Ended(Status.FAILED, Stop(code=StopCode.LIMIT_REACHED, reason=f"{original} did not end in time"))
