"""The routes that `useChat` calls."""

import json
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import Header, HTTPException, Path, Query, Response
from pydantic import BaseModel, ConfigDict, Field, StrictBool
from pydantic.alias_generators import to_camel
from sse_starlette import ServerSentEvent

from headway.serve import _message, _streams
from headway.serve._access import HOLDS_A_STREAM, Caller, ThisCaller, authenticated_router
from headway.serve._ai_sdk.chunks import Chunk, Chunks
from headway.serve._ai_sdk.messages import messages_of, metadata_of
from headway.serve._answer import Answer, Broken, Called, Ending, Piece, Returned, pieces_of
from headway.serve._api.shapes import Limit
from headway.serve._chat import Chat
from headway.serve._responding import Responder
from headway.types import Id

router = authenticated_router("/agents/{agent}/ai-sdk", "Vercel AI SDK")

ChatId = Annotated[Id, Path()]
Version = Annotated[int, Header(alias="x-ai-sdk-version", description="Send 6 from version 6 of the `ai` package.")]

_CUT = json.dumps({"type": "error", "errorText": "The connection ended before the answer did. The agent goes on."})


class _FromThePage(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class UIApproval(_FromThePage):
    id: str
    approved: StrictBool | None = None
    reason: str | None = None


class UIPart(_FromThePage):
    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    tool_call_id: str = ""
    state: str = ""
    output: Any = None
    error_text: str | None = None
    approval: UIApproval | None = None


class UIMessage(_FromThePage):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[UIPart]
    metadata: Any = None


class ChatRequest(_FromThePage):
    id: Id
    messages: list[UIMessage] = Field(
        min_length=1, description="Only the last, or the one that `messageId` names, is read."
    )
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None


@router.post("", dependencies=HOLDS_A_STREAM, responses=_streams.DOCUMENTED, response_class=Response)
async def submit(caller: ThisCaller, agent: str, request: ChatRequest, version: Version = 7) -> Response:
    """Send, edit or regenerate a message, or respond to an approval, a question or a call. Streams the answer."""
    chat = await Chat.named(caller, agent, request.id)
    last = request.messages[-1]
    subject = next((message for message in request.messages if message.id == request.message_id), last)
    if request.trigger == "submit-message" and subject.role == "assistant":
        answer, cursor = await _respond(chat, subject)
        return _streamed(caller, answer, version, cursor)
    if last.role != "user":
        raise HTTPException(422, "The last message must be the user's.")
    return _streamed(caller, await _send(chat, request, last), version)


@router.get(
    "/{chat_id:path}/stream",
    dependencies=HOLDS_A_STREAM,
    responses=_streams.DOCUMENTED | {204: {}},
    response_class=Response,
)
async def resume_stream(caller: ThisCaller, agent: str, chat_id: ChatId, version: Version = 7) -> Response:
    """The open turn's answer, from its beginning. It is a 204 if no turn is open."""
    chat = await Chat.named(caller, agent, chat_id)
    history = await chat.history()
    open_answers = [answer for answer, turn in chat.answers_in(history) if not turn.status.ended] if history else []
    return _streamed(caller, open_answers[-1], version) if open_answers else Response(status_code=204)


@router.get("/{chat_id:path}/messages")
async def messages(
    caller: ThisCaller,
    agent: str,
    chat_id: ChatId,
    limit: Limit = 50,
    before: Annotated[str | None, Query(max_length=1000, description="The `turnId` in an answer's metadata.")] = None,
) -> list[dict[str, Any]]:
    """The messages of the chat's latest turns, for `useChat` to begin with. A new chat has none."""
    chat = await Chat.named(caller, agent, chat_id)
    history = await chat.history(limit, before)
    file_url = partial(_message.url_of, caller, chat.conversation_id)
    return messages_of(history, file_url, caller.may_approve) if history else []


@router.post("/{chat_id:path}/cancel", status_code=204)
async def cancel(caller: ThisCaller, agent: str, chat_id: ChatId) -> None:
    """Stop the agent. `useChat`'s own `stop` only hangs up, which looks like a reload."""
    await (await Chat.named(caller, agent, chat_id)).stop()


async def _send(chat: Chat, request: ChatRequest, given: UIMessage) -> Answer:
    if request.trigger == "regenerate-message":
        seen_answer_id = None if request.message_id == given.id else request.message_id
        if answer := await chat.regenerate(given.id, seen_answer_id):
            return answer
    text = "\n\n".join(part.text for part in given.parts if part.type == "text")
    files = [_message.at_url(p.url, p.media_type, p.filename or "") for p in given.parts if p.type == "file"]
    message = await _message.read(chat.caller, chat.conversation_id, given.id, text, files)
    is_new = request.trigger == "submit-message" and request.message_id != given.id
    return await (chat.send(message) if is_new else chat.edit(message))


async def _respond(chat: Chat, given: UIMessage) -> tuple[Answer, int]:
    """Passes on the responses in an answer's tool parts. Gives that answer, and how much of it the page has."""
    history = await chat.history()
    answers = list(chat.answers_in(history)) if history else []
    cursor = given.metadata.get("cursor") if isinstance(given.metadata, dict) else None
    # A rewind gives the earlier answers new ids, but they have ended, and so have nothing to respond to.
    found = next(((answer, turn) for answer, turn in answers if answer.id == given.id), None)
    if history is None or found is None:
        raise HTTPException(404, "This chat has no such answer. Load its messages again.")
    answer, turn = found
    responder = Responder(chat.caller, turn)
    for part in given.parts:
        if part.state == "approval-responded" and part.approval and part.approval.approved is not None:
            await responder.decide(part.approval.id, part.approval.approved, part.approval.reason)
        elif part.state == "output-available":
            await responder.give_result(part.tool_call_id, part.output)
        elif part.state == "output-error":
            await responder.give_result(part.tool_call_id, part.error_text or "It failed.", failed=True)
    return answer, cursor if isinstance(cursor, int) else history.last_event


def _streamed(caller: Caller, answer: Answer, version: int, cursor: int | None = None) -> Response:
    """With a `cursor`, the page has the answer up to that event, and adds the stream to it."""
    chunks = Chunks(partial(_message.url_of, caller, answer.conversation_id), can_reset_step=version >= 7)
    stream = _Stream(caller, answer, chunks, cursor)
    return _streams.EventStream(stream.events(), if_cut=_CUT, headers={"x-vercel-ai-ui-message-stream": "v1"})


@dataclass
class _Stream:
    caller: Caller
    answer: Answer
    chunks: Chunks
    cursor: int | None
    _is_past_the_cursor: bool = False
    _has_news: bool = False  # A call's result has been sent.
    _sent_calls: set[str] = field(default_factory=set)

    async def events(self) -> AsyncGenerator[ServerSentEvent | str, None]:
        yield json.dumps({"type": "start", "messageId": self.answer.id})
        async with aclosing(pieces_of(self.caller, self.answer)) as pieces:
            async for number, piece in pieces:
                for chunk in self._chunks_for(number, piece):
                    yield json.dumps(chunk)
        yield "[DONE]"

    def _chunks_for(self, number: int, piece: Piece) -> Iterator[Chunk]:
        is_last = isinstance(piece, Ending | Broken)
        if self.cursor is not None and number <= self.cursor and not is_last:
            for _ in self.chunks.of(piece):  # The page has these already.
                pass
            return
        if not self._is_past_the_cursor:
            self._is_past_the_cursor = True
            yield from self.chunks.reopened()
        match piece:
            case Called():
                self._sent_calls.add(piece.call_id)
            case Returned():
                self._has_news = True
                if piece.call.call_id not in self._sent_calls:
                    yield from self.chunks.restated(piece.call)
            case Ending():
                yield from self._ending(number, piece)
        yield from self.chunks.of(piece)

    def _ending(self, number: int, ending: Ending) -> Iterator[Chunk]:
        asks_again = ending.approvals or ending.question or ending.for_the_page
        # While the last step holds a response, the page sends it again by itself, and would do so for ever.
        if self.cursor is not None and not (self._has_news or asks_again):
            yield from self.chunks.empty_step()
        metadata = metadata_of(self.answer.conversation_id, ending.turn_id, number, self.caller.may_approve)
        yield from self.chunks.ending(ending, metadata)
