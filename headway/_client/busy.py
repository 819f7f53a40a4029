"""Makes `if_busy`, and the check of the owner, take effect before `start` returns."""

from contextlib import suppress

from temporalio.service import RPCError

from headway._client.connection import Connection
from headway._retrying import for_up_to
from headway._temporal import executions, pollers
from headway._types import operations as ops
from headway._types import temporal_names as names
from headway._types.errors import Conflict, NotFound, Unavailable
from headway._types.requests import TurnRequest
from headway._types.turn import Status, Turn
from headway.policies.turn import joining

_OPENING_SECONDS = 10
_VERDICT_SECONDS = 300  # For a message that asked to be rejected, when only a worker can tell whether it is.


async def take_effect(
    connection: Connection, request: TurnRequest, turn: Turn, is_recorded: bool, is_owner_unchecked: bool
) -> None:
    if request.if_busy == "steer" and connection.has_store and not is_owner_unchecked:
        with suppress(Unavailable, RPCError):  # The new turn makes the same offer once it is opened.
            await _tell_the_running_turn(connection, request, turn)
    if connection.brings_worker or await pollers.is_served(connection.temporal, connection.queue):
        needs_a_verdict = request.if_busy == "reject" and not is_recorded
        await _until_placed(connection, turn.turn_id, _VERDICT_SECONDS if needs_a_verdict else _OPENING_SECONDS)


async def _tell_the_running_turn(connection: Connection, request: TurnRequest, turn: Turn) -> None:
    first = await connection.store.first_in_queue(turn.conversation_id)
    if first in (None, turn.turn_id) or not await executions.is_unopened(connection.temporal, turn.turn_id):
        return
    if (host := await connection.store.turn(str(first))) and joining.fits(host, request.agent, request.context):
        offer = ops.Offer(turn_id=turn.turn_id, message_id=turn.message_id, if_busy="steer", fits=True)
        await connection.temporal.get_workflow_handle(host.id).signal(names.OFFER, ops.encoded(offer))


async def _until_placed(connection: Connection, turn_id: str, seconds: float) -> None:
    async for _ in for_up_to(seconds):
        if (described := await executions.describe(connection.temporal, turn_id)) is None:
            return
        view = await executions.view_of(described)
        if view.status is Status.FAILED and view.stop and joining.REJECTED_AS_BUSY in view.stop.evidence:
            raise Conflict(view.stop.reason)
        if view.status is Status.FAILED and view.stop and joining.NOT_THE_OWNER in view.stop.evidence:
            raise NotFound(view.stop.reason)
        if view.status is not Status.QUEUED or view.waiting:
            return
