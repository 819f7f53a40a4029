"""A conversation as a chat uses it: messages that are safe to send twice, edits, regenerates and stops."""

import asyncio
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self

from fastapi import HTTPException

import headway
from headway import Status
from headway.serve import _hiding, _message
from headway.serve._access import Caller
from headway.serve._answer import Answer, digest_of, is_a_signalled_answer
from headway.serve._message import Attachment, Message
from headway.types import History, HistoryTurn, UserMessage

IfBusy = Literal["queue", "steer", "interrupt", "reject"]

_DERIVED_ID = re.compile("chat-[0-9a-f]{32}")
_PAGE_TURNS = 50
_MAX_PAGES = 40
_REWIND_TRIES = 3
_STOP_SECONDS = 10
_QUESTION_SECONDS = 30
_AT_WORK = (Status.QUEUED, Status.RUNNING)


@dataclass(frozen=True)
class _Found:
    """Where a message stands in its conversation."""

    turn: HistoryTurn
    stored: UserMessage | None  # None until a worker has opened the turn.
    earlier: list[UserMessage]  # The turn's messages before this one, if this one joined an open turn.
    is_last: bool


class Chat:
    def __init__(self, caller: Caller, agent: str, conversation_id: str, owner: str | None) -> None:
        caller.require_agent(agent)
        self.caller = caller
        self.conversation_id = conversation_id  # Of its latest version.
        self._agent = agent
        self._owner = owner
        self._client = caller.client

    @classmethod
    async def named(cls, caller: Caller, agent: str, chat_id: str) -> Self:
        """The user's own chat with this id. Another user who chooses the same id gets another conversation."""
        first_id = f"chat-{digest_of(caller.user.id, agent, chat_id)}"
        return cls(caller, agent, await caller.client.latest(first_id, owner=caller.user.id), caller.user.id)

    @classmethod
    async def for_message(cls, caller: Caller, agent: str, conversation_id: str | None, message_id: str) -> Self:
        """A message that names no conversation begins one. Sent again, it gets the same one."""
        if conversation_id is None:
            return await cls.named(caller, agent, f"begun by {message_id}")
        return await cls.of_conversation(caller, agent, conversation_id)

    @classmethod
    async def of_conversation(cls, caller: Caller, agent: str, conversation_id: str) -> Self:
        latest = await caller.client.latest(conversation_id, owner=caller.owner)
        try:
            owner = (await caller.client.history(latest, owner=caller.owner, limit=1)).owner
        except headway.NotFound:
            if _DERIVED_ID.fullmatch(latest):  # Whoever began this conversation would take another user's chat away.
                raise
            owner = caller.user.id
        return cls(caller, agent, latest, owner)

    async def history(self, limit: int = _PAGE_TURNS, before: str | None = None) -> History | None:
        """None if the chat has no message yet."""
        with suppress(headway.NotFound):
            found = await self._client.history(self.conversation_id, owner=self._owner, limit=limit, before=before)
            return _hiding.history_for(self.caller.user, found)
        return None

    async def send(self, message: Message, if_busy: IfBusy = "steer") -> Answer:
        user = self.caller.user
        handle = await self._client.start(
            self._agent,
            message.text,
            conversation=self.conversation_id,
            message_id=message.id,
            owner=self._owner,
            files=message.files,
            context=user.context,
            labels=user.labels,
            budget=user.budget,
            if_busy=if_busy,
        )
        return Answer(handle.turn_id, self.conversation_id, message.id, has_own_turn=True)

    async def edit(self, message: Message) -> Answer:
        """Rewinds to the message with this id, and sends the new text in its place."""
        for _ in range(_REWIND_TRIES):
            found = await self._find(message.id)
            if found is None:
                return await self.send(message)
            if found.is_last and found.turn.status not in (Status.CANCELLED, Status.FAILED):
                if found.stored and _is_the_same(found.stored, message):
                    return self._answer_to(found.turn, message.id)
                if not found.turn.status.ended:
                    # A hook may have changed the stored text, but Temporal knows a message that comes twice.
                    with suppress(headway.Conflict):
                        return await self.send(message)
            if await self._rewind(found):
                return await self.send(message)
        raise _changing_too_fast()

    async def regenerate(self, message_id: str, seen_answer_id: str | None) -> Answer | None:
        """Rewinds to a message, and sends it again as it is stored. Gives None if the chat has no such message.

        `seen_answer_id` names the answer that the user wants replaced. If that has been done, or a new answer is being
        written, the request has come twice, and this gives the present answer.
        """
        for _ in range(_REWIND_TRIES):
            found = await self._find(message_id)
            if found is None:
                return None
            present = self._answer_to(found.turn, message_id)
            if found.is_last and (found.turn.status in _AT_WORK or seen_answer_id not in (None, present.id)):
                return present
            if found.stored is None:
                return None
            message = await self.as_sent(found.stored, self.conversation_id)
            if await self._rewind(found):
                return await self.send(message)
        raise _changing_too_fast()

    async def stop(self) -> None:
        """Cancels the open turns and what they wait for. It waits for them to end, so that a regenerate can follow."""
        history = await self.history()
        if history is None:
            return
        open_turns = [turn.turn_id for turn in history.turns if not turn.status.ended]
        # The last goes first, so that a queued turn does not begin when the one before it ends.
        for turn_id in dict.fromkeys([*reversed(open_turns), *(call.turn_id for call in history.outstanding)]):
            await self._client.turn(turn_id).cancel(f"stopped by {self.caller.user.id}")
        with suppress(TimeoutError):  # A write that is running finishes first.
            async with asyncio.timeout(_STOP_SECONDS):
                for turn_id in open_turns:
                    await self._client.turn(turn_id).wait()

    def answers_in(self, history: History) -> Iterator[tuple[Answer, HistoryTurn]]:
        """Each message's answer, oldest first. A turn has several if messages have joined it."""
        for turn in history.turns:
            joined = [each.message_id for each in _messages_of(turn) if not is_a_signalled_answer(each)]
            for message_id in dict.fromkeys([turn.message_id, *filter(None, joined)]):
                yield self._answer_to(turn, message_id), turn

    async def as_sent(self, stored: UserMessage, conversation_id: str) -> Message:
        attachments = [Attachment(digest=file.digest, name=file.name) for file in stored.files]
        files = await _message.files_of(self.caller, conversation_id, attachments)
        return Message(str(stored.message_id), stored.text, files)

    def _answer_to(self, turn: HistoryTurn, message_id: str) -> Answer:
        return Answer(turn.turn_id, self.conversation_id, message_id, has_own_turn=turn.message_id == message_id)

    async def _find(self, message_id: str) -> _Found | None:
        before = None
        is_last_turn = True
        for _ in range(_MAX_PAGES):
            history = await self.history(before=before)
            if history is None or not history.turns:
                return None
            for turn in reversed(history.turns):
                if found := _found_in(turn, message_id, is_last_turn):
                    return found
                is_last_turn = False
            if not history.has_earlier:
                return None
            before = history.turns[0].turn_id
        raise HTTPException(409, f"That message is over {_PAGE_TURNS * _MAX_PAGES:,} turns back, which is too far.")

    async def _rewind(self, found: _Found) -> bool:
        """Returns False if another request has rewound the conversation first."""
        # A turn is left out whole, so the messages that it had before this one are sent again.
        present = self.conversation_id
        earlier = [await self.as_sent(each, present) for each in found.earlier]
        try:
            self.conversation_id = await self._client.rewind(present, before=found.turn.turn_id, owner=self._owner)
        except headway.Conflict:
            self.conversation_id = await self._client.latest(present, owner=self._owner)
            if self.conversation_id == present:
                raise
            return False
        for message, following in zip(earlier, [*found.earlier, found.stored][1:], strict=True):
            sent = await self.send(message)
            if following and following.question_id:  # An answer would only steer a turn that has yet to ask again.
                with suppress(TimeoutError):
                    async with asyncio.timeout(_QUESTION_SECONDS):
                        await self._client.turn(sent.turn_id).wait()
        return True


def _messages_of(turn: HistoryTurn) -> list[UserMessage]:
    said = [item for item in turn.items if isinstance(item, UserMessage)]
    return [turn.queued_message] if turn.queued_message else said


def _found_in(turn: HistoryTurn, message_id: str, is_last_turn: bool) -> _Found | None:
    messages = _messages_of(turn)
    for position, message in enumerate(messages):
        if message.message_id == message_id:
            is_last = is_last_turn and all(map(is_a_signalled_answer, messages[position + 1 :]))
            return _Found(turn, message, messages[:position], is_last)
    return _Found(turn, None, [], is_last_turn) if turn.message_id == message_id else None


def _is_the_same(stored: UserMessage, message: Message) -> bool:
    digests = [hashlib.sha256(file.data).hexdigest() for file in message.files]
    return stored.text == message.text and [file.digest for file in stored.files] == digests


def _changing_too_fast() -> HTTPException:
    return HTTPException(409, "Other requests keep rewinding this conversation. Reload it, and try again.")
