"""Decides what becomes of a message that finds its conversation busy."""

import json
from collections.abc import Sequence

from headway._types.errors import Busy, OnAnotherServer
from headway._types.operations import Incoming, Place
from headway._types.requests import context_digest
from headway._types.stored import Namespace, StoredTurn
from headway._types.turn import STOPPED, Status

REJECTED_AS_BUSY = "if_busy=reject"  # In the evidence of a turn that was refused for that reason.
NOT_THE_OWNER = "owner"  # The same, for a turn that was sent to another owner's conversation.
_NEXT_FEW = 5
_MAX_WAITING = 50
_MAX_WAITING_BYTES = 400_000  # Waiting messages cross continue-as-new in one payload.


def fits(host: StoredTurn, agent: str, context: object) -> bool:
    """Says whether a message has the host turn's agent and context. It must not be worked on under any other."""
    return host.view.agent == agent and context_digest(host.spec.context) == context_digest(context)


def may_join(turn: StoredTurn, host: StoredTurn) -> bool:
    """Says whether a queued turn has a message that the host turn may take."""
    has_words = bool(turn.spec.settings.chain and (turn.message or turn.spec.files))
    return has_words and fits(host, turn.view.agent, turn.spec.context)


def place_behind(turn: StoredTurn, behind: str, host: StoredTurn | None, earlier: Sequence[str]) -> Place:
    """Gives a queued turn's place, which names the turns that it offers its message to.

    `behind` is the id of the turn that it waits for, and `host` is that turn, if it has opened. `earlier` holds the ids
    of all the open turns before it.
    """
    if_busy = turn.spec.if_busy
    fitting = host is not None and may_join(turn, host)
    place = Place(behind=behind, if_busy=if_busy, fits=fitting, undecided=host is None and if_busy == "steer")
    # Whatever comes next ends a wait. Later messages keep their places, so that the order holds.
    is_next_after_a_wait = is_waiting(host) and set(earlier) <= {behind}
    if is_next_after_a_wait or (fitting and turn.spec.result_of):
        return place.but(offer_to=(behind,))
    if if_busy == "steer":
        # The next few turns get the offer too, in case the host ends before it takes the message.
        others = [other for other in earlier if other != behind][:_NEXT_FEW]
        return place.but(offer_to=(behind, *others) if fitting else tuple(others))
    if host and fitting and host.view.question:
        return place.but(offer_to=(behind,))
    if if_busy == "interrupt":
        return place.but(offer_to=tuple(dict.fromkeys((*earlier, behind))))
    return place


def is_waiting(host: StoredTurn | None) -> bool:
    return host is not None and host.view.status is Status.WAITING


def is_busy(place: Place, host: StoredTurn | None) -> bool:
    """A turn that is WAITING, or waits for an answer, is not busy. Nor is one that has stopped."""
    return not (place.offer_to or (host and host.view.status in STOPPED))


def busy_with(agent: str, context: object, queue: Sequence[StoredTurn]) -> StoredTurn | None:
    """Gives the turn that a message with no turn yet would find busy.

    `queue` is the front of the conversation's queue.
    """
    for other in queue:
        is_answered_by_it = other.view.question and fits(other, agent, context)
        if not (other.view.status in STOPPED or is_answered_by_it or is_waiting(other)):
            return other
    return None


def rejection(busy_with: str) -> Busy:
    return Busy(f"the conversation is busy with {busy_with}; send the message again when that has ended")


def on_another_server(turn: StoredTurn, here: Namespace | None) -> OnAnotherServer:
    there = turn.namespace.description if turn.namespace else "another Temporal server"
    return OnAnotherServer(
        f"the conversation's open turn, {turn.id}, runs on {there}, but this came through "
        f"{here.description if here else 'a different one'}. Point TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE at the "
        f"turn's server or, if that server is gone for good, run `headway cancel {turn.id}`"
    )


def has_room(waiting: Sequence[Incoming], new: Incoming) -> bool:
    """Says whether a turn can hold one more message that it has yet to take."""
    size = len(json.dumps([each.text for each in (*waiting, new)]))
    return not waiting or (len(waiting) < _MAX_WAITING and size <= _MAX_WAITING_BYTES)
