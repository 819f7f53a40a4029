"""Lists turns: those that Temporal knows, then those that only the store still has."""

from contextlib import suppress

from temporalio.service import RPCError, RPCStatusCode

from headway._client.connection import Connection
from headway._client.full_values import filled_in
from headway._temporal.executions import OPEN, view_of
from headway._types import temporal_names as names
from headway._types.errors import InvalidInput, StoreUnreachable, unknown
from headway._types.turn import Status, Turn

_MAX_SCANNED = 100_000


async def list_turns(
    connection: Connection, status: str | None, agent: str | None, conversation: str | None, count: int
) -> list[Turn]:
    status = status and status.upper()
    if status and status not in Status.__members__:
        raise InvalidInput(unknown("status", status, Status.__members__))

    def wanted(turn: Turn) -> bool:
        return (
            status in (None, turn.status)
            and agent in (None, turn.agent)
            and conversation in (None, turn.conversation_id)
        )

    async def current(turn: Turn) -> Turn:
        """A listing lags a little, and the store does not hear of a termination."""
        with suppress(RPCError):
            return await view_of(await connection.temporal.get_workflow_handle(turn.turn_id).describe())
        return turn

    found: dict[str, Turn] = {}

    async def search(*clauses: str) -> None:
        query = " AND ".join([f"WorkflowType = '{names.WORKFLOW}'", "ExecutionStatus != 'ContinuedAsNew'", *clauses])
        async for execution in connection.temporal.list_workflows(query, limit=_MAX_SCANNED, page_size=min(count, 500)):
            if names.MEMO_JOINED in await execution.memo():  # Its message is a part of another turn.
                continue
            turn = await view_of(execution)
            if wanted(turn := await current(turn) if execution.status in OPEN else turn):
                found.setdefault(turn.turn_id, turn)
            if len(found) >= count:
                return

    try:
        await search(*_clauses(status, agent, conversation))
    except RPCError as error:
        if error.status is not RPCStatusCode.INVALID_ARGUMENT:
            raise
        await search()  # The search attributes are not registered.
    if len(found) < count and connection.has_store:
        with suppress(StoreUnreachable):
            for turn in await connection.store.newest_turns(conversation, wanted, count + len(found)):
                if turn.turn_id not in found and wanted(turn := turn if turn.status.ended else await current(turn)):
                    found[turn.turn_id] = turn.but(output=None)
    return [await filled_in(connection, turn) for turn in list(found.values())[:count]]


def _clauses(status: str | None, agent: str | None, conversation: str | None) -> list[str]:
    # A turn that no worker has opened has no attributes yet, and a terminated one keeps its last.
    filters = {
        names.STATUS: None if status == Status.FAILED else status,
        names.AGENT: agent,
        names.CONVERSATION: conversation,
    }
    clauses = [f"({name} = {names.quoted(value)} OR {name} IS NULL)" for name, value in filters.items() if value]
    return [*clauses, "ExecutionStatus != 'Completed'"] if status == Status.FAILED else clauses
