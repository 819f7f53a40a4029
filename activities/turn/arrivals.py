"""The turns that Temporal has started and no worker has opened. Only Temporal knows of them."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import timedelta

from temporalio.client import Client, WorkflowExecution
from temporalio.service import RPCError, RPCStatusCode

from headway._retrying import for_up_to
from headway._temporal.executions import RPC_TIMEOUT, plain_errors, request_of
from headway._types import temporal_names as names
from headway._types.errors import Unavailable
from headway._types.requests import TurnRequest
from headway._types.stored import StoredTurn

_SETTLE_SECONDS = 0.1  # Listings lag, and not by quite the same for two turns.
_LONGEST_LAG_SECONDS = 300  # A listing that still lacks a turn this old is taken to be switched off.
_MAX_LISTED = 100_000
# A busy server lists slowly, and the more so the more turns are unopened. Giving up soon would open none of them.
_LISTING_TIMEOUT = timedelta(seconds=30)


@dataclass(frozen=True, order=True)
class Arrival:
    sent_at: float
    turn_id: str
    conversation_id: str
    message_id: str


@dataclass
class _Listing:
    began: float = 0
    ids: set[str] = field(default_factory=set)
    by_conversation: dict[str, list[Arrival]] = field(default_factory=lambda: defaultdict(list))


class Arrivals:
    """One listing serves every turn that is in it, so a backlog costs one listing and not one for each turn."""

    def __init__(self) -> None:
        self._latest: dict[str, _Listing] = defaultdict(_Listing)
        self._under_way: dict[str, asyncio.Task[None]] = {}
        self._read: dict[str, dict[str, Arrival | None]] = defaultdict(dict)  # By queue, and then by run.

    async def before(self, client: Client, queue: str, turn: StoredTurn, searchable: bool) -> list[Arrival]:
        """Those of its conversation that were sent before it. Some may have been opened since."""
        settled = min(turn.started_at, time.time()) + _SETTLE_SECONDS
        await asyncio.sleep(max(0, settled - time.time()))
        listing = await self._listed_since(settled, client, queue, searchable)
        if turn.id not in listing.ids:
            await _until_listed(client, turn)
            listing = await self._listed_since(time.time(), client, queue, searchable)
        others = listing.by_conversation.get(turn.view.conversation_id, ())
        return [other for other in others if (other.sent_at, other.turn_id) < (turn.started_at, turn.id)]

    async def _listed_since(self, moment: float, client: Client, queue: str, searchable: bool) -> _Listing:
        for _ in range(2):  # The one under way may have begun too early. The next one cannot.
            if self._latest[queue].began >= moment:
                break
            if queue not in self._under_way or self._under_way[queue].done():
                self._under_way[queue] = asyncio.create_task(self._list(client, queue, searchable))
                self._under_way[queue].add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.shield(self._under_way[queue])
        return self._latest[queue]

    async def _list(self, client: Client, queue: str, searchable: bool) -> None:
        query = (
            f"WorkflowType = '{names.WORKFLOW}' AND ExecutionStatus = 'Running' AND TaskQueue = {names.quoted(queue)}"
        )
        query += f" AND {names.STATUS} IS NULL" if searchable else ""
        listing, read, runs = _Listing(time.time()), self._read[queue], set()
        with plain_errors():
            async for execution in client.list_workflows(query, limit=_MAX_LISTED, rpc_timeout=_LISTING_TIMEOUT):
                if execution.run_id not in read:
                    read[execution.run_id] = await arrival_of(client, execution)
                if arrival := read[execution.run_id]:
                    listing.by_conversation[arrival.conversation_id].append(arrival)
                listing.ids.add(execution.id)
                runs.add(execution.run_id)
        self._latest[queue], self._read[queue] = listing, {run: read[run] for run in runs}


async def arrival_of(client: Client, execution: WorkflowExecution) -> Arrival | None:
    """None for a turn that has been opened, or that holds no one up: it is invalid, or its start is put off."""
    memo = await execution.memo()
    if names.MEMO_STORE in memo or (execution.execution_time or execution.start_time).timestamp() > time.time() + 1:
        return None
    view, sent_at = memo.get(names.MEMO_TURN), memo.get(names.MEMO_SENT_AT) or execution.start_time.timestamp()
    if isinstance(view, dict) and view.get("conversation_id"):
        return Arrival(sent_at, execution.id, view["conversation_id"], view["message_id"])
    ids = await _ids_in_its_input(client, execution)
    return Arrival(sent_at, execution.id, *ids) if ids else None


async def _ids_in_its_input(client: Client, execution: WorkflowExecution) -> tuple[str, str] | None:
    try:
        request = await request_of(client, execution.id, execution.run_id)
        return TurnRequest.model_validate(request).identified(execution.id)
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
    except Exception:  # Whatever is wrong with it, its own opening will say.
        pass
    return None


async def _until_listed(client: Client, turn: StoredTurn) -> None:
    """Once a turn can be listed, so can those that were sent well before it."""
    async for _ in for_up_to(2):
        with plain_errors():
            counted = await client.count_workflows(f"WorkflowId = {names.quoted(turn.id)}", rpc_timeout=RPC_TIMEOUT)
        if counted.count or time.time() > turn.started_at + _LONGEST_LAG_SECONDS:
            return
    raise Unavailable("Temporal's listings lag, so the turn cannot yet tell whether others were sent before it")
