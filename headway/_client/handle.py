"""What people can tell a turn."""

import uuid
from collections.abc import Mapping
from typing import Any

from temporalio.service import RPCError, RPCStatusCode

from headway._client import updates
from headway._client.follower import TurnFollower
from headway._temporal import executions, follow_up
from headway._temporal.executions import OPEN, plain_errors
from headway._types import operations as ops
from headway._types.errors import Conflict, InvalidInput, UnknownName, parse
from headway._types.requests import AnswerRequest, DecisionRequest, Reason, Resume, Steer, message_id_of
from headway._types.settings import Limits
from headway._types.turn import STOPPED, Status
from headway.policies.redaction import without_keys
from headway.workers import preflight


class TurnHandle(TurnFollower):
    """Follows and signals a turn. A signal that is repeated or out of place does nothing."""

    async def resume(
        self,
        guidance: str | None = None,
        *,
        model: str | None = None,
        limits: Mapping[str, float | None] | None = None,
        refresh: bool = False,
    ) -> None:
        """Let a BLOCKED or ESCALATED turn go on.

        This answers the stop that the handle last showed, or the present one if it has shown none. If the turn has
        stopped again since, it raises Conflict: look at the new stop first. If it is not stopped, this does nothing.

        Args:
            model: Goes first in its chain.
            limits: New totals.
            refresh: Take the agent's instructions, tools and limits as they are defined now.
        """
        fields = {"guidance": guidance, "model": model, "limits": limits, "refresh": refresh}
        resume = parse(Resume, fields, "cannot resume")
        if (resume.limits or {}).get("max_steps", 0) is None:
            raise InvalidInput("cannot resume: max_steps cannot be lifted, since every turn has a bound; give a number")
        parse(Limits, resume.limits or {}, "cannot resume")
        if model and self._connection.brings_worker:
            preflight.check_keys(self._connection.project, [model], required=True)
        with plain_errors():
            turn = await self._view(await self._describe())
        revision = self._stop_revision
        if turn.status in STOPPED and turn.stop:
            if revision is not None and revision < turn.revision:
                raise Conflict(
                    f"{self.turn_id} has stopped again since this handle showed it, now with {turn.stop.code}: "
                    f"{turn.stop.reason}. Look at that stop before you resume it"
                )
            revision = turn.revision if revision is None else revision
        await self._signal("resume", resume.model_dump(exclude_defaults=True), revision)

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
        answer = parse(AnswerRequest, {"text": self._masked(text), "question_id": question_id}, "cannot answer")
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
        fields = {"message": self._masked(message), "message_id": message_id or message_id_of(uuid.uuid4())}
        steer = parse(Steer, fields, "cannot steer")
        was_open, handle = await self._signal("steer", steer.model_dump()), TurnHandle(self._connection, self.turn_id)
        if was_open:
            handle._steered = self.turn_id, str(steer.message_id)
        else:
            connection = self._connection
            store = connection.store if connection.has_store else None
            incoming = ops.Incoming(message_id=str(steer.message_id), text=steer.message)
            handle.turn_id = await follow_up.start(connection.temporal, store, self.turn_id, incoming)
        return handle

    def _masked(self, text: str) -> str:
        return without_keys(text, self._connection.project.config.secrets()) if isinstance(text, str) else text

    async def escalate(self, reason: str | None = None) -> None:
        """Hand the turn to its manager, and then to a person."""
        self._stop_revision = None  # Whoever escalates a stop may go on to resume it.
        await self._signal("escalate", self._reason(reason, "cannot escalate"))

    async def cancel(self, reason: str | None = None) -> None:
        """Stop the turn for good."""
        if not await self._signal("cancel", self._reason(reason, "cannot cancel")):
            await self._cancel_in_the_store()

    async def _cancel_as_shown(self, reason: str | None) -> None:
        """Does nothing if the turn has changed since this handle showed its stop."""
        await self._signal("cancel", self._reason(reason, "cannot cancel"), self._stop_revision)

    async def _cancel_in_the_store(self) -> None:
        """For an open turn whose own server is gone, which would otherwise hold up its conversation for ever."""
        connection = self._connection
        if connection.has_store and await self._describe() is None:
            turn = await connection.store.turn(self.turn_id)
            if turn and not turn.view.status.ended:
                await connection.store.close_abandoned(turn.id, executions.as_ended(turn.view, Status.CANCELLED, None))

    def _reason(self, reason: str | None, what: str) -> dict[str, Any]:
        return parse(Reason, {"reason": reason and self._masked(reason)}, what).model_dump()

    async def _decide(self, name: str, fields: dict[str, Any]) -> bool:
        decision = parse(DecisionRequest, fields, f"cannot {name}")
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

    async def _signal(self, name: str, payload: dict[str, Any], revision: int | None = None) -> bool:
        """Returns whether the turn was still open. With a `revision`, a turn that is at another ignores the signal."""
        payloads = [payload] if revision is None else [payload, {"revision": revision}]
        with plain_errors():
            described = await self._describe()
            await self._view(described)
            if described and described.status in OPEN:
                await self._connection.serve(described.task_queue)
                try:
                    await self._workflow.signal(name, args=payloads)
                    return True
                except RPCError as error:
                    if error.status is not RPCStatusCode.NOT_FOUND:  # It has just ended.
                        raise
        return False
