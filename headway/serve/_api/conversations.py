"""Lists, reads, follows and rewinds conversations."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import Header, Path, Query, Response
from pydantic import Field
from sse_starlette import ServerSentEvent

import headway
from headway.serve import _hiding, _message, _streams
from headway.serve._access import HOLDS_A_STREAM, Caller, ThisCaller, authenticated_router
from headway.serve._answer import Answer, answer_id_of
from headway.serve._api.shapes import Body, ConversationId, Limit, Offset
from headway.serve._chat import Chat
from headway.serve._message import Attachment, Text
from headway.types import Conversation, History, Id, UserMessage

router = authenticated_router("/api/conversations", "conversations")

_MAX_EVENT_NUMBER = 2**53
_RECONNECT_MILLISECONDS = 1000
_PING_SECONDS = 50  # Most of these streams are idle, and one that a proxy drops is resumed with nothing lost.


class Rewind(Body):
    message_id: Id = Field(description="The user's message to edit, or whose answer to regenerate.")
    message: Text | None = Field(default=None, description="The new text. Leave it out to regenerate.")
    files: list[Attachment] = Field(default_factory=list, description="The new text's files.")


@router.get("")
async def list_conversations(
    caller: ThisCaller, owner: Annotated[Id | None, Query()] = None, limit: Limit = 50, offset: Offset = 0
) -> list[Conversation]:
    """Your own conversations, the most recently used first. An operator gets everyone's, or one `owner`'s."""
    found = await caller.client.conversations(owner=caller.owner or owner, limit=limit, offset=offset)
    return [_hiding.conversation_for(caller.user, each) for each in found]


@router.get("/{conversation_id:path}/messages")
async def messages(
    caller: ThisCaller,
    conversation_id: ConversationId,
    limit: Limit = 50,
    before: Annotated[str | None, Query(max_length=1000, description="A turn's id, for the page before it.")] = None,
) -> History:
    """The latest turns of the conversation's latest version, with what was said in each."""
    latest = await caller.client.latest(conversation_id, owner=caller.owner)
    history = await caller.client.history(latest, owner=caller.owner, limit=limit, before=before)
    return _hiding.history_for(caller.user, history)


@router.get(
    "/{conversation_id:path}/events",
    dependencies=HOLDS_A_STREAM,
    responses=_streams.DOCUMENTED,
    response_class=Response,
)
async def events(
    caller: ThisCaller,
    conversation_id: ConversationId,
    after: Annotated[int, Query(ge=0, le=_MAX_EVENT_NUMBER, description="A history's `last_event`.")] = 0,
    last_event_id: Annotated[int | None, Header(ge=0, le=_MAX_EVENT_NUMBER)] = None,
) -> Response:
    """The events of all the conversation's turns, now and later. `Last-Event-ID` takes the place of `after`."""
    await caller.client.history(conversation_id, owner=caller.owner, limit=1)  # A 404 must come before the stream.
    followed = _events(caller, conversation_id, after if last_event_id is None else last_event_id)
    return _streams.EventStream(followed, ping_seconds=_PING_SECONDS)


async def _events(caller: Caller, conversation_id: str, after: int) -> AsyncGenerator[ServerSentEvent | str, None]:
    yield ServerSentEvent(retry=_RECONNECT_MILLISECONDS, sep="\n")
    with suppress(headway.HeadwayError):  # The reader reconnects, and then gets the error's status.
        async with aclosing(caller.client.events(conversation_id, after, owner=caller.owner)) as followed:
            async for event in followed:
                if shown := _hiding.event_for(caller.user, event):
                    yield ServerSentEvent(shown.model_dump_json(), id=str(event.number), sep="\n")


@router.get("/{conversation_id:path}/files/{digest}", response_class=Response)
async def file(
    caller: ThisCaller, conversation_id: ConversationId, digest: Annotated[str, Path(pattern="^[0-9a-f]{64}$")]
) -> Response:
    """A picture or a PDF that the conversation's messages or events name."""
    found = headway.File(await caller.client.file(conversation_id, digest, owner=caller.owner))
    return Response(found.data, media_type=found.media_type)


@router.post("/{conversation_id:path}/rewind")
async def rewind(caller: ThisCaller, conversation_id: ConversationId, given: Rewind) -> headway.Turn:
    """Edit a message, or regenerate its answer. The new turn's `conversation_id` names the new version."""
    history = await caller.client.history(conversation_id, owner=caller.owner)
    if not history.turns:
        raise headway.NotFound("the conversation has no message")
    chat = await Chat.of_conversation(caller, history.turns[-1].agent, conversation_id)
    if given.message is None:
        answer = await chat.regenerate(given.message_id, answer_id_of(conversation_id, given.message_id))
    else:
        message = await _message.read(caller, conversation_id, given.message_id, given.message, given.files)
        answer = await chat.edit(message)
    if answer is None:  # An earlier try may have rewound the conversation, and died before it sent the message.
        answer = await _sent_again(chat, history, given.message_id)
    return _hiding.turn_for(caller.user, await caller.client.turn(answer.turn_id).status())


async def _sent_again(chat: Chat, history: History, message_id: str) -> Answer:
    for turn in history.turns:
        for item in turn.items:
            if isinstance(item, UserMessage) and item.message_id == message_id:
                return await chat.send(await chat.as_sent(item, history.conversation_id))
    raise headway.NotFound("the conversation has no such message")
