"""What people can tell a turn."""

import json
import uuid
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Any

from temporalio.service import RPCError, RPCStatusCode

from headway._client import completing, updates
from headway._client.follower import TurnFollower
from headway._telemetry.logs import log
from headway._temporal import executions, follow_up
from headway._temporal.abandoned import close_if_abandoned
from headway._temporal.executions import OPEN, plain_errors
from headway._types import operations as ops
from headway._types.errors import Conflict, InvalidInput, OnAnotherServer, StoreUnreachable, UnknownName, parse
from headway._types.requests import (
    MAX_DEPTH,
    AnswerRequest,
    DecisionRequest,
    Reason,
    Resume,
    Steer,
    is_deeper_than,
    message_id_of,
)
from headway._types.settings import Limits
from headway._types.text import preview
from headway._types.turn import STOPPED, Status
from headway.policies.redaction import without_keys
from headway.policies.turn import joining
from headway.workers import preflight

_MAX_SIGNAL_BYTES = 1_500_000  # Temporal refuses a payload over 2 MiB.


class TurnHandle(TurnFollower):
    """Follows and signals one turn. Get one from `Client.start` or `Client.turn`.

    A signal that is repeated or out of place does nothing. Every method raises `NotFound` if there is no such turn, and
    `Unavailable` if Temporal cannot be reached.

    Attributes:
        turn_id: The turn's id, which is its workflow's id. It changes if another turn takes this one's message.
    """

    async def resume(
        self,
        guidance: str | None = None,
        *,
        model: str | None = None,
        limits: Mapping[str, float | None] | None = None,
        refresh: bool = False,
        revision: int | None = None,
    ) -> None:
        """Let a BLOCKED or ESCALATED turn go on. If the turn is not stopped, this does nothing.

        This answers the stop that the handle last showed, or the present one if it has shown none.

        Args:
            guidance: A note for the model, which it reads before its next step.
            model: A model to put first in the turn's chain, as "provider/model".
            limits: New totals, such as `{"max_steps": 100}`. None lifts a limit, apart from `max_steps`.
            refresh: Take the agent's instructions, tools and limits as they are defined now.
            revision: The turn's `revision` at the stop that a person saw, if they did not see it through this handle.

        Raises:
            Conflict: The turn has stopped again since. Look at the new stop first.
        """
        fields = {"guidance": guidance, "model": model, "limits": limits, "refresh": refresh, "revision": revision}
        resume = parse(Resume, fields, "cannot resume")
        if (resume.limits or {}).get("max_steps", 0) is None:
            raise InvalidInput("cannot resume: max_steps cannot be lifted, since every turn has a bound; give a number")
        parse(Limits, resume.limits or {}, "cannot resume")
        if model and self._connection.brings_worker:
            preflight.check_keys(self._connection.project, [model], required=True)
        shown_revision = self._stop_revision if revision is None else revision
        if shown_revision is not None:
            await self._check_for_a_newer_stop(shown_revision)
        await self._signal("resume", resume.model_dump(exclude_defaults=True), shown_revision)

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
            call_id: The `id` of one of the turn's `pending` calls. By default, the call that this handle last showed.
            arguments: Arguments to use in place of all the model's.
            by: Who approved. It is recorded, and the tool gets it as `Call.approved_by`.
            reason: Why. It is recorded, and the model reads it if the arguments were changed.

        Raises:
            InvalidInput: The arguments do not fit the tool, or several calls are pending and none is named.
        """
        return await self._decide("approve", {"call_id": call_id, "arguments": arguments, "by": by, "reason": reason})

    async def deny(self, call_id: str | None = None, reason: str | None = None, *, by: str | None = None) -> bool:
        """Refuse a pending call. Returns whether this took effect, which it does not if someone else was first.

        Args:
            call_id: The `id` of one of the turn's `pending` calls. By default, the call that this handle last showed.
            reason: Why. The model reads it, and the turn goes on.
            by: Who refused. It is recorded.
        """
        return await self._decide("deny", {"call_id": call_id, "by": by, "reason": reason})

    async def answer(self, text: str, question_id: str | None = None) -> bool:
        """Answer the turn's question. Returns whether this took effect, which it does not if someone else was first.

        Args:
            question_id: The turn's `question_id`. By default, that of the question which this handle last showed.
        """
        answer = parse(AnswerRequest, {"text": self._masked(text), "question_id": question_id}, "cannot answer")
        with plain_errors():
            described = await self._describe()
            open_question = (await self._view(described)).question_id
        if described is None:
            await self._check_it_is_not_elsewhere()
        meant = question_id or self._question_id or open_question
        if not (meant and described and described.status in OPEN):
            return False
        await self._connection.serve(described.task_queue)
        payload = answer.but(question_id=meant).model_dump()
        took_effect = await updates.answer_of(self._workflow, "answer", payload)
        if took_effect is not None:
            return took_effect
        return meant == open_question and await self._signal("answer", payload)  # It is left for the next worker.

    async def steer(self, message: str, *, message_id: str | None = None) -> "TurnHandle":
        """Add a message of the user's, which the model sees before another call runs and before the turn ends.

        Args:
            message_id: Any unique text, which makes it safe to send the message again.

        Returns:
            A handle on the turn that answers the message: this one or, if this one ends first, a new one.
        """
        connection = self._connection
        fields = {"message": self._masked(message), "message_id": message_id or message_id_of(uuid.uuid4())}
        steer = parse(Steer, fields, "cannot steer")
        was_open = await self._signal("steer", steer.model_dump())
        handle = TurnHandle(connection, self.turn_id)
        if was_open:
            handle._steered = self.turn_id, str(steer.message_id)
        else:
            store = connection.store if connection.has_store else None
            incoming = ops.Incoming(message_id=str(steer.message_id), text=steer.message)
            handle.turn_id = await follow_up.start(connection.temporal, store, self.turn_id, incoming)
        return handle

    async def escalate(self, reason: str | None = None) -> None:
        """Hand the turn to its agent's manager and then to a person, with `reason`. A running tool finishes first."""
        self._stop_revision = None  # Whoever escalates a stop may go on to resume it.
        await self._signal("escalate", self._reason(reason, "cannot escalate"))

    async def cancel(self, reason: str | None = None) -> None:
        """Stop the turn for good, and withdraw its sleeps and deferred calls, even if it has answered already."""
        try:
            was_open = await self._signal("cancel", self._reason(reason, "cannot cancel"))
        except OnAnotherServer:
            await self._cancel_in_the_store()
            return
        connection = self._connection
        if connection.may_use_store:
            # An open turn withdraws them itself, a moment later, so it need not wait for a store that is down.
            with suppress(StoreUnreachable) if was_open else nullcontext():
                await connection.store.withdraw_job(self.turn_id)
                if not was_open:  # The store does not hear of a termination, and may still show the turn as open.
                    await close_if_abandoned(connection.temporal, connection.store, connection.namespaces, self.turn_id)

    async def complete(self, call_id: str, result: object = None, *, failed: bool = False) -> bool:
        """Give the result of a call in this conversation whose tool returned `Deferred(client=True)`.

        This is `Client.complete` for the user's own page, which has the call's id from the `deferred` event, and no
        token. Returns whether it took effect, and raises NotFound for any other call.
        """
        await self._connection.serve(self._connection.queue)
        return await completing.as_the_client(self._connection, self.turn_id, call_id, result, failed)

    async def _cancel_as_shown(self, reason: str | None) -> None:
        """Does nothing if the turn has changed since this handle showed its stop."""
        await self._signal("cancel", self._reason(reason, "cannot cancel"), self._stop_revision)

    async def _cancel_in_the_store(self) -> None:
        """For an open turn whose own server is gone, which would otherwise hold up its conversation for ever."""
        store = self._connection.store
        if turn := await store.turn(self.turn_id):
            await store.close_abandoned(
                turn.id, executions.as_ended(turn.view, Status.CANCELLED, None), by_a_person=True
            )
            log.warning(f"{turn.id} is another server's, so it is cancelled in the store alone, and can do no more")

    async def _check_it_is_not_elsewhere(self) -> None:
        """For a turn that this server does not know."""
        connection = self._connection
        turn = await connection.store.turn(self.turn_id)
        if turn and not turn.view.status.ended and await connection.namespaces.is_elsewhere(connection.temporal, turn):
            raise joining.on_another_server(turn, await connection.namespaces.of(connection.temporal))

    async def _check_for_a_newer_stop(self, shown_revision: int) -> None:
        """The turn makes the same check, but cannot answer a signal."""
        with plain_errors():
            turn = await self._view(await self._describe())
        if turn.status in STOPPED and turn.stop and turn.revision > shown_revision:
            raise Conflict(
                f"{self.turn_id} has stopped again since this handle showed it, now with {turn.stop.code}: "
                f"{turn.stop.reason}. To resume that stop, call status() or wait() on this handle first"
            )

    def _masked(self, text: Any) -> Any:
        """Anything but a text is left for validation to refuse."""
        return without_keys(text, self._connection.project.config.secrets()) if isinstance(text, str) else text

    def _reason(self, reason: str | None, what: str) -> dict[str, Any]:
        return parse(Reason, {"reason": self._masked(reason)}, what).model_dump()

    async def _decide(self, name: str, fields: dict[str, Any]) -> bool:
        decision = parse(DecisionRequest, fields | {"reason": self._masked(fields["reason"])}, f"cannot {name}")
        payload = _sendable(name, decision)
        with plain_errors():
            described = await self._describe()
            pending = [call.id for call in (await self._view(described)).pending]
        shown_and_pending = [call_id for call_id in self._shown_calls or pending if call_id in pending]
        candidates = [decision.call_id] if decision.call_id else shown_and_pending
        if len(candidates) > 1:
            raise InvalidInput(f"name one of the calls that await approval in {self.turn_id}: {', '.join(candidates)}")
        if described is None:
            await self._check_it_is_not_elsewhere()
        if not (candidates and described and described.status in OPEN):
            return False
        meant = candidates[0]
        payload["call_id"] = meant
        await self._connection.serve(described.task_queue)
        took_effect = await updates.answer_of(self._workflow, name, payload)
        if took_effect is not None:
            return took_effect
        if meant in pending:  # No worker has answered, so the decision is left for the next one.
            await self._signal(name, payload)
        elif pending and meant not in self._shown_calls:
            raise UnknownName(f"name one of the calls that await approval in {self.turn_id}: {', '.join(pending)}")
        return meant in pending

    async def _signal(self, name: str, payload: dict[str, Any], revision: int | None = None) -> bool:
        """Returns whether the turn was still open. With a `revision`, a turn that is at another ignores the signal."""
        _check_size(name, payload)
        payloads = [payload] if revision is None else [payload, {"revision": revision}]
        with plain_errors():
            described = await self._describe()
            await self._view(described)
            if described is None:
                await self._check_it_is_not_elsewhere()
            if described and described.status in OPEN:
                await self._connection.serve(described.task_queue)
                try:
                    await self._workflow.signal(name, args=payloads)
                    return True
                except RPCError as error:
                    if error.status is not RPCStatusCode.NOT_FOUND:  # The turn has just ended.
                        raise
        return False


def _sendable(name: str, decision: DecisionRequest) -> dict[str, Any]:
    if is_deeper_than(decision.arguments, MAX_DEPTH):
        raise InvalidInput(f"cannot {name}: the arguments are nested over {MAX_DEPTH} deep")
    try:
        payload = decision.model_dump(mode="json", exclude_none=True)
    except ValueError as error:
        raise InvalidInput(f"cannot {name}: it is not JSON: {preview(str(error), 200)}") from None
    _check_size(name, payload)
    return payload


def _check_size(name: str, payload: dict[str, Any]) -> None:
    if (size := len(json.dumps(payload))) > _MAX_SIGNAL_BYTES:
        raise InvalidInput(f"cannot {name}: that takes {size:,} bytes, over the limit of {_MAX_SIGNAL_BYTES:,}")
