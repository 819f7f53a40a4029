"""The Python client."""

import json
import uuid
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from temporalio import client as temporal
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue, WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from headway._client.connection import Connection, plain_errors
from headway._client.handle import TurnHandle
from headway._client.listing import list_turns
from headway._setup.agent import Agent, name_of
from headway._types import temporal_names as names
from headway._types.errors import UsageError, parse
from headway._types.requests import TurnRequest
from headway._types.text import code_span, digest
from headway._types.turn import Status, Turn
from headway.policies.redaction import without_keys

_MAX_PAYLOAD_BYTES = 2_000_000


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
    ) -> Turn:
        """Start a turn, and wait until it ends or needs a person."""
        turn = await self.start(
            agent, message, conversation=conversation, message_id=message_id, context=context, models=models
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
    ) -> TurnHandle:
        """Start a turn. The same message id gives the same turn, however often it is sent.

        Args:
            context: JSON for the turn's tools and sub-agents. The model never sees it.
            models: A chain in place of the agent's own.
        """
        fields = {"conversation_id": conversation, "message_id": message_id, "context": context, "models": models}
        return await self._start(agent, message=message, **fields)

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

    async def _start(self, agent: Agent | str, **fields: Any) -> TurnHandle:
        connection, config = self._connection, self._connection.project.config
        request = parse(TurnRequest, {"agent": name_of(agent), "surface": connection.surface, **fields}, "cannot start")
        if isinstance(agent, str) or connection.brings_worker:
            connection.check(request.agent, request.models)
        conversation_id, message_id = request.identified(f"msg-{uuid.uuid4().hex[:20]}")
        sent = request.but(message_id=message_id, message=without_keys(request.message, config.secrets()))
        turn = Turn(
            turn_id=f"turn-{digest(conversation_id, message_id, length=20)}",
            conversation_id=conversation_id,
            message_id=message_id,
            agent=request.agent,
        )
        await connection.serve(connection.queue)
        with plain_errors():
            try:
                await connection.temporal.start_workflow(
                    names.WORKFLOW,
                    _as_utf8(sent),
                    id=turn.turn_id,
                    task_queue=connection.queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                    id_conflict_policy=WorkflowIDConflictPolicy.FAIL,
                    task_timeout=timedelta(seconds=names.TASK_TIMEOUT_SECONDS),
                    static_summary=code_span(sent.message or str(sent.action), 180) if config.previews else None,
                    memo={names.MEMO_FINGERPRINT: sent.fingerprint, names.MEMO_TURN: turn.model_dump(mode="json")},
                )
            except WorkflowAlreadyStartedError:
                first = await connection.temporal.get_workflow_handle(turn.turn_id).describe()
                if await first.memo_value(names.MEMO_FINGERPRINT, sent.fingerprint) != sent.fingerprint:
                    raise UsageError(
                        f"the message id {message_id} was already used with another text; choose a new id"
                    ) from None
        return TurnHandle(connection, turn.turn_id)


def _as_utf8(request: TurnRequest) -> RawValue:
    """The SDK escapes what is not ASCII, which would take a 1 MiB message in Greek past Temporal's limit."""
    data = json.dumps(
        {"agent": request.agent, **request.model_dump(exclude_defaults=True)}, ensure_ascii=False
    ).encode()
    if len(data) > _MAX_PAYLOAD_BYTES:
        raise UsageError(f"as JSON the message takes {len(data):,} bytes, more than Temporal carries; shorten it")
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))
