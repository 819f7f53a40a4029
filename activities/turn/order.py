"""Keeps a conversation's turns in the order that Temporal started them."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from temporalio import activity
from temporalio.client import WorkflowExecution, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from headway._store import turns
from headway._types import temporal_names as names
from headway._types.operations import Lookup, Nothing, Place
from headway._types.turn import Status, Stop, StopCode, Turn
from headway.activities.runtime import Runtime

_SETTLE_SECONDS = 0.1  # For a turn that started just before this one to be opened, or listed.
_PATIENCE_SECONDS = 3
_RPC_TIMEOUT = timedelta(seconds=2)
_MAX_ABANDONED = 20


async def check_queue(runtime: Runtime, _: Nothing) -> Place:
    return await take_place(runtime, (await runtime.session()).turn)


async def look_up(runtime: Runtime, wanted: Lookup) -> Turn:
    await _end_if_abandoned(runtime, wanted.turn_id)
    if (turn := await runtime.store.read(turns.get, wanted.turn_id)) is None:
        raise runtime.wrong_store(f"the turn {wanted.turn_id}")
    return turn.view


async def take_place(runtime: Runtime, turn: turns.StoredTurn) -> Place:
    for _ in range(_MAX_ABANDONED):
        behind = await runtime.store.write(turns.take_place, turn)
        if behind is None or not await _end_if_abandoned(runtime, behind):
            break
    return Place(behind=behind)


async def let_earlier_turns_open(runtime: Runtime, started_at: float) -> None:
    """Workers pick turns up in no firm order, and a turn's conversation is known only once it is opened."""
    await asyncio.sleep(min(max(0, started_at + _SETTLE_SECONDS - time.time()), _SETTLE_SECONDS))
    query = (
        f"ExecutionStatus = 'Running' AND TaskQueue = {names.quoted(activity.info().task_queue)}"
        f" AND StartTime < {names.quoted(datetime.fromtimestamp(started_at, UTC).isoformat())}"
    )
    if await runtime.searchable:
        query += f" AND {names.STATUS} IS NULL"
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        earlier = {found.id for found in await _listed(query, 50)}
        if not earlier or earlier <= await runtime.store.read(turns.known, earlier):
            return
        await asyncio.sleep(0.1)


async def check_same_store(runtime: Runtime, conversation_id: str) -> None:
    """A conversation that is new to this store may be old to another."""
    if await runtime.searchable and not await runtime.store.read(turns.latest_of, conversation_id):
        for found in await _listed(f"{names.CONVERSATION} = {names.quoted(conversation_id)}", 5):
            if await found.memo_value(names.MEMO_STORE, None) not in (None, await runtime.store.id()):
                raise runtime.wrong_store(f"the conversation {conversation_id}")


async def _listed(query: str, limit: int) -> list[WorkflowExecution]:
    query = f"WorkflowType = '{names.WORKFLOW}' AND {query}"
    with suppress(RPCError):  # A server that will not list must not stop turns.
        listing = activity.client().list_workflows(query, limit=limit, page_size=limit, rpc_timeout=_RPC_TIMEOUT)
        return [found async for found in listing]
    return []


async def _end_if_abandoned(runtime: Runtime, turn_id: str) -> bool:
    """A terminated workflow cannot say that it ended, and would hold up its conversation for ever."""
    try:
        described = await activity.client().get_workflow_handle(turn_id).describe(rpc_timeout=_RPC_TIMEOUT)
        if described.status in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW):
            return False
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            return False
    turn = await runtime.store.read(turns.get, turn_id)
    if turn and not turn.view.status.ended:
        stop = Stop(code=StopCode.SUPERSEDED, reason="its workflow was terminated, and the conversation went on")
        ended = turn.view.but(
            status=Status.FAILED, revision=turn.view.revision + 1, stop=stop, pending=(), waiting=None
        )
        await runtime.store.write(turns.set_view, ended, time.time())
    return True
