"""Takes what people say to a turn that is under way."""

import asyncio

from temporalio import activity
from temporalio.exceptions import ApplicationError

from headway._retrying import for_up_to
from headway._returned import Returned
from headway._temporal import executions, follow_up
from headway._types.errors import Unavailable
from headway._types.files import FileRef
from headway._types.operations import (
    CallResult,
    Incoming,
    Nothing,
    ReasonText,
    ShowCall,
    TakeAnswer,
    Taken,
    UserQuestion,
)
from headway._types.records import Answered, HookVerdict, Message
from headway._types.stored import StoredTurn
from headway.activities.runtime import Runtime
from headway.activities.tools import results
from headway.activities.tools.screening import screened
from headway.activities.turn.peoples_words import checked_reason, checked_text
from headway.policies import wording
from headway.policies.turn import joining

_OPENING_SECONDS = 10


async def take_message(runtime: Runtime, incoming: Incoming) -> Taken:
    turn = (await runtime.session()).turn
    checked = await _checked_message(runtime, turn, incoming)
    if checked is None:
        return Taken()
    verdict, files = checked
    if verdict.stop:
        return Taken(stop=verdict.stop)
    text = wording.passed_down(verdict.text) if incoming.passed_down else verdict.text
    message = Message(text=text, files=files, message_id=incoming.message_id)
    return Taken(is_new=await runtime.ledger.take_message(turn, incoming, message))


async def read_question(runtime: Runtime, request: ShowCall) -> UserQuestion:
    stored = await runtime.ledger.read_call((await runtime.session(request.edition)).turn, request.slot)
    return UserQuestion(id=stored.call.id, text=stored.call.arguments["question"])


async def take_answer(runtime: Runtime, request: TakeAnswer) -> Taken:
    stored = await runtime.ledger.read_call((await runtime.session()).turn, request.slot)
    if stored.result:
        return Taken(is_new=True)
    checked = await _checked_message(runtime, stored.turn, request.answer)
    if checked is None:
        return Taken()
    verdict, files = checked
    returned = Returned(verdict.text, stop=verdict.stop, withheld=not verdict.passed)
    if not verdict.stop:
        returned = await screened(runtime, stored, returned)
    files = () if returned.withheld else files
    result, whole = await results.result_of(
        runtime, stored, returned.text, CallResult(stop=returned.stop), False, files
    )
    answered = Answered(
        question_id=stored.call.id, message_id=request.answer.message_id, text=returned.text, files=files
    )
    return Taken(is_new=await runtime.ledger.take_answer(stored, request.answer, answered, result, whole))


async def screen_reason(runtime: Runtime, reason: ReasonText) -> ReasonText:
    turn = (await runtime.session()).turn
    return ReasonText(text=await checked_reason(runtime, turn, reason.text))


async def start_follow_up(runtime: Runtime, incoming: Incoming) -> Nothing:
    try:
        await follow_up.start(activity.client(), runtime.ledger, str(activity.info().workflow_id), incoming)
    except (Unavailable, asyncio.CancelledError) as error:
        raise ApplicationError(str(error)) from None  # Unlike the other activities, the server retries this one.
    return Nothing()


async def _checked_message(
    runtime: Runtime, turn: StoredTurn, incoming: Incoming
) -> tuple[HookVerdict, tuple[FileRef, ...]] | None:
    """Gives the hooks' verdict on a message, and its files. Gives None if the message may not join this turn."""
    subject = f"message {incoming.message_id}"
    root = turn
    if incoming.turn_id is None:
        return await checked_text(runtime, turn, subject, incoming.text), ()
    while root.parent_id:
        root = await runtime.stored_turn(root.parent_id)
    sent = await _once_opened(runtime, incoming.turn_id)
    if sent is None or not joining.may_join(sent, root):
        return None
    if (sent.view.conversation_id, sent.view.message_id) != (root.view.conversation_id, incoming.message_id):
        return None
    if turn is root or not sent.message:
        # The same hooks passed the message when its own turn opened, or it has no text to check.
        return HookVerdict(text=sent.message), sent.spec.files
    return await checked_text(runtime, turn, subject, sent.message), sent.spec.files


async def _once_opened(runtime: Runtime, turn_id: str) -> StoredTurn | None:
    """Waits for a steering message's own turn to open, since a client may signal before a worker has read it."""
    async for _ in for_up_to(_OPENING_SECONDS):
        turn = await runtime.ledger.turn(turn_id)
        if turn and not turn.spec.unopened:
            return turn
        if not await executions.is_unopened(activity.client(), turn_id):
            return await runtime.ledger.turn(turn_id)
    raise Unavailable(f"it waits for the message of {turn_id}, which no worker has opened")
