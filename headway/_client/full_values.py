"""Fills in what Temporal holds only a preview of: pending calls' arguments, and a long answer."""

import uuid
from contextlib import suppress
from datetime import timedelta

from temporalio.client import WorkflowFailureError

from headway._client.connection import Connection
from headway._temporal import executions
from headway._types import temporal_names as names
from headway._types.errors import HeadwayError
from headway._types.requests import id_prefix_of
from headway._types.text import unified_diff
from headway._types.turn import Pending, Turn
from headway.policies.turn import previews

_WORKER_SECONDS = 5


async def filled_in(connection: Connection, turn: Turn) -> Turn:
    """If neither the store nor a worker can be reached, a preview stays, and is marked as one."""
    with suppress(HeadwayError):
        turn = await _from_the_store(connection, turn)
    with suppress(HeadwayError, WorkflowFailureError):
        turn = await _from_a_worker(connection, turn)
    return turn


async def _from_the_store(connection: Connection, turn: Turn) -> Turn:
    if _is_partial(turn) and connection.has_store:
        return turn.but(pending=await connection.store.whole_arguments(turn.turn_id, turn.pending))
    if previews.is_cut(turn.output) and connection.has_store and (stored := await connection.store.turn(turn.turn_id)):
        return turn.but(output=stored.view.output, output_source=stored.view.output_source)
    return turn


async def _from_a_worker(connection: Connection, turn: Turn) -> Turn:
    if not _is_partial(turn) or not (described := await executions.describe(connection.temporal, turn.turn_id)):
        return turn
    with executions.plain_errors():
        read = await connection.temporal.execute_workflow(
            names.READ_PENDING,
            turn.model_dump(mode="json"),
            id=f"{id_prefix_of(turn.owner) if turn.owner else ''}read-pending-{uuid.uuid4().hex}",
            task_queue=described.task_queue,
            execution_timeout=timedelta(seconds=_WORKER_SECONDS),
        )
    return turn.but(pending=Turn.model_validate(read).pending)


def _is_partial(turn: Turn) -> bool:
    return any(call.partial for call in turn.pending)


async def diff_of(connection: Connection, turn: Turn, call: Pending) -> str:
    """For a file's edit or write: against the file as its worker saw it or, with no store, of the arguments alone."""
    with suppress(HeadwayError):
        shown = await connection.store.shown_calls(turn.turn_id, (call,)) if connection.has_store else {}
        if call.id in shown and shown[call.id].diff:
            return shown[call.id].diff
    match call.tool, call.arguments:
        case "edit_file", {"path": str(path), "old": str(old), "new": str(new)}:
            return unified_diff(path, old, new)
    return ""
