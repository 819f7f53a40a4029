"""One turn, from outside."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator, Mapping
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
from temporalio.service import RPCError, RPCStatusCode

from headway._client import events, updates
from headway._client.connection import Connection
from headway._client.waiter import Waiter
from headway._client.whole import filled_in
from headway._store.ledger import Ledger
from headway._types import operations as ops
from headway._types import temporal_names as names
from headway._types.errors import InvalidInput, NotFound, Unavailable, UnknownName, parse
from headway._types.requests import Answer, Decision, Resume, Steer, turn_id_of
from headway._types.settings import Limits
from headway._types.text import preview, printable
from headway._types.turn import Event, Status, Turn
from headway.activities.telemetry import log
from headway.activities.turn import executions, sequel
from headway.activities.turn.executions import OPEN, plain_errors, view_of
from headway.policies.redaction import without_keys
from headway.workers import preflight

_WARN_AFTER_SECONDS = 3
_OUTAGE_SECONDS = 300
_MOVING = (Status.RUNNING, Status.COMPLETED)  # The memo lacks the answer.
_LONG = (ops.RUN_TOOL.name, ops.ASK_MODEL.name, ops.NOTIFY.name)  # These may go on while a person is waited for.


class TurnHandle:
    """Follows and signals a turn. A signal that is repeated or out of place does nothing."""

    def __init__(self, link: Connection, turn_id: str) -> None:
        self.turn_id = printable(turn_id)
        self._connection = link
        self._queue: str | None = None
        self._is_running = False
        self._last_warning = ""
        self._shown: list[str] = []  # The pending calls that this handle last gave its caller.
        self._question_id: str | None = None  # The same for a question.
        self._steered: tuple[str, str] | None = None  # A turn, and the id of a message that it may end without.

    @property
    def _workflow(self) -> WorkflowHandle[Any, Any]:
        return self._connection.temporal.get_workflow_handle(self.turn_id)

    async def status(self) -> Turn:
        """The turn as it is now."""
        return self._showing(await self._status())

    async def wait(self) -> Turn:
        """Wait until the turn ends or needs a person. After a signal, wait for the state that follows it."""
        return self._showing(await self._wait(Waiter()))

    def _showing(self, turn: Turn) -> Turn:
        self._shown = [call.id for call in turn.pending] or self._shown
        self._question_id = turn.question_id or self._question_id
        return turn

    async def _status(self) -> Turn:
        with plain_errors():
            described = await self._describe()
            turn = await self._view(described)
        # The memo is written when the status changes. Only a worker knows what has happened since.
        if described and described.status in OPEN and (turn.status in _MOVING or _has_news(described)):
            with suppress(RPCError, WorkflowQueryFailedError):
                turn = await self._workflow.query("status", rpc_timeout=timedelta(seconds=1))
        return await self._whole(turn)

    async def _wait(self, waiter: Waiter) -> Turn:
        while (turn := await self._wait_here(waiter)) is None or (turn.status.ended and await self._go_to_its_sequel()):
            waiter.wake_its_follower()
        return turn

    async def _go_to_its_sequel(self) -> bool:
        if (steered := self._steered) is None:
            return False
        (signalled, message_id), temporal, self._steered = steered, self._connection.temporal, None
        with suppress(RPCError, WorkflowFailureError):
            if signalled != self.turn_id:  # It was joining this turn, and has the message to pass on.
                await temporal.get_workflow_handle(signalled).signal(names.WAKE)
                await temporal.get_workflow_handle(signalled).result()
        with plain_errors():
            turn_id = turn_id_of((await self._view(await self._describe())).conversation_id, message_id)
        if found := bool(await executions.describe(temporal, turn_id)):
            self.turn_id = turn_id
        return found

    async def _wait_here(self, waiter: Waiter) -> Turn | None:
        """None if another turn has taken this one's message."""
        turn_id = self.turn_id
        closed = asyncio.create_task(self._workflow.result())
        closed.add_done_callback(lambda task: task.cancelled() or task.exception())
        heard = checked = time.monotonic()
        self._connection.waiters += 1
        try:
            while not closed.done() or closed.exception():
                try:
                    with plain_errors():
                        if turn := await self._settled():
                            return await self._whole(turn)
                    if self.turn_id != turn_id:
                        return None
                    heard = time.monotonic()
                except Unavailable:
                    if time.monotonic() - heard > _OUTAGE_SECONDS:
                        raise
                if time.monotonic() - checked > _WARN_AFTER_SECONDS:
                    checked = time.monotonic()
                    await self._warn_if_unserved()
                await waiter.pause(closed, self._connection.waiters, self._is_running)
            turn = await self._whole(closed.result())
            if turn.turn_id != turn_id:
                await self._describe()
            return turn
        finally:
            self._connection.waiters -= 1
            closed.cancel()

    async def events(self, after: int = 0, *, subagents: bool = False) -> AsyncIterator[Event]:
        """What happens in the turn, until it ends or needs a person. To reconnect, pass the last number seen.

        Args:
            subagents: Give theirs too. An event's `turn_id` says whose it is.
        """
        waiting = asyncio.create_task(self._wait(waiter := Waiter()))
        waiting.add_done_callback(lambda _: waiter.wake_its_follower(done=True))
        try:
            store, news = await self._store(), self._connection.news
            async with aclosing(events.follow(store, news, lambda: self.turn_id, after, subagents, waiter)) as followed:
                async for event in followed:
                    yield event
            await waiting
            await self._store()  # Which store has the turn is known only once a worker has opened it.
        finally:
            waiting.cancel()

    async def resume(
        self,
        guidance: str | None = None,
        *,
        model: str | None = None,
        limits: Mapping[str, float | None] | None = None,
        refresh: bool = False,
    ) -> None:
        """Let a BLOCKED or ESCALATED turn go on.

        Args:
            model: Goes first in its chain.
            limits: New totals.
            refresh: Take the agent's instructions, tools and limits as they are defined now.
        """
        fields = {"guidance": guidance, "model": model, "limits": limits, "refresh": refresh}
        resume = parse(Resume, fields, "cannot resume")
        parse(Limits, resume.limits or {}, "cannot resume")
        if model and self._connection.brings_worker:
            preflight.check_keys(self._connection.project, [model], required=True)
        await self._signal("resume", resume.model_dump(exclude_defaults=True))

    async def approve(
        self,
        call_id: str | None = None,
        *,
        arguments: Mapping[str, Any] | None = None,
        by: str | None = None,
        reason: str | None = None,
    ) -> bool:
        """Let a pending call run. Returns whether this took effect, which it does not if someone else was first.

        Args:
            call_id: By default, the call that this handle last showed.
            arguments: In place of all the model's. If they do not fit the tool, InvalidInput is raised.
        """
        return await self._decide("approve", {"call_id": call_id, "arguments": arguments, "by": by, "reason": reason})

    async def deny(self, call_id: str | None = None, reason: str | None = None, *, by: str | None = None) -> bool:
        return await self._decide("deny", {"call_id": call_id, "by": by, "reason": reason})

    async def answer(self, text: str, question_id: str | None = None) -> bool:
        """Answer a question, by default the one that this handle last showed. Returns whether it took effect."""
        answer = parse(Answer, {"text": self._masked(text), "question_id": question_id}, "cannot answer")
        with plain_errors():
            described = await self._describe()
            asked = (await self._view(described)).question_id
        if not ((meant := question_id or self._question_id or asked) and described and described.status in OPEN):
            return False
        await self._connection.serve(described.task_queue)
        payload = answer.but(question_id=meant).model_dump()
        if (took_effect := await updates.answer_of(self._workflow, "answer", payload)) is not None:
            return took_effect
        return meant == asked and await self._signal("answer", payload)

    async def steer(self, message: str, *, message_id: str | None = None) -> "TurnHandle":
        """Add a message of the user's, which the model sees before another call runs and before the turn ends.

        Gives a handle on the turn that answers it: this one or, if this one ends first, a new one.
        """
        fields = {"message": self._masked(message), "message_id": message_id or f"msg-{uuid.uuid4().hex[:20]}"}
        steer = parse(Steer, fields, "cannot steer")
        was_open, handle = await self._signal("steer", steer.model_dump()), TurnHandle(self._connection, self.turn_id)
        if was_open:
            handle._steered = self.turn_id, str(steer.message_id)
        else:
            incoming = ops.Incoming(message_id=str(steer.message_id), text=steer.message)
            handle.turn_id = await sequel.start(self._connection.temporal, self.turn_id, incoming)
        return handle

    def _masked(self, text: str) -> str:
        return without_keys(text, self._connection.project.config.secrets()) if isinstance(text, str) else text

    async def escalate(self, reason: str | None = None) -> None:
        await self._signal("escalate", {"reason": reason})

    async def cancel(self, reason: str | None = None) -> None:
        await self._signal("cancel", {"reason": reason})

    async def _decide(self, name: str, fields: dict[str, Any]) -> bool:
        decision = parse(Decision, fields, f"cannot {name}")
        with plain_errors():
            described = await self._describe()
            pending = [call.id for call in (await self._view(described)).pending]
        meant = [decision.call_id] if decision.call_id else [each for each in self._shown or pending if each in pending]
        if len(meant) > 1:
            raise InvalidInput(f"name one of the calls that await approval in {self.turn_id}: {', '.join(meant)}")
        if not (meant and described and described.status in OPEN):
            return False
        await self._connection.serve(described.task_queue)
        payload = decision.but(call_id=meant[0]).model_dump(mode="json", exclude_none=True)
        if (took_effect := await updates.answer_of(self._workflow, name, payload)) is not None:
            return took_effect
        if meant[0] in pending:  # No worker has answered, so it is left for the next one.
            await self._signal(name, payload)
        elif pending and meant[0] not in self._shown:
            raise UnknownName(f"name one of the calls that await approval in {self.turn_id}: {', '.join(pending)}")
        return meant[0] in pending

    async def _signal(self, name: str, payload: dict[str, Any]) -> bool:
        """Returns whether the turn was still open."""
        with plain_errors():
            described = await self._describe()
            await self._view(described)
            if described and described.status in OPEN:
                await self._connection.serve(described.task_queue)
                try:
                    await self._workflow.signal(name, payload)
                    return True
                except RPCError as error:
                    if error.status is not RPCStatusCode.NOT_FOUND:  # It has just ended.
                        raise
        return False

    async def _settled(self) -> Turn | None:
        described = await self._describe()
        turn = await self._view(described)
        if described is None or described.status not in OPEN:
            return turn
        self._queue, self._is_running = described.task_queue, turn.status is Status.RUNNING
        await self._connection.serve(described.task_queue)
        if turn.waiting and turn.waiting.outage:
            self._warn(turn.waiting.reason)
        if turn.waiting and turn.waiting.turn_id and self._connection.brings_worker:
            # The turn ahead may be on the queue of an earlier configuration.
            with suppress(RPCError):
                ahead = await self._connection.temporal.get_workflow_handle(turn.waiting.turn_id).describe()
                await self._connection.serve(ahead.task_queue)
        return turn if turn.status.needs_person and not (_has_news(described) or turn.waiting) else None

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

    async def _whole(self, view: object) -> Turn:
        return self._typed(await filled_in(self._connection, Turn.model_validate(view)))

    async def _store(self) -> Ledger:
        theirs = await executions.store_of(self._connection.temporal, self.turn_id)
        return await self._connection.own_store(theirs, f"the turn {self.turn_id}")

    async def _warn_if_unserved(self) -> None:
        connection, queue = self._connection, self._queue
        if queue and not connection.brings_worker and not await preflight.is_served(connection.temporal, queue):
            self._warn(f"no worker is serving the queue {queue}; start `headway worker`")

    def _warn(self, why: str) -> None:
        if why != self._last_warning:
            self._last_warning = why
            log.warning(f"still waiting: {why}")

    def _typed(self, turn: Turn) -> Turn:
        agent = self._connection.project.agents.get(turn.agent)
        if turn.output is not None and agent and not isinstance(agent.output, str | None):
            with suppress(Exception):  # The type has changed since, or rejects its own output. The JSON still serves.
                return turn.but(output=TypeAdapter(agent.output).validate_json(json.dumps(turn.output)))
        return turn


def _has_news(described: WorkflowExecutionDescription) -> bool:
    """Something, such as a signal, has yet to be acted on."""
    raw = described.raw_description
    return raw.HasField("pending_workflow_task") or any(
        a.activity_type.name not in _LONG for a in raw.pending_activities
    )
