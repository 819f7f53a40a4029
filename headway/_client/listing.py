"""Lists turns: those that Temporal knows, then those that only the store still has."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from temporalio.service import RPCError, RPCStatusCode

from headway._client.connection import Connection
from headway._client.full_values import filled_in
from headway._client.ids import as_id
from headway._temporal.executions import OPEN, plain_errors, view_of
from headway._types import temporal_names as names
from headway._types.errors import InvalidInput, StoreUnreachable, parse, unknown
from headway._types.requests import Page
from headway._types.turn import Status, Turn, TurnFilter

_MAX_SCANNED = 100_000


def turn_filter(
    statuses: Iterable[str], agent: str | None, conversation: str | None, labels: Mapping[str, str] | None = None
) -> TurnFilter:
    names_of_statuses = [str(status).upper() for status in statuses if status]
    for status in names_of_statuses:
        if status not in Status.__members__:
            raise InvalidInput(unknown("status", status, Status.__members__))
    fields = {
        "statuses": names_of_statuses,
        "agent": None if agent is None else as_id(agent, "an agent's name"),
        "conversation": None if conversation is None else as_id(conversation, "a conversation's id"),
        "labels": labels or {},
    }
    return parse(TurnFilter, fields, "cannot list turns")


async def list_turns(connection: Connection, wanted: TurnFilter, limit: int, offset: int = 0) -> list[Turn]:
    page = parse(Page, {"limit": limit, "offset": offset}, "cannot list turns")
    with plain_errors():
        return (await _first_turns(connection, wanted, page.offset + page.limit))[page.offset :] if page.limit else []


async def _first_turns(connection: Connection, wanted: TurnFilter, count: int) -> list[Turn]:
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
            if execution.status in OPEN:
                turn = await current(turn)
            if wanted.matches(turn):
                found.setdefault(turn.turn_id, turn)
            if len(found) >= count:
                return

    try:
        if wanted.owner:  # Temporal cannot search by owner, and the store can.
            await connection.workers_store()
        else:
            await search(*_clauses(wanted))
    except RPCError as error:
        if error.status is not RPCStatusCode.INVALID_ARGUMENT:
            raise
        await search()  # The search attributes are not registered.
    if len(found) < count and connection.has_store:
        with suppress(StoreUnreachable):  # What Temporal has listed is still of use.
            for turn in await connection.store.newest_turns(wanted, min(count + len(found), _MAX_SCANNED)):
                if turn.turn_id in found:
                    continue
                latest = turn if turn.status.ended else await current(turn)
                if wanted.matches(latest):
                    found[turn.turn_id] = latest._without_output()
    return [await filled_in(connection, turn) for turn in list(found.values())[:count]]


def _clauses(wanted: TurnFilter) -> list[str]:
    # A turn that no worker has opened has no attributes yet, and a terminated one keeps its last.
    may_have_failed = Status.FAILED in wanted.statuses
    filters: dict[str, Sequence[str]] = {
        names.STATUS: [] if may_have_failed else sorted(wanted.statuses),
        names.AGENT: [names.as_keyword(wanted.agent)] if wanted.agent else [],
        names.CONVERSATION: [names.as_keyword(wanted.conversation)] if wanted.conversation else [],
    }
    clauses = [
        f"({name} IN ({', '.join(map(names.quoted, values))}) OR {name} IS NULL)"
        for name, values in filters.items()
        if values
    ]
    if may_have_failed and Status.COMPLETED not in wanted.statuses:
        clauses.append("ExecutionStatus != 'Completed'")
    return clauses
