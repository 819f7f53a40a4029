"""Follows the answer to one message, as pieces that each chat protocol then puts in its own form.

An answer is always read from its beginning in the store. That is how a server with no state can serve a reload, a
repeated request, or the rest of an answer after an approval: the protocol leaves out the pieces that its reader has.
"""

import hashlib
import json
import re
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Literal

import headway
from headway import Event, Status
from headway.serve import _errors, _hiding
from headway.serve._access import Caller
from headway.types import FileRef, Pending, Stop, UserMessage

ASK_USER = "ask_user"
_GENERATED_ID = re.compile("msg-[0-9a-f]{20}")


def digest_of(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Answer:
    """Names the part of a turn that answers one message."""

    turn_id: str
    conversation_id: str
    message_id: str
    has_own_turn: bool  # The turn was started for this message. Otherwise the message has joined it.

    @property
    def id(self) -> str:
        return answer_id_of(self.conversation_id, self.message_id)


def answer_id_of(conversation_id: str, message_id: str) -> str:
    return f"answer-{digest_of(conversation_id, message_id)}"


def is_a_signalled_answer(message: UserMessage) -> bool:
    """Whether it came through `TurnHandle.answer`, which makes up its id. A chat shows it as the question's result."""
    return bool(message.question_id and _GENERATED_ID.fullmatch(message.message_id or ""))


@dataclass(frozen=True)
class Words:
    request: str
    kind: Literal["text", "reasoning"]
    text: str


@dataclass(frozen=True)
class Retracted:
    request: str


@dataclass(frozen=True)
class Cited:
    url: str
    title: str


@dataclass(frozen=True)
class Called:
    """A call is shown once it runs or needs a person, and not while it only waits for an earlier call."""

    request: str
    call_id: str
    tool: str
    arguments: dict[str, Any]
    needs_person: bool = False


@dataclass(frozen=True)
class Returned:
    call: Called
    outcome: Literal["ok", "failed", "denied"]
    text: str
    files: Sequence[FileRef] = ()


@dataclass(frozen=True)
class News:
    """An event that is no part of the answer's content: a `status` or a `progress`."""

    kind: str
    data: dict[str, Any]


@dataclass(frozen=True)
class Ending:
    """The last piece. The turn has ended, needs a person, or waits for the reader's own page."""

    turn_id: str
    status: Status
    revision: int = 0
    output: Any = None
    stop: Stop | None = None
    approvals: Sequence[tuple[Pending, Called]] = ()
    question: Called | None = None
    for_the_page: Sequence[Called] = ()  # Calls whose tools returned `Deferred(client=True)`.


@dataclass(frozen=True)
class Broken:
    """The last piece, if the turn can no longer be followed. The turn itself goes on."""

    reason: str


Piece = Words | Retracted | Cited | Called | Returned | News | Ending | Broken


async def pieces_of(caller: Caller, answer: Answer) -> AsyncGenerator[tuple[int, Piece], None]:
    """Gives each piece with the number of its event. The last piece has the highest number that was read."""
    follower = _Follower(caller, answer)
    try:
        async with aclosing(follower.pieces()) as pieces:
            async for piece in pieces:
                yield follower.cursor, piece
    except headway.HeadwayError as error:
        yield follower.cursor, Broken(_errors.explained(error, caller.user.operator)[1])


class _Follower:
    def __init__(self, caller: Caller, answer: Answer) -> None:
        self.cursor = 0
        self._caller = caller
        self._answer = answer
        self._handle = caller.client.turn(answer.turn_id)
        self._has_begun = answer.has_own_turn
        self._content = _Content()
        self._ending: Ending | None = None

    async def pieces(self) -> AsyncGenerator[Piece, None]:
        # Each round lasts until the turn ends or needs a person. A person may act at once, so the answer ends only
        # with the turn's last event, or with a round that has found nothing new.
        while self._ending is None:
            turn_id = self._handle.turn_id
            cursor = self.cursor
            async with aclosing(self._handle.events(cursor)) as events:
                async for event in events:
                    if event.turn_id != turn_id:
                        break
                    self.cursor = event.number
                    for piece in await self._read(event):
                        yield piece
                    if self._ending:
                        break
            if self._ending is None and self._handle.turn_id != turn_id:  # The message has joined another turn.
                self.cursor = 0
                self._has_begun = False
            elif self._ending is None and self.cursor == cursor:
                self._ending = await self._ending_as_it_stands()
        for call in self._content.not_yet_shown(self._ending):
            yield call
        yield self._ending

    async def _read(self, given: Event) -> list[Piece]:
        event = _hiding.event_for(self._caller.user, given)
        if event is None:
            return []
        if event.kind == "message":
            self._note_message(UserMessage(**event.data))
        elif event.kind == "status":
            await self._note_status(event.data)
        return list(self._content.pieces_for(event)) if self._has_begun else []

    def _note_message(self, message: UserMessage) -> None:
        if message.message_id == self._answer.message_id:
            self._has_begun = True
        elif self._has_begun and not is_a_signalled_answer(message):  # The rest of the turn answers that message.
            self._ending = Ending(self._handle.turn_id, Status.COMPLETED)

    async def _note_status(self, data: dict[str, Any]) -> None:
        status = Status(data["status"])
        turn_id = self._handle.turn_id
        if status.ended:
            stop = data["stop"] and Stop(**data["stop"])
            self._ending = Ending(turn_id, status, output=self._content.output, stop=stop)
        elif status is Status.WAITING and self._content.for_the_page:
            # The event may be an old one, so the store says which calls are still without a result.
            history = await self._caller.client.history(self._answer.conversation_id, limit=1)
            outstanding = {call.call_id for call in history.outstanding}
            if calls := [call for call in self._content.for_the_page if call.call_id in outstanding]:
                self._ending = Ending(turn_id, status, for_the_page=calls)

    async def _ending_as_it_stands(self) -> Ending | None:
        turn = _hiding.turn_for(self._caller.user, await self._handle.status())
        if not (turn.status.ended or turn.status.needs_person):
            return None
        content = self._content
        approvals = [(each, content.call(call_id_of(each), each.tool, each.arguments)) for each in turn.pending]
        question = content.call(turn.question_id, ASK_USER, {"question": turn.question}) if turn.question_id else None
        return Ending(turn.turn_id, turn.status, turn.revision, content.output, turn.stop, approvals, question)


def call_id_of(pending: Pending) -> str:
    """A call that is shown again after a change has a suffix on its id."""
    return pending.id.partition("-")[0]


@dataclass
class _Content:
    """Turns an answer's events into pieces."""

    output: Any = None
    for_the_page: list[Called] = field(default_factory=list)
    _request: str = ""  # The latest.
    _streamed_chars: int = 0  # Of that request's text.
    _asked: dict[str, Called] = field(default_factory=dict)  # The calls of this answer's own replies.
    _shown: dict[str, Called] = field(default_factory=dict)
    _denied: set[str] = field(default_factory=set)

    def call(self, call_id: str, tool: str, arguments: dict[str, Any]) -> Called:
        return Called(self._request, call_id, tool, arguments, needs_person=True)

    def not_yet_shown(self, ending: Ending) -> Iterator[Called]:
        """A person may be needed for a call that was made before this answer's message came."""
        for call in [*(call for _, call in ending.approvals), *filter(None, [ending.question])]:
            yield from self._show(call)

    def pieces_for(self, event: Event) -> Iterator[Piece]:
        data = event.data
        match event.kind:
            case "text":
                yield self._words(data["request"], "text", data["text"])
            case "reasoning":
                yield self._words(data["request"], "reasoning", data["text"])
            case "retracted":
                yield Retracted(data["request"])
            case "response":
                yield from (Cited(each["url"], each["title"]) for each in data.get("citations", ()) if each["url"])
            case "reply":
                yield from self._reply(data)
            case "call" | "deferred" if data["call_id"] in self._asked:
                yield from self._show(self._asked[data["call_id"]])
                if data.get("client"):
                    self.for_the_page.append(self._shown[data["call_id"]])
            case "pending":
                yield from self._show(self.call(data["call_id"], data["tool"], data["arguments"]))
            case "question":
                yield from self._show(self.call(data["id"], ASK_USER, {"question": data["text"]}))
            case "decision" if not data["approved"]:
                self._denied.add(data["call_id"])
                yield from self._end_a_subagents_call(data["call_id"], "")
            case "decision":
                yield from self._end_a_subagents_call(data["call_id"], "Approved.")
            case "message" if data["question_id"]:
                yield from self._end_a_subagents_call(data["question_id"], data["text"])
            case "result" if data["call_id"] in self._asked:
                yield from self._show(self._asked[data["call_id"]])
                yield self._returned(data["call_id"], data["text"], data["failed"], data["files"])
            case "status" | "progress":
                yield News(event.kind, data)
            case "answer":
                self.output = data["output"]

    def _words(self, request: str, kind: Literal["text", "reasoning"], text: str) -> Words:
        self._begin(request)
        if kind == "text":
            self._streamed_chars += len(text)
        return Words(request, kind, text)

    def _begin(self, request: str) -> None:
        if request != self._request:
            self._request = request
            self._streamed_chars = 0

    def _reply(self, data: dict[str, Any]) -> Iterator[Piece]:
        request = data["message_id"]
        self._begin(request)
        if rest := data["text"][self._streamed_chars :]:
            yield self._words(request, "text", rest)
        for call in data["calls"]:
            self._asked[call["call_id"]] = Called(request, call["call_id"], call["tool"], call["arguments"])

    def _show(self, call: Called) -> Iterator[Called]:
        if call.call_id not in self._shown:
            self._shown[call.call_id] = call
            yield call

    def _end_a_subagents_call(self, call_id: str, text: str) -> Iterator[Returned]:
        """A sub-agent's approvals and questions come to this turn, but their results do not."""
        if call_id in self._shown and call_id not in self._asked:
            yield self._returned(call_id, text, failed=False, files=[])

    def _returned(self, call_id: str, text: str, failed: bool, files: list[dict[str, Any]]) -> Returned:
        call = self._shown[call_id]
        if call_id in self._denied:
            return Returned(call, "denied", text)
        self.for_the_page = [each for each in self.for_the_page if each.call_id != call_id]
        return Returned(call, "failed" if failed else "ok", text, [FileRef(**file) for file in files])
