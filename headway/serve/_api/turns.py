"""Starts, lists and signals turns."""

from typing import Annotated, Any

from fastapi import HTTPException, Query
from pydantic import Field, StrictBool, StrictInt

import headway
from headway.serve import _hiding, _message
from headway.serve._access import Caller, ThisCaller, authenticated_router
from headway.serve._api.shapes import Body, Limit, Offset, TurnId
from headway.serve._chat import Chat, IfBusy
from headway.serve._errors import as_the_callers_mistake
from headway.serve._message import Attachment, Text
from headway.types import Account, Id, InboxTurn

router = authenticated_router("/api", "turns")


class NewTurn(Body):
    agent: Id = "default"
    message: Text = ""
    conversation_id: Id | None = None
    message_id: Id | None = Field(default=None, description="Makes the request safe to send again.")
    files: list[Attachment] = Field(default_factory=list)
    if_busy: IfBusy = "queue"


class Reason(Body):
    reason: Text | None = None


class Denial(Reason):
    call_id: Id | None = Field(default=None, description="The `id` of one of the turn's `pending` calls.")


class Approval(Denial):
    arguments: dict[str, Any] | None = Field(default=None, description="In place of all the model's.")


class QuestionAnswer(Body):
    text: Text
    question_id: Id | None = None


class Steer(Body):
    message: Text
    message_id: Id | None = None


class Resume(Body):
    guidance: Text | None = None
    revision: StrictInt | None = Field(default=None, description="The turn's `revision` at the stop that you saw.")
    model: Id | None = Field(default=None, description="Only for an operator, as are `limits` and `refresh`.")
    limits: dict[str, float | None] | None = None
    refresh: StrictBool = False


class Signalled(headway.Turn):
    """The turn just after a signal."""

    took_effect: bool = Field(description="False if the signal came too late, as when someone else was first.")


@router.post("/turns")
async def start_turn(caller: ThisCaller, new: NewTurn) -> headway.Turn:
    """Send a message, and get its turn at once."""
    caller.require_agent(new.agent)
    message = await _message.read(caller, new.conversation_id, new.message_id, new.message, new.files)
    chat = await Chat.for_message(caller, new.agent, new.conversation_id, message.id)
    answer = await chat.send(message, new.if_busy)
    return _hiding.turn_for(caller.user, await caller.client.turn(answer.turn_id).status())


@router.get("/turns")
async def list_turns(
    caller: ThisCaller,
    status: headway.Status | None = None,
    agent: Annotated[Id | None, Query()] = None,
    conversation_id: Annotated[Id | None, Query()] = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> list[headway.Turn]:
    """Your own turns or, for an operator, everyone's."""
    turns = await caller.client.turns(
        status=status, agent=agent, conversation=conversation_id, owner=caller.owner, limit=limit, offset=offset
    )
    return [_hiding.turn_for(caller.user, turn) for turn in turns]


@router.get("/inbox")
async def inbox(caller: ThisCaller, limit: Limit = 50, offset: Offset = 0) -> list[InboxTurn]:
    """The turns that need a person. The one that has waited longest comes first."""
    turns = await caller.client.inbox(owner=caller.owner, limit=limit, offset=offset)
    return [_hiding.turn_for(caller.user, turn) for turn in turns]


@router.get("/turns/{turn_id:path}/account", response_model_exclude={"requests": {"__all__": {"kind", "asked"}}})
async def account(caller: ThisCaller, turn_id: TurnId) -> Account:
    """All that a turn did, as `headway show --json` prints it. Only for an operator."""
    await caller.turn(turn_id)
    caller.require_operator()
    return await caller.client.show(turn_id)


@router.get("/turns/{turn_id:path}")
async def get_turn(caller: ThisCaller, turn_id: TurnId) -> headway.Turn:
    _, turn = await caller.turn(turn_id)
    return _hiding.turn_for(caller.user, turn)


@router.post("/turns/{turn_id:path}/approve")
async def approve(caller: ThisCaller, turn_id: TurnId, given: Approval | None = None) -> Signalled:
    """Let a pending call run."""
    handle, _ = await caller.turn(turn_id)
    caller.require_approver()
    given = given or Approval()
    with as_the_callers_mistake():
        took_effect = await handle.approve(
            given.call_id, arguments=given.arguments, by=caller.user.id, reason=given.reason
        )
    return await _after(caller, handle, took_effect)


@router.post("/turns/{turn_id:path}/deny")
async def deny(caller: ThisCaller, turn_id: TurnId, given: Denial | None = None) -> Signalled:
    """Refuse a pending call. The model is told the reason."""
    handle, _ = await caller.turn(turn_id)
    given = given or Denial()
    reason = given.reason and await caller.checked(given.reason)
    with as_the_callers_mistake():
        took_effect = await handle.deny(given.call_id, reason, by=caller.user.id)
    return await _after(caller, handle, took_effect)


@router.post("/turns/{turn_id:path}/answer")
async def answer(caller: ThisCaller, turn_id: TurnId, given: QuestionAnswer) -> Signalled:
    """Answer the turn's question."""
    handle, _ = await caller.turn(turn_id)
    with as_the_callers_mistake():
        took_effect = await handle.answer(await caller.checked(given.text), given.question_id)
    return await _after(caller, handle, took_effect)


@router.post("/turns/{turn_id:path}/steer")
async def steer(caller: ThisCaller, turn_id: TurnId, given: Steer) -> Signalled:
    """Add a message to the turn. If the turn has ended, this starts a new one, and gives that."""
    handle, turn = await caller.turn(turn_id)
    message = await _message.read(caller, None, given.message_id, given.message, [])
    if turn.status.ended and turn.owner == caller.user.id:  # A new turn has the user's context and budget of today.
        chat = await Chat.of_conversation(caller, turn.agent, turn.conversation_id)
        return await _after(caller, caller.client.turn((await chat.send(message)).turn_id), True)
    return await _after(caller, await handle.steer(message.text, message_id=message.id), True)


@router.post("/turns/{turn_id:path}/resume")
async def resume(caller: ThisCaller, turn_id: TurnId, given: Resume | None = None) -> Signalled:
    """Let a BLOCKED or ESCALATED turn go on. A `revision` that is not the present stop's gives 409."""
    handle, turn = await caller.turn(turn_id)
    given = given or Resume()
    if (given.model or given.limits or given.refresh) and not caller.user.operator:
        raise HTTPException(403, "Only an operator may change a turn's model, limits or definition.")
    guidance = given.guidance and await caller.checked(given.guidance)
    with as_the_callers_mistake():
        await handle.resume(
            guidance, model=given.model, limits=given.limits, refresh=given.refresh, revision=given.revision
        )
    was_stopped = turn.status in (headway.Status.BLOCKED, headway.Status.ESCALATED)
    return await _after(caller, handle, was_stopped and given.revision in (None, turn.revision))


@router.post("/turns/{turn_id:path}/escalate")
async def escalate(caller: ThisCaller, turn_id: TurnId, given: Reason | None = None) -> Signalled:
    """Hand the turn to its manager, and then to a person."""
    handle, turn = await caller.turn(turn_id)
    await handle.escalate(await _reason_in(caller, given))
    return await _after(caller, handle, not turn.status.ended)


@router.post("/turns/{turn_id:path}/cancel")
async def cancel(caller: ThisCaller, turn_id: TurnId, given: Reason | None = None) -> Signalled:
    """Stop the turn for good."""
    handle, turn = await caller.turn(turn_id)
    await handle.cancel(await _reason_in(caller, given))
    return await _after(caller, handle, not turn.status.ended)


async def _reason_in(caller: Caller, given: Reason | None) -> str | None:
    return await caller.checked(given.reason) if given and given.reason else None


async def _after(caller: Caller, handle: headway.TurnHandle, took_effect: bool) -> Signalled:
    return Signalled(**dict(_hiding.turn_for(caller.user, await handle.status())), took_effect=took_effect)
