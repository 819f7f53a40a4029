"""Finds, in Temporal's listings, the turns that it has started and no worker has opened."""

import asyncio
import math
import time
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import timedelta

from temporalio.client import Client, WorkflowExecution
from temporalio.service import RPCError, RPCStatusCode

from headway._telemetry.logs import log
from headway._temporal.executions import plain_errors, request_of
from headway._types import temporal_names as names
from headway._types.errors import HeadwayError
from headway._types.requests import TurnRequest
from headway._types.stored import StoredTurn

_SILENT_SECONDS = 15  # A turn waits this long for a listing that is getting nowhere.
_LONGEST_WAIT_SECONDS = 90  # It waits this long for one that is working through a large backlog.
_READS_AT_ONCE = 8
_LONGEST_LAG_SECONDS = 5  # A turn waits this long to appear in a listing itself.
_RELIST_SECONDS = 1
_AFTER_FAILURE_SECONDS = 10  # Listings are left alone for this long once one has failed.
_MAX_LISTED = 100_000
_LISTING_TIMEOUT = timedelta(seconds=30)  # A listing that outlasts one turn's patience still serves the next.


@dataclass(frozen=True, order=True)
class Arrival:
    sent_at: float
    turn_id: str
    conversation_id: str
    message_id: str


@dataclass
class _Listing:
    began: float = -math.inf
    ids: set[str] = field(default_factory=set)
    by_conversation: dict[str, list[Arrival]] = field(default_factory=lambda: defaultdict(list))


class Arrivals:
    """One listing serves every turn that is in it, so a backlog costs one listing and not one for each turn."""

    def __init__(self) -> None:
        self._latest: dict[str, _Listing] = defaultdict(_Listing)
        self._under_way: dict[str, asyncio.Task[None]] = {}
        self._read: dict[str, dict[str, Arrival | None]] = defaultdict(dict)  # By queue, and then by run.
        self._failed_at = -math.inf
        self._progress_at = -math.inf

    async def before(
        self, client: Client, queue: str, turn: StoredTurn, searchable: bool, is_opening: bool
    ) -> list[Arrival]:
        """Those of its conversation that were sent before it. Some may have been opened since.

        If listings are down or too slow, this gives what is known, since order is not worth an outage.
        """
        if turn.id not in self._latest[queue].ids and time.monotonic() - self._failed_at > _AFTER_FAILURE_SECONDS:
            try:
                async with asyncio.timeout(_LONGEST_WAIT_SECONDS):
                    await self._list_afresh(client, queue, searchable, turn.id if is_opening else None)
            except (HeadwayError, TimeoutError) as error:
                self._failed_at = time.monotonic()
                why = str(error) or "Temporal's listings are slow"
                log.warning(f"messages from clients that lack the store may swap places. {why}")
        others = self._latest[queue].by_conversation.get(turn.view.conversation_id, ())
        return [other for other in others if (other.sent_at, other.turn_id) < (turn.started_at, turn.id)]

    async def _list_afresh(self, client: Client, queue: str, searchable: bool, until_listed: str | None) -> None:
        """Listings lag. Once one holds a turn, it holds those that were sent well before that turn too."""
        deadline = time.monotonic() + _LONGEST_LAG_SECONDS
        while True:
            if queue not in self._under_way or self._under_way[queue].done():
                self._under_way[queue] = asyncio.create_task(self._list(client, queue, searchable))
                self._under_way[queue].add_done_callback(lambda done: done.cancelled() or done.exception())
            await self._while_it_progresses(self._under_way[queue])
            if until_listed is None or until_listed in self._latest[queue].ids or time.monotonic() > deadline:
                return

    async def _while_it_progresses(self, listing: "asyncio.Task[None]") -> None:
        began = time.monotonic()
        while not listing.done():
            if time.monotonic() - max(began, self._progress_at) > _SILENT_SECONDS:
                raise TimeoutError
            await asyncio.wait([listing], timeout=1)
        listing.result()

    async def _list(self, client: Client, queue: str, searchable: bool) -> None:
        query = (
            f"WorkflowType = '{names.WORKFLOW}' AND ExecutionStatus = 'Running' AND TaskQueue = {names.quoted(queue)}"
        )
        query += f" AND {names.STATUS} IS NULL" if searchable else ""
        await asyncio.sleep(max(self._latest[queue].began + _RELIST_SECONDS - time.monotonic(), 0))
        listing = _Listing(time.monotonic())
        read = self._read[queue]
        runs = set()

        async def add(execution: WorkflowExecution) -> None:
            if execution.run_id not in read:  # For another client's turn, this reads the start of its history.
                read[execution.run_id] = await arrival_of(client, execution)
            if arrival := read[execution.run_id]:
                listing.by_conversation[arrival.conversation_id].append(arrival)
            listing.ids.add(execution.id)
            runs.add(execution.run_id)
            self._progress_at = time.monotonic()

        batch = []
        with plain_errors():
            async for execution in client.list_workflows(query, limit=_MAX_LISTED, rpc_timeout=_LISTING_TIMEOUT):
                batch.append(execution)
                if len(batch) == _READS_AT_ONCE:
                    await asyncio.gather(*map(add, batch))
                    batch = []
            await asyncio.gather(*map(add, batch))
        self._latest[queue] = listing
        self._read[queue] = {run: read[run] for run in runs}


async def arrival_of(client: Client, execution: WorkflowExecution) -> Arrival | None:
    """None for a turn that has been opened, or that holds no one up: it is invalid, or its start is put off."""
    memo = await execution.memo()
    begins_at = execution.execution_time or execution.start_time
    is_put_off = begins_at > execution.start_time and begins_at.timestamp() > time.time() + 1
    if names.MEMO_STORE in memo or is_put_off:
        return None
    view = memo.get(names.MEMO_TURN)
    sent_at = memo.get(names.MEMO_SENT_AT) or execution.start_time.timestamp()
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
