"""The one route. A run sends a message or responds to an interrupt, and then streams the answer."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from itertools import takewhile
from typing import Any

from ag_ui import core as ui
from fastapi import HTTPException, Response
from pydantic import BaseModel, StrictBool
from sse_starlette import ServerSentEvent

from headway.serve import _message, _streams
from headway.serve._access import HOLDS_A_STREAM, Caller, ThisCaller, authenticated_router
from headway.serve._ag_ui.events import Events, stop_id_of
from headway.serve._answer import Answer, pieces_of
from headway.serve._chat import Chat
from headway.serve._errors import as_the_callers_mistake
from headway.serve._message import Attachment, Message, Text
from headway.serve._responding import Responder
from headway.types import HistoryTurn

router = authenticated_router("/agents/{agent}/ag-ui", "AG-UI")

_CUT = ui.RunErrorEvent(message="The connection ended before the answer did. Run again to go on.", code="INTERRUPTED")


class _Approval(BaseModel):
    approved: StrictBool
    reason: Text | None = None
    arguments: dict[str, Any] | None = None


class _QuestionAnswer(BaseModel):
    text: Text


class _Guidance(BaseModel):
    guidance: Text | None = None


@router.post("", dependencies=HOLDS_A_STREAM, responses=_streams.DOCUMENTED, response_class=Response)
async def run(caller: ThisCaller, agent: str, given: ui.RunAgentInput) -> Response:
    """Send the last user message, or go on after an interrupt or a call that the page completes."""
    chat = await Chat.named(caller, agent, given.thread_id)
    message = next((each for each in reversed(given.messages) if isinstance(each, ui.UserMessage)), None)
    answer = await _respond(chat, given, message)
    if answer is None:
        if message is None:
            raise HTTPException(422, "The run has no message from the user.")
        answer = await chat.send(await _read(chat, message))
    return _streams.EventStream(_events(caller, answer, Events(given)), if_cut=_CUT.model_dump_json(by_alias=True))


async def _events(caller: Caller, answer: Answer, events: Events) -> AsyncGenerator[ServerSentEvent | str, None]:
    yield events.started(answer).model_dump_json(by_alias=True)
    async with aclosing(pieces_of(caller, answer)) as pieces:
        async for _, piece in pieces:
            for event in events.of(piece):
                yield event.model_dump_json(by_alias=True)


async def _respond(chat: Chat, given: ui.RunAgentInput, message: ui.UserMessage | None) -> Answer | None:
    """Passes on the run's responses. Gives the answer that goes on, or None if the user's message is to be sent."""
    trailing = takewhile(lambda each: isinstance(each, ui.ToolMessage), reversed(given.messages))
    results = [each for each in trailing if isinstance(each, ui.ToolMessage)]
    history = await chat.history() if given.resume or results else None
    answers = list(chat.answers_in(history)) if history else []
    if open_turn := next((turn for _, turn in answers if not turn.status.ended), None):
        responder = Responder(chat.caller, open_turn)
        for entry in given.resume or ():
            await _resolve(responder, open_turn, entry)
        for result in results:
            await responder.give_result(result.tool_call_id, result.error or _text_of(result), bool(result.error))
    wanted = (answer for answer, _ in reversed(answers) if message is None or answer.message_id == message.id)
    return next(wanted, None)


async def _resolve(responder: Responder, turn: HistoryTurn, entry: ui.ResumeEntry) -> None:
    interrupt_id = entry.interrupt_id
    is_cancelled = entry.status == "cancelled"
    payload = {} if entry.payload is None else entry.payload
    if responder.is_pending(interrupt_id):
        with as_the_callers_mistake():
            approval = _Approval(approved=False) if is_cancelled else _Approval.model_validate(payload)
        await responder.decide(interrupt_id, approval.approved, approval.reason, approval.arguments)
    elif interrupt_id not in (turn.question_id, stop_id_of(turn.turn_id, turn.revision)):
        return
    elif is_cancelled:
        await responder.cancel()
    elif interrupt_id == turn.question_id:
        with as_the_callers_mistake():
            text = _QuestionAnswer.model_validate(payload).text
        await responder.give_result(interrupt_id, text)
    else:
        with as_the_callers_mistake():
            guidance = _Guidance.model_validate(payload).guidance
        await responder.resume(guidance)


async def _read(chat: Chat, message: ui.UserMessage) -> Message:
    parts: Sequence[object] = () if isinstance(message.content, str) else message.content
    files = [_attachment(part) for part in parts if not isinstance(part, ui.TextPart)]
    return await _message.read(chat.caller, chat.conversation_id, message.id, _text_of(message), files)


def _text_of(message: ui.UserMessage | ui.ToolMessage) -> str:
    if isinstance(message.content, str):
        return message.content
    return "\n\n".join(part.text for part in message.content if isinstance(part, ui.TextPart))


def _attachment(part: object) -> Attachment:
    match part:
        case ui.ImagePart(source=ui.DataSource() as source) | ui.DocumentPart(source=ui.DataSource() as source):
            return Attachment(data=source.value, media_type=source.mime_type[:255])
        case ui.ImagePart(source=ui.UrlSource() as link) | ui.DocumentPart(source=ui.UrlSource() as link):
            return _message.at_url(link.value, "", "")
    raise HTTPException(422, "A message can hold only text, pictures and PDFs.")
