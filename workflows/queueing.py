"""Keeps a turn QUEUED until its conversation's earlier turns have ended. A duplicate waits for its original."""

from temporalio import workflow

from headway._types import operations as ops
from headway._types import temporal_names as names
from headway._types.turn import Status, Stop, StopCode, Turn, Waiting
from headway.policies.backoff import Backoff
from headway.workflows import steering
from headway.workflows.dispatch import Dispatcher, Ended
from headway.workflows.state import State
from headway.workflows.status import StatusBoard, tell

# A turn's end wakes the next turn, so checking matters only if that wake-up is lost.
_LOOKS_IN_QUEUE = Backoff(5, 3600)
_LOOKS_AT_THE_ORIGINAL = Backoff(0.25, 3600, factor=1.2)
_MAX_LOOKS = 2000


def sender_of(state: State) -> ops.Sender:
    return ops.Sender(
        after=_memo_text(names.MEMO_AFTER), client_store=_memo_text(names.MEMO_CLIENT_STORE), is_late=state.is_late
    )


def _memo_text(name: str) -> str | None:
    value = workflow.memo_value(name, None)
    return value if isinstance(value, str) else None


async def wait_in_queue(dispatcher: Dispatcher, board: StatusBoard, place: ops.Place | None) -> ops.Place | Stop:
    """Waits until no turn is ahead of this one. `place` is given when the turn has just opened."""
    state = dispatcher.state
    inbox = state.inbox
    if place and place.behind and not state.result_of:  # Only a person's message replaces a stopped turn.
        await tell(place.behind, names.SUPERSEDE, {"turn_id": state.turn.turn_id, "sent_at": state.sent_at})
    while state.looks < _MAX_LOOKS:
        if place is None:
            inbox.woken = False
            state.looks += 1
            place = await dispatcher.local(ops.CHECK_QUEUE, sender_of(state), "see who is next")
        if place.behind is None:
            return place
        await _offer(state, place)
        waiting = Waiting(reason=f"behind {place.behind} in its conversation", turn_id=place.behind)
        if state.turn.waiting != waiting:
            await board.move_to(Status.QUEUED, waiting=waiting)
        looks = _LOOKS_AT_THE_ORIGINAL if place.undecided else _LOOKS_IN_QUEUE
        await dispatcher.wait(lambda: inbox.woken or dispatcher.interrupted(), looks.after(state.looks), waiting.reason)
        if stop := dispatcher.interruption():
            return stop
        place = None
    raise Ended(Status.FAILED, Stop(code=StopCode.LIMIT_REACHED, reason="it stayed queued too long"))


async def _offer(state: State, place: ops.Place) -> None:
    """Offers this turn's message to the earlier turns that it may answer, steer or interrupt."""
    turn = state.turn
    offer = ops.Offer(
        turn_id=turn.turn_id,
        message_id=turn.message_id,
        sent_at=state.sent_at,
        if_busy=place.if_busy,
        result_of=state.result_of,
    )
    for turn_id in place.offer_to:
        # The fit is known only for the turn that this one is behind. Any other turn checks it on taking the message.
        fits = place.fits if turn_id == place.behind else place.if_busy == "steer"
        await tell(turn_id, names.OFFER, ops.encoded(offer.but(fits=fits)))


async def follow(dispatcher: Dispatcher, board: StatusBoard, original: str) -> Turn:
    """Waits for the turn that is answering the same message under another workflow id, and gives its result."""
    state = dispatcher.state
    while state.looks < _MAX_LOOKS:
        await steering.forward(state, original)
        state.inbox.woken = False
        turn = await dispatcher.local(ops.LOOK_UP, ops.Lookup(turn_id=original), f"look at {original}")
        if turn.status.ended:
            return turn
        waiting = Waiting(reason=f"this message is being answered by {original}", turn_id=original)
        if state.turn.waiting != waiting:
            await board.move_to(Status.QUEUED, waiting=waiting)
        await dispatcher.wait(
            lambda: state.inbox.woken or state.inbox.steering, _LOOKS_AT_THE_ORIGINAL.after(state.looks), waiting.reason
        )
        state.looks += 1
    raise Ended(Status.FAILED, Stop(code=StopCode.LIMIT_REACHED, reason=f"{original} did not end in time"))
