"""Sends one message: starts its turn in Temporal, once, and records it in the store if this client has that.

The record is what lets a conversation keep its exact order with no listing, and lets `delete` and `if_busy="reject"`
see a turn that no worker has opened. It comes after Temporal has accepted the turn, so no record lacks its workflow.
"""

import asyncio
import base64
import uuid
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio.client import (
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowHandle,
    WorkflowHistoryEventFilterType,
)
from temporalio.common import RawValue, WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from headway._client import busy
from headway._client.connection import Connection
from headway._retrying import retry_through_outage
from headway._setup.file import File, contents_of
from headway._telemetry import tracing
from headway._telemetry.logs import log
from headway._temporal import executions
from headway._temporal.abandoned import close_if_abandoned
from headway._temporal.payloads import as_utf8
from headway._types import temporal_names as names
from headway._types.errors import Conflict, InvalidInput, NotFound, Unavailable
from headway._types.requests import (
    TurnRequest,
    another_context,
    another_text,
    context_digest,
    message_id_of,
    turn_id_of,
)
from headway._types.settings import Settings, TurnSpec
from headway._types.stored import StoredTurn
from headway._types.text import code_span, instant
from headway._types.turn import StopCode, Turn, Usage
from headway.policies.redaction import without_keys
from headway.policies.turn import joining

_STORE_SECONDS = 10  # A message is still sent if the store does not answer in this time.
_RECORD_AGAIN_SECONDS = 1
_MAX_ABANDONED = 20
_MAX_PAYLOAD_BYTES = 2_000_000
_REMEMBERED_CONVERSATIONS = 10_000


def given_file(connection: Connection, file: File) -> dict[str, str]:
    """With no store to put them in, the bytes go through Temporal."""
    content = (
        {"digest": file._ref.digest} if connection.may_use_store else {"data": base64.b64encode(file.data).decode()}
    )
    return {"media_type": file.media_type, "name": file._ref.name, **content}


class Outgoing:
    def __init__(self, connection: Connection, request: TurnRequest, files: Sequence[File]) -> None:
        conversation_id, message_id = request.identified(message_id_of(uuid.uuid4()))
        message = without_keys(request.message, connection.project.config.secrets())
        self._connection = connection
        self._temporal = connection.temporal
        self._request = request.but(message_id=message_id, message=message)
        self._may_be_a_repeat = request.message_id is not None
        self._files = files
        self._turn = Turn(
            turn_id=turn_id_of(conversation_id, message_id, request.owner),
            conversation_id=conversation_id,
            message_id=message_id,
            agent=request.agent,
            owner=request.owner,
            labels=request.labels,
        )
        self._store_id: str | None = None  # Set if the message will be recorded.
        self._is_owner_confirmed = False  # The conversation exists, and is the sender's.

    async def send(self) -> str:
        """Gives the turn's id."""
        connection = self._connection
        if connection.may_use_store:
            await self._check_against_the_store()
        if any(file.digest for file in self._request.files):
            await connection.store.add_message_files(
                self._turn.conversation_id, self._turn.owner, contents_of(self._files)
            )
        await connection.when_there_is_room(self._start_once)
        is_recorded = self._store_id is not None and await self._record()
        is_owner_unchecked = self._request.owner is not None and not is_recorded and not self._is_owner_confirmed
        if self._request.conversation_id and (self._request.if_busy != "queue" or is_owner_unchecked):
            await busy.take_effect(connection, self._request, self._turn, is_recorded, is_owner_unchecked)
        with suppress(Unavailable):  # The turn has been accepted, so its sender must still get a handle.
            await connection.serve_open_turns(self._turn.conversation_id)
        return self._turn.turn_id

    # Before Temporal has the message

    async def _check_against_the_store(self) -> None:
        """Raises for a message that must not be sent. Any other trouble leaves the checks to the worker."""
        store = self._connection.store
        try:
            async with asyncio.timeout(_STORE_SECONDS):
                if (owner := self._turn.owner) is not None:  # First, since the other errors tell of the conversation.
                    self._is_owner_confirmed = await store.owner_of(self._turn.conversation_id) == owner
                    if not self._is_owner_confirmed:
                        await store.check_owner(self._turn.conversation_id, owner)
                # Temporal forgets a turn before the store does, and a handle would show the first sender's events.
                earlier = await store.earlier_copy(self._turn) if self._may_be_a_repeat else None
                if earlier and earlier.spec.unopened:
                    earlier = None if await self._is_abandoned(earlier) else earlier
                if earlier and context_digest(earlier.spec.context) != context_digest(self._request.context):
                    raise another_context(self._turn.message_id)
                if self._request.conversation_id:
                    await self._check_the_queue(may_reject=earlier is None)
                self._store_id = await store.id()
        except (Conflict, NotFound):
            raise
        except Exception as error:
            self._warn_unrecorded(error)

    async def _check_the_queue(self, may_reject: bool) -> None:
        connection = self._connection
        for _ in range(_MAX_ABANDONED):
            queue = await connection.store.queue_of(self._turn.conversation_id)
            rejects = may_reject and self._request.if_busy == "reject"
            busy_with = joining.busy_with(self._request.agent, self._request.context, queue) if rejects else None
            is_elsewhere = bool(queue) and await connection.namespaces.is_elsewhere(self._temporal, queue[0])
            obstacle = queue[0] if is_elsewhere else busy_with
            if obstacle is None:
                return
            if not await self._is_abandoned(obstacle):
                if busy_with:
                    raise joining.rejection(busy_with.id)
                return

    async def _is_abandoned(self, turn: StoredTurn) -> bool:
        return await close_if_abandoned(self._temporal, self._connection.store, self._connection.namespaces, turn.id)

    # Starting its workflow

    async def _start_once(self) -> None:
        with suppress(WorkflowAlreadyStartedError):
            await self._start(WorkflowIDReusePolicy.REJECT_DUPLICATE)
            return
        handle = self._temporal.get_workflow_handle(self._turn.turn_id)
        first = await handle.describe()
        fingerprint = self._request.fingerprint
        if await _was_refused(handle, first):  # Then it has not spent its message id.
            with suppress(WorkflowAlreadyStartedError):
                await self._start(WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY)
        elif await first.memo_value(names.MEMO_FINGERPRINT, fingerprint) != fingerprint:
            raise another_text(self._turn.message_id)
        elif await executions.context_of(self._temporal, first) not in (None, context_digest(self._request.context)):
            raise another_context(self._turn.message_id)

    async def _start(self, reuse: WorkflowIDReusePolicy) -> None:
        connection = self._connection
        request = self._request
        sender = self._turn.conversation_id, self._turn.owner
        memo = {
            names.MEMO_FINGERPRINT: request.fingerprint,
            names.MEMO_TURN: self._turn.model_dump(mode="json"),
            names.MEMO_CONTEXT: context_digest(request.context),
            names.MEMO_TRACE: tracing.current_traceparent(),
            names.MEMO_AFTER: connection.last_sent.get(sender),
            names.MEMO_CLIENT_STORE: self._store_id,
        }
        agent = connection.project.agents.get(request.agent)
        may_be_shown = connection.project.config.previews and not (agent and agent.hooks)  # No hook has seen it yet.
        summary = code_span(request.message or request.action or request.files[0].name, 180)
        await self._temporal.start_workflow(
            names.WORKFLOW,
            _payload(request),
            id=self._turn.turn_id,
            task_queue=connection.queue,
            id_reuse_policy=reuse,
            id_conflict_policy=WorkflowIDConflictPolicy.FAIL,
            task_timeout=timedelta(seconds=names.TASK_TIMEOUT_SECONDS),
            static_summary=summary if may_be_shown else None,
            memo={name: value for name, value in memo.items() if value},
        )
        connection.last_sent.pop(sender, None)
        connection.last_sent[sender] = self._turn.turn_id
        if len(connection.last_sent) > _REMEMBERED_CONVERSATIONS:
            del connection.last_sent[next(iter(connection.last_sent))]

    # Once Temporal has it

    async def _record(self) -> bool:
        """Returns whether it took the message's place in the store. If a worker was first, that worker has."""
        try:
            async with asyncio.timeout(_STORE_SECONDS):
                described = await executions.describe(self._temporal, self._turn.turn_id)
                if described is None or not await executions.awaits_opening(described):
                    return False
                # After a failover, a connection that could read a moment ago may turn out to be read-only.
                record = partial(self._connection.store.record_message, await self._unopened(described))
                busy_with = await retry_through_outage(record, _RECORD_AGAIN_SECONDS)
        except NotFound:  # Another owner has begun the conversation since the check. The worker refuses the turn too.
            raise
        except Exception as error:  # The turn has been accepted, so its sender must still get a handle.
            self._warn_unrecorded(error)
            return False
        if busy_with:  # Another message has come between the check and the start.
            with suppress(RPCError):  # A worker has refused it already.
                await self._temporal.get_workflow_handle(self._turn.turn_id).terminate(reason=joining.REJECTED_AS_BUSY)
            raise joining.rejection(busy_with.id)
        return True

    async def _unopened(self, described: WorkflowExecutionDescription) -> StoredTurn:
        """Its place is given by Temporal's clock, as that of every other turn is."""
        request = self._request
        started_at = described.start_time.timestamp()
        return StoredTurn(
            view=self._turn.but(started_at=instant(started_at)),
            message="",
            spec=TurnSpec(
                agent=request.agent,
                settings=Settings(),
                unopened=True,
                context=request.context,
                if_busy=request.if_busy,
            ),
            fingerprint=request.fingerprint,
            root_conversation_id=self._turn.conversation_id,
            parent_id=None,
            started_at=started_at,
            namespace=await self._connection.namespaces.of(self._temporal),
        )

    def _warn_unrecorded(self, error: Exception) -> None:
        why = str(error) or "the store does not answer"
        log.info(f"the store will know of {self._turn.turn_id} only once a worker has opened it: {why}")


async def _was_refused(handle: WorkflowHandle[Any, Any], described: WorkflowExecutionDescription) -> bool:
    """Whether the turn was refused before it had done any work."""
    if described.status is WorkflowExecutionStatus.TERMINATED:
        ending = handle.fetch_history_events(event_filter_type=WorkflowHistoryEventFilterType.CLOSE_EVENT)
        reasons = [event.workflow_execution_terminated_event_attributes.reason async for event in ending]
        return reasons == [joining.REJECTED_AS_BUSY]
    turn = await executions.view_of(described)
    is_invalid = turn.stop is not None and turn.stop.code is StopCode.INVALID_INPUT
    return described.status is WorkflowExecutionStatus.FAILED and is_invalid and turn.usage == Usage()


def _payload(request: TurnRequest) -> RawValue:
    raw = as_utf8({"agent": request.agent, **request.model_dump(exclude_defaults=True)})
    if (size := len(raw.payload.data)) > _MAX_PAYLOAD_BYTES:
        inline = ", ".join(file.name for file in request.files if file.data)
        advice = f"set HEADWAY_STORE to the workers', so that {inline} can go there" if inline else "shorten it"
        raise InvalidInput(f"as JSON the message takes {size:,} bytes, more than Temporal carries; {advice}")
    return raw
