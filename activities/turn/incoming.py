"""Takes what people say to a turn that is under way."""

import asyncio

from temporalio import activity
from temporalio.exceptions import ApplicationError

from headway._retrying import for_up_to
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
from headway.activities.tools.invoke import Returned
from headway.activities.tools.screening import screened
from headway.activities.turn.peoples_words import checked_reason, checked_text
from headway.policies import wording
from headway.policies.turn import joining

_OPENING_SECONDS = 10


async def take_message(runtime: Runtime, incoming: Incoming) -> Taken:
    turn = (await runtime.session()).turn
    if (words := await _words(runtime, turn, incoming)) is None:
        return Taken()
    verdict, files = words
    if verdict.stop:
        return Taken(stop=verdict.stop)
    text = wording.passed_down(verdict.text) if incoming.passed_down else verdict.text
    message = Message(text=text, files=files, message_id=incoming.message_id)
    return Taken(is_new=await runtime.ledger.take_message(turn, incoming, message))


async def read_question(runtime: Runtime, given: ShowCall) -> UserQuestion:
    stored = await runtime.ledger.read_call((await runtime.session(given.edition)).turn, given.slot)
    return UserQuestion(id=stored.call.id, text=stored.call.arguments["question"])


async def take_answer(runtime: Runtime, given: TakeAnswer) -> Taken:
    stored = await runtime.ledger.read_call((await runtime.session()).turn, given.slot)
    if stored.result:
        return Taken(is_new=True)
    if (words := await _words(runtime, stored.turn, given.answer)) is None:
        return Taken()
    verdict, files = words
    returned = Returned(verdict.text, stop=verdict.stop, withheld=not verdict.passed)
    returned = returned if verdict.stop else await screened(runtime, stored, returned)
    files = () if returned.withheld else files
    result, whole = await results.result_of(
        runtime, stored, returned.text, CallResult(stop=returned.stop), False, files
    )
    said = Answered(question_id=stored.call.id, message_id=given.answer.message_id, text=returned.text, files=files)
    return Taken(is_new=await runtime.ledger.take_answer(stored, given.answer, said, result, whole))


async def screen_reason(runtime: Runtime, reason: ReasonText) -> ReasonText:
    turn = (await runtime.session()).turn
    return ReasonText(text=await checked_reason(runtime, turn, reason.text))


async def start_follow_up(runtime: Runtime, incoming: Incoming) -> Nothing:
    try:
        await follow_up.start(activity.client(), runtime.ledger, str(activity.info().workflow_id), incoming)
    except (Unavailable, asyncio.CancelledError) as error:
        raise ApplicationError(str(error)) from None  # Unlike the other activities, the server retries this one.
    return Nothing()


async def _words(
    runtime: Runtime, turn: StoredTurn, incoming: Incoming
) -> tuple[HookVerdict, tuple[FileRef, ...]] | None:
    subject, top = f"message {incoming.message_id}", turn
    if incoming.turn_id is None:
        return await checked_text(runtime, turn, subject, incoming.text), ()
    while top.parent_id:
        top = await runtime.stored_turn(top.parent_id)
    if (sent := await _once_opened(runtime, incoming.turn_id)) is None or not joining.may_join(sent, top):
        return None
    if (sent.view.conversation_id, sent.view.message_id) != (top.view.conversation_id, incoming.message_id):
        return None
    passed_already = turn is top or not sent.message  # By the same hooks, when it opened.
    verdict = (
        HookVerdict(text=sent.message) if passed_already else await checked_text(runtime, turn, subject, sent.message)
    )
    return verdict, sent.spec.files


async def _once_opened(runtime: Runtime, turn_id: str) -> StoredTurn | None:
    """A client tells a turn at once of a message that steers it, even before a worker has read that message."""
    async for _ in for_up_to(_OPENING_SECONDS):
        turn = await runtime.ledger.turn(turn_id)
        if turn and not turn.spec.unopened:
            return turn
        if not await executions.is_unopened(activity.client(), turn_id):
            return await runtime.ledger.turn(turn_id)
    raise Unavailable(f"it waits for the message of {turn_id}, which no worker has opened")
