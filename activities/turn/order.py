"""Keeps a conversation's turns in the order that Temporal started them."""

from contextlib import suppress

from temporalio import activity
from temporalio.service import RPCError

from headway._telemetry.logs import log
from headway._temporal import executions
from headway._types import temporal_names as names
from headway._types.errors import Conflict, HeadwayError, Unavailable
from headway._types.operations import CheckQueue, Lookup, Place
from headway._types.stored import StoredTurn
from headway._types.turn import Turn
from headway.activities.runtime import Runtime
from headway.activities.turn.arrivals import Arrival
from headway.policies.turn import joining, previews

_MAX_ABANDONED = 20
_MAX_EARLIER = 100


async def check_queue(runtime: Runtime, given: CheckQueue) -> Place:
    return await take_place(runtime, (await runtime.session()).turn, given.after)


async def look_up(runtime: Runtime, wanted: Lookup) -> Turn:
    closed = await executions.close_if_abandoned(activity.client(), runtime.ledger, wanted.turn_id)
    if turn := await runtime.ledger.turn(wanted.turn_id):
        return turn.view.but(output=previews.of_answer(turn.view.output, turn), pending=())
    described = await executions.describe(activity.client(), wanted.turn_id)
    if closed and described:  # A sub-agent that was refused.
        return await executions.view_of(described)
    return (await runtime.stored_turn(wanted.turn_id)).view


async def take_place(runtime: Runtime, turn: StoredTurn, after: str | None) -> Place:
    ledger, client = runtime.ledger, activity.client()
    for _ in range(_MAX_ABANDONED):
        unopened = None
        if await ledger.first_in_queue(turn.view.conversation_id) in (None, turn.id):
            unopened = await _unopened_before(runtime, turn, after)
        place = Place(behind=unopened) if unopened else await ledger.take_place(turn)
        if place.behind is None:
            return place
        if not await executions.close_if_abandoned(client, ledger, place.behind):
            break
    behind = str(place.behind)
    earlier = await ledger.open_before(turn, _MAX_EARLIER) if turn.spec.if_busy in ("steer", "interrupt") else ()
    return joining.place_behind(turn, behind, await ledger.turn(behind), earlier)


async def reject_if_busy(runtime: Runtime, turn: StoredTurn, place: Place) -> None:
    if turn.spec.if_busy != "reject" or place.behind is None:
        return
    if joining.is_busy(place, await runtime.ledger.turn(place.behind)):
        await runtime.ledger.withdraw_turn(turn)  # So that its message id is not spent.
        raise Conflict(f"{joining.BUSY} {place.behind}; send the message again when that has ended")


async def check_same_store(runtime: Runtime, conversation_id: str) -> None:
    """A conversation that is new to this store may be old to another."""
    if await runtime.searchable() and not await runtime.ledger.latest_turn(conversation_id):
        query = f"WorkflowType = '{names.WORKFLOW}' AND {names.CONVERSATION} = {names.quoted(conversation_id)}"
        with suppress(RPCError):
            async for found in activity.client().list_workflows(
                query, limit=5, page_size=5, rpc_timeout=executions.RPC_TIMEOUT
            ):
                if await found.memo_value(names.MEMO_STORE, None) not in (None, await runtime.ledger.id()):
                    raise runtime.wrong_store(f"the conversation {conversation_id}")


async def _unopened_before(runtime: Runtime, turn: StoredTurn, after: str | None) -> str | None:
    """Workers pick turns up in no firm order, so an earlier one may have yet to reach the store."""
    earlier = [*await _listed_before(runtime, turn), *await _named_by_the_client(runtime, after)]
    if not earlier:
        return None
    known = await runtime.ledger.known_messages(turn.view.conversation_id, {other.message_id for other in earlier})
    for other in sorted(earlier, reverse=True):
        if other.message_id not in known and await executions.is_unopened(activity.client(), other.turn_id):
            return other.turn_id
    return None


async def _listed_before(runtime: Runtime, turn: StoredTurn) -> list[Arrival]:
    try:
        queue = activity.info().task_queue
        return await runtime.arrivals.before(activity.client(), queue, turn, await runtime.searchable())
    except Unavailable:
        raise
    except HeadwayError as error:  # A server that forbids listing must not stop turns.
        log.warning(f"messages that different clients send together may swap places. {error}")
        return []


async def _named_by_the_client(runtime: Runtime, turn_id: str | None) -> list[Arrival]:
    if turn_id is None or await runtime.ledger.turn(turn_id):
        return []
    described = await executions.describe(activity.client(), turn_id)
    if described is None or described.task_queue != activity.info().task_queue:
        return []
    view = await executions.view_of(described)
    return [Arrival(described.start_time.timestamp(), turn_id, view.conversation_id, view.message_id)]
