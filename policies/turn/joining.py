"""Decides what becomes of a message that finds its conversation busy."""

import json
from collections.abc import Sequence

from headway._types.errors import Busy, Conflict
from headway._types.operations import Incoming, Place
from headway._types.requests import context_digest
from headway._types.stored import Namespace, StoredTurn
from headway._types.turn import STOPPED

REJECTED_AS_BUSY = "if_busy=reject"  # In the evidence of a turn that was refused for that reason.
_NEXT_FEW = 5
_MAX_WAITING = 50
_MAX_WAITING_BYTES = 400_000  # They cross continue-as-new in one payload.


def fits(host: StoredTurn, agent: str, context: object) -> bool:
    """A message that was sent for another agent or context must not be worked on under this one's."""
    return host.view.agent == agent and context_digest(host.spec.context) == context_digest(context)


def may_join(turn: StoredTurn, host: StoredTurn) -> bool:
    has_words = bool(turn.spec.settings.chain and (turn.message or turn.spec.files))
    return has_words and fits(host, turn.view.agent, turn.spec.context)


def place_behind(turn: StoredTurn, behind: str, host: StoredTurn | None, earlier: Sequence[str]) -> Place:
    """`host` is the turn that it is behind, if that has opened. `earlier` holds every open one before it."""
    how, fitting = turn.spec.if_busy, host is not None and may_join(turn, host)
    place = Place(behind=behind, if_busy=how, fits=fitting, undecided=host is None and how == "steer")
    if how == "steer":  # The next few too, in case that one ends first.
        return place.but(offer_to=(*[behind] * fitting, *[other for other in earlier if other != behind][:_NEXT_FEW]))
    if host and fitting and host.view.question:
        return place.but(offer_to=(behind,))
    return place.but(offer_to=tuple(dict.fromkeys((*earlier, behind)))) if how == "interrupt" else place


def is_busy(place: Place, host: StoredTurn | None) -> bool:
    """A turn that waits for an answer is not busy, and nor is one that has stopped."""
    return not (place.offer_to or (host and host.view.status in STOPPED))


def busy_with(agent: str, context: object, queue: Sequence[StoredTurn]) -> StoredTurn | None:
    """The same for a message that has no turn yet. `queue` is the front of its conversation's queue."""
    for other in queue:
        is_answered_by_it = other.view.question and fits(other, agent, context)
        if not (other.view.status in STOPPED or is_answered_by_it):
            return other
    return None


def rejection(busy_with: str) -> Busy:
    return Busy(f"the conversation is busy with {busy_with}; send the message again when that has ended")


def on_another_server(turn: StoredTurn, here: Namespace | None) -> Conflict:
    there = turn.namespace.description if turn.namespace else "another Temporal server"
    return Conflict(
        f"the conversation's open turn, {turn.id}, runs in {there}, and this is "
        f"{here.description if here else 'not that one'}. Set TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE to the first or, "
        f"if that server is gone for good, run `headway cancel {turn.id}`"
    )


def has_room(waiting: Sequence[Incoming], new: Incoming) -> bool:
    size = len(json.dumps([each.text for each in (*waiting, new)]))
    return not waiting or (len(waiting) < _MAX_WAITING and size <= _MAX_WAITING_BYTES)
