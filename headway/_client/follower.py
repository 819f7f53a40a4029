"""Reads one turn from outside: how it stands, what happens in it, and how it ends."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from datetime import timedelta
from typing import Any

from pydantic import TypeAdapter
from temporalio.client import (
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowQueryFailedError,
)
from temporalio.service import RPCError

from headway._client import events
from headway._client.connection import Connection
from headway._client.full_values import filled_in
from headway._client.ids import as_id
from headway._client.waiter import Waiter
from headway._store.ledger import Ledger
from headway._telemetry.logs import log
from headway._temporal import executions
from headway._temporal.executions import OPEN, plain_errors, view_of
from headway._types import operations as ops
from headway._types import temporal_names as names
from headway._types.errors import NotFound, Unavailable, parse
from headway._types.requests import EventsQuery, turn_id_of
from headway._types.text import preview
from headway._types.turn import STOPPED, Event, Status, Turn
from headway.policies.models import sources

_WARN_AFTER_SECONDS = 3
_OUTAGE_SECONDS = 300
_STORE_WAIT_SECONDS = 0.5
_MOVING = (Status.RUNNING, Status.COMPLETED)  # In these, the memo lacks the latest usage, or the answer.
_LONG = (ops.RUN_TOOL.name, ops.ASK_MODEL.name, ops.NOTIFY.name)  # These may go on while a person is waited for.


class TurnFollower:
    def __init__(self, link: Connection, turn_id: str) -> None:
        self.turn_id = as_id(turn_id, "a turn's id")
        self._connection = link
        self._queue: str | None = None
        self._is_running = False
        self._last_warning = ""
        self._shown_calls: list[str] = []  # The pending calls that this handle last gave its caller.
        self._question_id: str | None = None  # The same for a question.
        self._stop_revision: int | None = None  # The turn's revision at the stop that this handle last showed.
        self._steered: tuple[str, str] | None = None  # A turn, and the id of a message that it may end without.

    @property
    def _workflow(self) -> WorkflowHandle[Any, Any]:
        return self._connection.temporal.get_workflow_handle(self.turn_id)

    async def status(self) -> Turn:
        """Give the turn as it is now, without waiting."""
        return self._showing(await self._status())

    async def wait(self) -> Turn:
        """Wait until the turn ends or needs a person, and give it. After a signal, wait for the state that follows it.

        There is no time limit, so use `asyncio.timeout` if you need one. The turn goes on whether or not anyone waits.
        """
        return self._showing(await self._wait(Waiter()))

    def _showing(self, turn: Turn) -> Turn:
        """Notes what the caller is shown, since a decision that names nothing means that."""
        self._shown_calls = [call.id for call in turn.pending] or self._shown_calls
        self._question_id = turn.question_id or self._question_id
        if turn.status in STOPPED:
            self._stop_revision = turn.revision
        return turn

    async def _status(self) -> Turn:
        with plain_errors():
            described = await self._describe()
            turn = await self._view(described)
        # The memo is written when the status changes. Only a worker knows what has happened since.
        if described and described.status in OPEN and (turn.status in _MOVING or _has_unhandled_events(described)):
            with suppress(RPCError, WorkflowQueryFailedError):  # With no worker up, the memo will do.
                turn = await self._workflow.query("status", rpc_timeout=timedelta(seconds=1))
        return await self._filled_in(turn)

    async def _wait(self, waiter: Waiter) -> Turn:
        """The handle moves on if its message joins another turn, or if a message that it steered with starts one."""
        while True:
            turn = await self._wait_here(waiter)
            if turn and not (turn.status.ended and await self._move_to_follow_up()):
                return turn
            waiter.wake_its_follower()

    async def _move_to_follow_up(self) -> bool:
        """Returns whether this handle's steering message came too late, and so has started a turn of its own."""
        if self._steered is None:
            return False
        steered_turn, message_id = self._steered
        self._steered = None
        temporal = self._connection.temporal
        if steered_turn != self.turn_id:  # That turn was joining this one, and still has the message to pass on.
            with suppress(RPCError, WorkflowFailureError):  # However it has ended, it has done so by now.
                await temporal.get_workflow_handle(steered_turn).signal(names.WAKE)
                await temporal.get_workflow_handle(steered_turn).result()
        with plain_errors():
            ended = await self._view(await self._describe())
        follow_up_id = turn_id_of(ended.conversation_id, message_id, ended.owner)
        if await executions.describe(temporal, follow_up_id) is None:
            return False
        self.turn_id = follow_up_id
        return True

    async def _wait_here(self, waiter: Waiter) -> Turn | None:
        """None if another turn has taken this one's message."""
        turn_id = self.turn_id
        lookout = self._connection.lookout
        began = time.monotonic()
        answered_at = began
        with lookout.watching(waiter, turn_id):
            while not (closed := lookout.result_of(turn_id)).done():
                try:
                    async with lookout.looking():
                        with plain_errors():
                            turn = await self._settled()
                    if turn:
                        return await self._filled_in(turn)
                    if self.turn_id != turn_id:
                        return None
                    answered_at = time.monotonic()
                except Unavailable:
                    if time.monotonic() - answered_at > _OUTAGE_SECONDS:
                        raise
                if time.monotonic() - began > _WARN_AFTER_SECONDS:
                    await self._warn_if_unserved()
                closed_meanwhile = closed.done() and not isinstance(closed.exception(), RPCError)
                if not closed_meanwhile:
                    await waiter.pause(closed, lookout.share, self._is_running)
            turn = await self._filled_in(closed.result())
        if turn.turn_id != turn_id:
            await self._describe()
        return turn

    async def events(self, after: int = 0, *, subagents: bool = False) -> AsyncGenerator[Event, None]:
        """Yield what happens in the turn, until it ends or needs a person. It needs the workers' store.

        Args:
            after: To reconnect, the `number` of the last event that you have.
            subagents: Give the events of sub-agents too. An event's `turn_id` says whose it is.
        """
        after = parse(EventsQuery, {"after": after}, "cannot follow the turn").after
        waiter = Waiter()
        waiting = asyncio.create_task(self._wait(waiter))
        waiting.add_done_callback(lambda _: waiter.wake_its_follower(done=True))
        try:
            await self._until_there_is_a_store(waiting)
            store = await self._store()
            followed = events.follow(
                store, self._connection.record_watch, lambda: self.turn_id, after, subagents, waiter
            )
            async with aclosing(followed):
                async for event in followed:
                    if event.kind == "status" and event.turn_id == self.turn_id and event.data["status"] in STOPPED:
                        self._stop_revision = event.data["revision"]
                    yield event
            await waiting
            await self._store()  # Which store has the turn is known only once a worker has opened it.
        finally:
            waiting.cancel()

    async def _until_there_is_a_store(self, waiting: "asyncio.Task[Turn]") -> None:
        """The first worker makes a SQLite store, and that worker may be yet to start."""
        connection = self._connection
        while not (connection.may_use_store or waiting.done()):
            if not await executions.is_unopened(connection.temporal, self.turn_id):
                return
            await asyncio.wait([waiting], timeout=_STORE_WAIT_SECONDS)

    async def _settled(self) -> Turn | None:
        """The turn, if it has ended or needs a person."""
        described = await self._describe()
        turn = await self._view(described)
        if described is None or described.status not in OPEN:
            return turn
        self._queue = described.task_queue
        self._is_running = turn.status is Status.RUNNING
        await self._connection.serve(described.task_queue)
        if turn.waiting and turn.waiting.outage:
            self._warn(turn.waiting.reason)
        if turn.waiting and turn.waiting.turn_id and self._connection.brings_worker:
            # The turn ahead may be on the queue of an earlier configuration.
            with suppress(RPCError):
                ahead = await self._connection.temporal.get_workflow_handle(turn.waiting.turn_id).describe()
                await self._connection.serve(ahead.task_queue)
        if not turn.status.needs_person or turn.waiting or _has_unhandled_events(described):
            return None
        return None if await executions.is_between_runs(self._connection.temporal, described) else turn

    async def _describe(self) -> WorkflowExecutionDescription | None:
        """From the moment that another turn has taken this one's message, the handle is on that turn."""
        described = await executions.describe(self._connection.temporal, self.turn_id)
        if described and (joined := await described.memo_value(names.MEMO_JOINED, None)):
            self.turn_id = joined
            return await executions.describe(self._connection.temporal, joined)
        return described

    async def _view(self, described: WorkflowExecutionDescription | None) -> Turn:
        if described and described.status is WorkflowExecutionStatus.COMPLETED:
            return Turn.model_validate(await self._workflow.result())
        if described:
            return await view_of(described)
        if self._connection.has_store and (stored := await self._connection.store.turn(self.turn_id)):
            return (await self._connection.store.earlier_copy(stored.view) or stored).view  # Temporal has forgotten it.
        raise NotFound(f"there is no turn {preview(self.turn_id)!r}; `headway list` shows those there are")

    async def _filled_in(self, view: object) -> Turn:
        return self._typed(await filled_in(self._connection, Turn.model_validate(view)))

    async def _store(self) -> Ledger:
        theirs = await executions.store_of(self._connection.temporal, self.turn_id)
        return await self._connection.own_store(theirs, f"the turn {self.turn_id}")

    async def _warn_if_unserved(self) -> None:
        connection = self._connection
        queue = self._queue
        if queue and not connection.brings_worker and not await connection.lookout.is_served(queue):
            self._warn(f"no worker is serving the queue {queue}; start `headway worker`")

    def _warn(self, why: str) -> None:
        if why != self._last_warning:
            self._last_warning = why
            log.warning(f"still waiting: {why}")

    def _typed(self, turn: Turn) -> Turn:
        agent = self._connection.project.agents.get(turn.agent)
        output = turn.output
        if output is not None and agent and not isinstance(agent.output, str | None):
            with suppress(Exception):  # The type has changed since, and so the plain JSON must serve.
                output = _typed_answer(TypeAdapter(agent.output), turn)
        return turn.but(output=output, output_source="")


def _typed_answer(adapter: TypeAdapter[Any], turn: Turn) -> Any:
    """Makes the value from the model's own JSON, since pydantic may not read the dump in `turn.output` rightly."""

    def read(source: Any) -> Any:
        return adapter.dump_python(adapter.validate_json(json.dumps(source)), mode="json", by_alias=True)

    source = turn.output
    if turn.output_source:
        source = sources.reading_as(turn.output, json.loads(turn.output_source), read)
    return adapter.validate_json(json.dumps(source))


def _has_unhandled_events(described: WorkflowExecutionDescription) -> bool:
    """Something, such as a signal, has yet to be acted on."""
    raw = described.raw_description
    return raw.HasField("pending_workflow_task") or any(
        a.activity_type.name not in _LONG for a in raw.pending_activities
    )
