"""The Python client."""

import asyncio
import base64
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import client as temporal
from temporalio.common import RawValue, WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from headway._client import busy, history
from headway._client.connection import Connection
from headway._client.handle import TurnHandle
from headway._client.inspection import inspect
from headway._client.listing import list_turns
from headway._setup.agent import Agent, name_of
from headway._setup.file import File, check_together
from headway._telemetry import tracing
from headway._temporal import executions
from headway._temporal.executions import plain_errors, view_of
from headway._temporal.payloads import as_utf8
from headway._types import temporal_names as names
from headway._types.account import Account
from headway._types.errors import InvalidInput, Unavailable, parse
from headway._types.requests import (
    TurnRequest,
    another_context,
    another_text,
    context_digest,
    message_id_of,
    turn_id_of,
)
from headway._types.settings import IfBusy
from headway._types.spending import Budget, BudgetLimits, UsageRow
from headway._types.text import code_span
from headway._types.turn import Status, StopCode, Turn, Usage
from headway.policies.redaction import without_keys

_STORE_SECONDS = 2
_MAX_PAYLOAD_BYTES = 2_000_000
_REMEMBERED_CONVERSATIONS = 10_000


class Client:
    """Starts and finds turns. Get one from `headway.connect`."""

    def __init__(self, link: Connection) -> None:
        self._connection = link

    @property
    def temporal(self) -> temporal.Client:
        return self._connection.temporal

    @property
    def task_queue(self) -> str:
        return self._connection.queue

    async def run(
        self,
        agent: Agent | str,
        message: str,
        *,
        conversation: str | None = None,
        message_id: str | None = None,
        context: Any = None,
        models: Sequence[str] = (),
        files: Sequence[File] = (),
        labels: Mapping[str, str] | None = None,
        budget: str | None = None,
        limits: Mapping[str, float] | None = None,
        if_busy: IfBusy = "queue",
    ) -> Turn:
        """Start a turn, and wait until it ends or needs a person."""
        turn = await self.start(
            agent,
            message,
            conversation=conversation,
            message_id=message_id,
            context=context,
            models=models,
            files=files,
            labels=labels,
            budget=budget,
            limits=limits,
            if_busy=if_busy,
        )
        return await turn.wait()

    async def start(
        self,
        agent: Agent | str,
        message: str,
        *,
        conversation: str | None = None,
        message_id: str | None = None,
        context: Any = None,
        models: Sequence[str] = (),
        files: Sequence[File] = (),
        labels: Mapping[str, str] | None = None,
        budget: str | None = None,
        limits: Mapping[str, float] | None = None,
        if_busy: IfBusy = "queue",
    ) -> TurnHandle:
        """Start a turn. The same message id gives the same turn, however often it is sent.

        Args:
            context: JSON for the turn's tools and sub-agents. The model never sees it.
            models: A chain in place of the agent's own.
            files: Pictures and PDFs.
            labels: For `usage` to group by. Sub-agents inherit them.
            budget: The name of one that `set_budget` has made.
            limits: For this turn. One that is looser than the agent's changes nothing.
            if_busy: If the conversation has an open turn: wait behind it, join it, end it, or raise Conflict.
        """
        fields = {"conversation_id": conversation, "message_id": message_id, "context": context, "models": models}
        fields |= {"limits": dict(limits or {}), "if_busy": if_busy}
        return await self._start(agent, files, message=message, labels=labels or {}, budget=budget, **fields)

    async def compact(self, agent: Agent | str, conversation: str, *, models: Sequence[str] = ()) -> Turn:
        """Summarise all but a conversation's latest messages. It takes its place in line, as a turn."""
        return await (await self._start(agent, action="compact", conversation_id=conversation, models=models)).wait()

    async def clear(self, agent: Agent | str, conversation: str, *, models: Sequence[str] = ()) -> Turn:
        """Empty a conversation's context. Its transcript stays in the store."""
        return await (await self._start(agent, action="clear", conversation_id=conversation, models=models)).wait()

    def turn(self, turn_id: str) -> TurnHandle:
        return TurnHandle(self._connection, turn_id)

    async def turns(
        self,
        *,
        status: Status | str | None = None,
        agent: str | None = None,
        conversation: str | None = None,
        limit: int = 50,
        offset: int = 0,
    ) -> list[Turn]:
        """Open turns first, then ended ones, the newest first. Their `output` is left out."""
        with plain_errors():
            return (await list_turns(self._connection, status, agent, conversation, offset + limit))[offset:]

    async def messages(self, conversation: str, *, limit: int = 100, offset: int = 0) -> list[dict[str, Any]]:
        """A page of a conversation, as OpenAI chat messages, oldest first. Each has its `turn_id`."""
        return await history.messages(self._connection, conversation, limit, offset)

    async def import_messages(
        self, agent: Agent | str, conversation: str, messages: Sequence[Mapping[str, Any]]
    ) -> None:
        """Begin a conversation with OpenAI chat messages from elsewhere. System messages are left out."""
        await history.import_messages(self._connection, name_of(agent), conversation, messages)

    async def show(self, turn_id: str) -> Account:
        """All that a turn did. `model_dump(mode="json")` gives what `headway show --json` prints."""
        return (await inspect(self._connection, turn_id)).account

    async def delete(self, conversation: str) -> None:
        """Delete a conversation from the store, with its sub-agents' and its files. Its turns must have ended."""
        await history.delete(self._connection, conversation)

    async def set_budget(self, name: str, **limits: float | None) -> Budget:
        """Make a budget, or change its `max_cost_usd` or `max_total_tokens`. None lifts one. What was spent stays."""
        wanted = parse(BudgetLimits, {"name": name, **limits}, "cannot set the budget")
        return await (await self._connection.workers_store()).set_budget(wanted)

    async def budget(self, name: str) -> Budget:
        return await (await self._connection.workers_store()).budget(parse(BudgetLimits, {"name": name}, "budget").name)

    async def usage(self, by: str = "agent", *, since: float | None = None) -> list[UsageRow]:
        """Requests, tokens and cost.

        Args:
            by: "agent", "model", "day" or "label:NAME".
            since: Leave out the days, in UTC, before the one that it was so many days ago.
        """
        return await (await self._connection.workers_store()).usage(
            by, None if since is None else time.time() - since * 86400
        )

    async def _start(self, agent: Agent | str, files: Sequence[File] = (), **fields: Any) -> TurnHandle:
        connection, config = self._connection, self._connection.project.config
        check_together(files := [files] if isinstance(files, File) else files)
        by_store = bool(files) and (connection.has_store or connection.server is not None)
        fields["files"] = [_given(file, by_store) for file in files]
        request = parse(TurnRequest, {"agent": name_of(agent), "surface": connection.surface, **fields}, "cannot start")
        if isinstance(agent, Agent) and (connection.project.defines_agents or connection.brings_worker):
            connection.project.check_registered(agent)
        if isinstance(agent, str) or connection.brings_worker:
            connection.check(request.agent, request.models)
        conversation_id, message_id = request.identified(message_id_of(uuid.uuid4()))
        sent = request.but(message_id=message_id, message=without_keys(request.message, config.secrets()))
        turn = Turn(
            turn_id=turn_id_of(conversation_id, message_id),
            conversation_id=conversation_id,
            message_id=message_id,
            agent=request.agent,
            labels=request.labels,
        )
        await connection.serve(connection.queue)
        if request.budget and (connection.server or connection.brings_worker):
            await self.budget(request.budget)
        if request.message_id:
            await self._check_against_the_store(sent, turn)
        if by_store:
            await connection.store.add_files(conversation_id, {file._ref.digest: file.data for file in files})
        await connection.when_there_is_room(lambda: self._send_once(sent, turn))
        if request.conversation_id and request.if_busy != "queue":
            await busy.see_to(connection, sent, turn)
        return TurnHandle(connection, turn.turn_id)

    async def _send_once(self, request: TurnRequest, turn: Turn) -> None:
        with suppress(WorkflowAlreadyStartedError):
            await self._send(request, turn, WorkflowIDReusePolicy.REJECT_DUPLICATE)
            return
        await self._send_again(request, turn)

    async def _send(self, request: TurnRequest, turn: Turn, reuse: WorkflowIDReusePolicy) -> None:
        connection, last_sent = self._connection, self._connection.last_sent
        memo = {names.MEMO_FINGERPRINT: request.fingerprint, names.MEMO_TURN: turn.model_dump(mode="json")}
        memo[names.MEMO_CONTEXT] = context_digest(request.context)
        if traceparent := tracing.current_traceparent():
            memo[names.MEMO_TRACE] = traceparent
        if before := last_sent.get(turn.conversation_id):
            memo[names.MEMO_AFTER] = before
        agent = connection.project.agents.get(request.agent)  # Its hooks have yet to see the message.
        summary = code_span(request.message or request.action or request.files[0].name, 180)
        await connection.temporal.start_workflow(
            names.WORKFLOW,
            _payload(request),
            id=turn.turn_id,
            task_queue=connection.queue,
            id_reuse_policy=reuse,
            id_conflict_policy=WorkflowIDConflictPolicy.FAIL,
            task_timeout=timedelta(seconds=names.TASK_TIMEOUT_SECONDS),
            static_summary=summary if connection.project.config.previews and not (agent and agent.hooks) else None,
            memo=memo,
        )
        last_sent.pop(turn.conversation_id, None)
        last_sent[turn.conversation_id] = turn.turn_id
        if len(last_sent) > _REMEMBERED_CONVERSATIONS:
            del last_sent[next(iter(last_sent))]

    async def _send_again(self, request: TurnRequest, turn: Turn) -> None:
        """A message that was refused before any work has not spent its id."""
        first = await self.temporal.get_workflow_handle(turn.turn_id).describe()
        if first.status is temporal.WorkflowExecutionStatus.FAILED and _was_refused(await view_of(first)):
            with suppress(WorkflowAlreadyStartedError):
                await self._send(request, turn, WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY)
        elif await first.memo_value(names.MEMO_FINGERPRINT, request.fingerprint) != request.fingerprint:
            raise another_text(turn.message_id)
        elif await executions.context_of(self.temporal, first) != context_digest(request.context):
            raise another_context(turn.message_id)

    async def _check_against_the_store(self, request: TurnRequest, turn: Turn) -> None:
        """Temporal forgets a turn before the store does. A handle on its id would show the first sender's events."""
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_STORE_SECONDS):
                first = await self._connection.store.turn(turn.turn_id) if self._connection.has_store else None
            if first and context_digest(first.spec.context) != context_digest(request.context):
                raise another_context(turn.message_id)


def _given(file: File, by_store: bool) -> dict[str, str]:
    """With no store to put them in, the bytes go through Temporal."""
    content = {"digest": file._ref.digest} if by_store else {"data": base64.b64encode(file.data).decode()}
    return {"media_type": file.media_type, "name": file._ref.name, **content}


def _was_refused(turn: Turn) -> bool:
    return turn.stop is not None and turn.stop.code is StopCode.INVALID_INPUT and turn.usage == Usage()


def _payload(request: TurnRequest) -> RawValue:
    raw = as_utf8({"agent": request.agent, **request.model_dump(exclude_defaults=True)})
    if (size := len(raw.payload.data)) > _MAX_PAYLOAD_BYTES:
        inline = ", ".join(file.name for file in request.files if file.data)
        advice = f"set HEADWAY_STORE to the workers', so that {inline} can go there" if inline else "shorten it"
        raise InvalidInput(f"as JSON the message takes {size:,} bytes, more than Temporal carries; {advice}")
    return raw
