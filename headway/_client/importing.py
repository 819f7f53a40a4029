"""Reads OpenAI chat messages, or pydantic-ai's or LangChain's, into a transcript."""

import json
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from headway._inspect import native
from headway._setup.file import File, check_together
from headway._types.base import Frozen
from headway._types.errors import InvalidInput, UsageError, parse
from headway._types.observation import CallPosition, Outcome
from headway._types.operations import CallResult, Replied
from headway._types.records import Entry, Message, Reply, Result, ToolCall, call_id
from headway._types.requests import MAX_DEPTH, GivenFile, Text, is_deeper_than
from headway._types.text import as_tool_name, well_formed
from headway.policies.detector.fingerprint import arguments_in, attempt_of

Json = dict[str, Any]


class _Function(Frozen):
    name: Text
    arguments: Text | Json | None = "{}"


class _Call(Frozen):
    id: str
    function: _Function


class _Part(Frozen):
    type: Literal["text", "image_url", "file"]
    text: Text = ""
    image_url: dict[str, str] | None = None
    file: dict[str, str] | None = None


def _as_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


class _Message(Frozen):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[tuple[_Part, ...], BeforeValidator(_as_parts)] = ()
    tool_calls: tuple[_Call, ...] | None = None
    tool_call_id: str | None = None
    is_error: Any = None

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content if part.text)


class Import:
    """Reads messages into entries of one turn. Calls get ids of headway's own, since others' may clash."""

    def __init__(self, turn_id: str, messages: Sequence[object]) -> None:
        self.entries: list[Entry] = []
        self.files: list[File] = []
        self._turn_id = turn_id
        self._steps = 0
        self._open: list[tuple[str, ToolCall]] = []
        for number, message in enumerate(messages, 1):
            try:
                for each in _as_chat(message):
                    self.entries += self._read(parse(_Message, each, "it is no chat message"))
            except UsageError as error:
                raise InvalidInput(f"message {number}: {error}") from None
        if self._open:
            raise InvalidInput(f"the last call of {self._open[0][1].name} has no result")

    def _read(self, message: _Message) -> Iterator[Entry]:
        files = [_file(part) for part in message.content if part.type != "text"]
        check_together(files)
        self.files += files
        refs = tuple(file._ref for file in files)
        if message.role == "tool":
            if (asked := next((each for each in self._open if each[0] == message.tool_call_id), None)) is None:
                raise InvalidInput("it answers no call of the message before it")
            self._open.remove(asked)
            ran = CallResult(outcome=Outcome(failed=message.is_error is True))
            yield Result(call_id=asked[1].id, tool=asked[1].name, text=message.text, files=refs, ran=ran)
        elif self._open:
            raise InvalidInput(f"it comes before the result of {self._open[0][1].name}")
        elif message.role == "user" and (message.text.strip() or files):
            yield Message(text=message.text, files=refs)
        elif message.role == "assistant" and (message.text.strip() or message.tool_calls):
            yield self._reply(message)

    def _reply(self, message: _Message) -> Reply:
        self._steps += 1
        for position, given in enumerate(message.tool_calls or ()):
            own_id = call_id(self._turn_id, CallPosition(step=self._steps, position=position))
            arguments = _storable(arguments_in(given.function.arguments))
            name = as_tool_name(given.function.name)
            self._open.append((given.id, ToolCall(id=own_id, name=name, written=arguments, arguments=arguments)))
        calls = tuple(call for _, call in self._open)
        answer = Replied(attempts=tuple(attempt_of(call.name, call.arguments) for call in calls))
        return Reply(step=self._steps, model="imported", text=message.text, calls=calls, answer=answer)


def _as_chat(message: object) -> list[object]:
    """Another framework's message may hold several of chat's."""
    try:
        converted = native.as_chat([message])
    except (KeyError, TypeError, AttributeError) as error:
        raise InvalidInput(f"it looks like pydantic-ai's or LangChain's, and is malformed: {error!r}") from None
    return [
        each if each is message else each | {"content": native.as_parts(each["content"], each["role"] == "tool")}
        for each in converted
    ]


def _storable(arguments: Json) -> Json:
    """Arguments that came as JSON text may spell half an emoji, or be nested too deep to store."""
    if is_deeper_than(arguments, MAX_DEPTH):
        raise InvalidInput(f"a call's arguments are nested over {MAX_DEPTH} deep")
    mended: Json = json.loads(well_formed(json.dumps(arguments, ensure_ascii=False)))
    return mended


def _file(part: _Part) -> File:
    fields = part.image_url or part.file or {}
    head, _, data = (fields.get("url") or fields.get("file_data") or "").partition(";base64,")
    if not head.startswith("data:"):
        raise InvalidInput("a picture or a file must be given as a base64 data: URL, since headway fetches nothing")
    return File(GivenFile(media_type=head[5:], data=data).content(), head[5:], fields.get("filename", ""))
