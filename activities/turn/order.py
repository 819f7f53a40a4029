"""Keeps a conversation's turns in the order that Temporal started them.

The store keeps that order for every turn that it knows of, and a client that has the store records each message there
before `start` returns. So a healthy turn asks no more than the store. An earlier turn can be missing from the store
only if its client could not record it, and no worker has opened it. Two things find such a turn: headway's client
names the last turn that it sent, and Temporal's listings are consulted if there is reason to expect a backlog.
"""

import asyncio

from temporalio import activity

from headway._temporal import executions
from headway._temporal.abandoned import close_if_abandoned
from headway._types.errors import Conflict
from headway._types.operations import Lookup, Place, Sender
from headway._types.stored import StoredTurn
from headway._types.turn import Turn
from headway.activities.runtime import Runtime
from headway.activities.turn.arrivals import Arrival
from headway.policies.turn import joining, previews

_MAX_ABANDONED = 20
_MAX_EARLIER = 100
_SETTLE_SECONDS = 0.1  # Two turns that are picked up together reach the store within this time of each other.
_AFTER_OUTAGE_SECONDS = 90  # A turn that met the outage tries again within a minute.


async def check_queue(runtime: Runtime, sender: Sender) -> Place:
    return await _place_of(runtime, (await runtime.session()).turn, sender, is_opening=False)


async def look_up(runtime: Runtime, wanted: Lookup) -> Turn:
    is_closed = await _close_if_abandoned(runtime, wanted.turn_id)
    if turn := await runtime.ledger.turn(wanted.turn_id):
        return previews.of_answer(turn.view, turn).but(pending=())
    described = await executions.describe(activity.client(), wanted.turn_id)
    if is_closed and described:  # A sub-agent that was refused.
        return await executions.view_of(described)
    return (await runtime.stored_turn(wanted.turn_id)).view


async def first_place(runtime: Runtime, turn: StoredTurn, sender: Sender) -> Place:
    """For a turn that has just opened. Raises Conflict if it may not wait for the turn that is ahead of it."""
    if not await is_recorded(runtime, sender):
        await asyncio.sleep(_SETTLE_SECONDS)
    try:
        place = await _place_of(runtime, turn, sender, is_opening=True)
        may_be_rejected = place.behind and turn.spec.if_busy == "reject"
        if may_be_rejected and joining.is_busy(place, await runtime.ledger.turn(str(place.behind))):
            raise joining.rejection(str(place.behind))
    except Conflict:
        await runtime.ledger.withdraw_turn(turn)  # So that its message id is not spent.
        raise
    return place


async def is_recorded(runtime: Runtime, sender: Sender) -> bool:
    return sender.client_store == await runtime.ledger.id()


async def check_same_store(runtime: Runtime, conversation_id: str, sender: Sender) -> None:
    """Raises WrongWorker if the conversation's earlier turns are known to be in another store."""
    client = activity.client()
    client_has_another = sender.client_store is not None and not await is_recorded(runtime, sender)
    if not (client_has_another or await runtime.other_stores.are_suspected(client, activity.info().task_queue)):
        return
    is_new_here = not await runtime.ledger.has_opened_turn(conversation_id)
    if is_new_here and await runtime.searchable() and await runtime.other_stores.have(client, conversation_id):
        raise runtime.wrong_store(f"the conversation {conversation_id}")


async def _place_of(runtime: Runtime, turn: StoredTurn, sender: Sender, is_opening: bool) -> Place:
    ledger = runtime.ledger
    for _ in range(_MAX_ABANDONED):
        ahead = await _ahead_of(runtime, turn, sender, is_opening)
        place = Place(behind=ahead) if ahead else await ledger.take_place(turn)
        if place.behind is None:
            return place
        if not await _close_if_abandoned(runtime, place.behind):
            break
    behind = str(place.behind)
    host = await ledger.turn(behind)
    may_offer = turn.spec.if_busy in ("steer", "interrupt") or joining.is_waiting(host)
    earlier = await ledger.open_before(turn, _MAX_EARLIER) if may_offer else ()
    return joining.place_behind(turn, behind, None if host and host.spec.unopened else host, earlier)


async def _close_if_abandoned(runtime: Runtime, turn_id: str) -> bool:
    return await close_if_abandoned(activity.client(), runtime.ledger, runtime.namespaces, turn_id)


async def _ahead_of(runtime: Runtime, turn: StoredTurn, sender: Sender, is_opening: bool) -> str | None:
    """A turn to wait for, if the store's own queue cannot be trusted to be complete. Otherwise None."""
    client = activity.client()
    conversation_id = turn.view.conversation_id
    follows_an_outage = runtime.lease.seconds_since_outage < _AFTER_OUTAGE_SECONDS
    expects_a_backlog = follows_an_outage or (sender.is_late and not await is_recorded(runtime, sender))
    earlier = await _named_by_the_client(runtime, sender.after)
    if expects_a_backlog and not turn.spec.result_of:  # A deferred call's outcome has no place among the messages.
        first = await runtime.ledger.first_in_queue(conversation_id)
        if first not in (None, turn.id) and not await _has_joined_another(runtime, turn):
            return first  # If that turn ends just now, this one must still list before it begins.
        queue = activity.info().task_queue
        earlier += await runtime.arrivals.before(client, queue, turn, await runtime.searchable(), is_opening)
    if not earlier:
        return None
    known = await runtime.ledger.known_messages(conversation_id, {other.message_id for other in earlier})
    for other in sorted(earlier, reverse=True):
        if other.message_id not in known and await executions.is_unopened(client, other.turn_id):
            return other.turn_id
    return None


async def _has_joined_another(runtime: Runtime, turn: StoredTurn) -> bool:
    answering = await runtime.ledger.earlier_copy(turn.view)
    return answering is not None and answering.id != turn.id


async def _named_by_the_client(runtime: Runtime, turn_id: str | None) -> list[Arrival]:
    if turn_id is None or await runtime.ledger.turn(turn_id):
        return []
    described = await executions.describe(activity.client(), turn_id)
    if described is None or described.task_queue != activity.info().task_queue:
        return []
    view = await executions.view_of(described)
    return [Arrival(described.start_time.timestamp(), turn_id, view.conversation_id, view.message_id)]
