"""What people send to a turn: its input and its signals."""

import base64
import hashlib
import json
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from pydantic import AfterValidator, Field, StrictBool, StrictInt, ValidationError, model_validator

from headway._types.base import Strict
from headway._types.errors import Conflict, InvalidInput, NoSuchConversation, problems_in
from headway._types.files import MAX_FILES
from headway._types.settings import IfBusy, Limits, OnStuck
from headway._types.text import digest, preview, printable, well_formed

MAX_MESSAGE_BYTES = 1 << 20
MAX_CONTEXT_BYTES = 64 << 10
MAX_DEPTH = 100
MAX_ID_CHARS = 255
MAX_LABEL_BYTES = 2000


def _usable_id(value: str) -> str:
    if not value.strip() or len(value) > MAX_ID_CHARS or printable(value) != value or "\n" in value:
        raise ValueError(f"an id is 1 to {MAX_ID_CHARS} characters, with no control codes")
    return value


Id = Annotated[str, AfterValidator(_usable_id)]
Text = Annotated[str, AfterValidator(well_formed)]


def _small(labels: dict[str, str]) -> dict[str, str]:
    if (size := len(json.dumps(labels))) > MAX_LABEL_BYTES:
        raise ValueError(f"they take {size:,} bytes as JSON, over the limit of {MAX_LABEL_BYTES:,}")
    return labels


Labels = Annotated[dict[Id, Id], AfterValidator(_small)]


def _usable_limits(limits: dict[str, float]) -> dict[str, float]:
    try:
        Limits.model_validate(limits)
    except ValidationError as error:
        raise ValueError(problems_in(error, Limits)) from None
    return limits


def is_deeper_than(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(is_deeper_than(each, depth - 1) for each in inner)


class GivenFile(Strict):
    """A file's bytes, or the digest of bytes that headway's client has stored for this conversation."""

    media_type: str
    name: Text = Field(default="", max_length=255)
    data: str | None = Field(default=None, repr=False)  # Base64.
    digest: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if (self.data is None) == (self.digest is None):
            raise ValueError("a file needs its data, as base64")
        return self

    def content(self) -> bytes:
        try:
            return base64.b64decode("".join((self.data or "").split()), validate=True)
        except ValueError:
            raise InvalidInput(f"the data of the file {self.name or self.media_type} is not base64") from None


class TurnRequest(Strict):
    agent: Id = "default"
    message: Text = ""
    conversation_id: Id | None = None
    message_id: Id | None = None
    owner: Id | None = None
    context: Any = None
    files: tuple[GivenFile, ...] = Field(default=(), max_length=MAX_FILES)
    models: tuple[str, ...] = ()
    labels: Labels = Field(default_factory=dict)
    budget: Id | None = None
    limits: Annotated[dict[str, float], AfterValidator(_usable_limits)] = Field(default_factory=dict)
    on_stuck: OnStuck | None = None
    if_busy: IfBusy = "queue"
    action: Literal["compact", "clear"] | None = None
    surface: Id = "temporal"
    result_of: Id | None = None  # Set by headway alone, when it starts a turn for a deferred call's outcome.

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if self.action and not self.conversation_id:
            raise ValueError(f"{self.action} needs a conversation_id")
        if not (self.action or self.message.strip() or self.files):
            raise ValueError("the message is empty")
        if (size := len(self.message.encode())) > MAX_MESSAGE_BYTES:
            raise ValueError(f"the message is {size:,} bytes, over the limit of 1 MiB; let a tool read it from a file")
        if is_deeper_than(self.context, MAX_DEPTH):
            raise ValueError(f"the context is nested over {MAX_DEPTH} deep")
        try:
            context = json.dumps(self.context, allow_nan=False, ensure_ascii=False).encode()
        except (TypeError, ValueError) as error:
            raise ValueError(f"the context is not JSON: {error}") from None
        if len(context) > MAX_CONTEXT_BYTES:
            raise ValueError("the context is over the limit of 64 KiB")
        return self

    def identified(self, default_message_id: str) -> tuple[str, str]:
        """The conversation and message ids. They are derived, so that sending again is safe."""
        message_id = self.message_id or default_message_id
        sender = (self.agent,) if self.owner is None else (self.agent, self.owner)
        return self.conversation_id or f"conv-{digest(*sender, message_id, length=20)}", message_id

    @property
    def fingerprint(self) -> str:
        files = (file.digest or hashlib.sha256(file.content()).hexdigest() for file in self.files)
        return digest(self.message, self.action, *files, length=20)


def inherited_by_follow_ups(request: dict[str, Any]) -> dict[str, Any]:
    """The part of a turn's input that a follow-up turn shares, if a steering message has to start one."""
    shared = ("agent", "owner", "context", "models", "labels", "budget", "limits", "on_stuck", "surface")
    return {name: request[name] for name in shared if name in request}


def context_digest(context: object) -> str:
    # The round trip gives the context as it reads after it has travelled as JSON.
    return digest(json.loads(json.dumps(context)), length=20)


def another_text(message_id: str) -> Conflict:
    return Conflict(f"the message id {message_id} was already used with another text or other files; choose a new id")


def another_context(message_id: str) -> Conflict:
    return Conflict(f"the message id {message_id} was already used with another context; choose a new id")


class Resume(Strict):
    guidance: Text | None = Field(default=None, max_length=100_000)
    model: str | None = None
    limits: dict[str, float | None] | None = None
    refresh: StrictBool = False
    # Checked when the signal arrives, and never recorded.
    revision: StrictInt | None = Field(default=None, exclude=True)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    return text


Words = Annotated[str, Field(max_length=100_000), AfterValidator(well_formed), AfterValidator(_not_blank)]


class Steer(Strict):
    message: Words
    message_id: Id | None = None


class AnswerRequest(Strict):
    text: Words
    question_id: Id | None = None


class Reason(Strict):
    reason: Text | None = None


class DecisionRequest(Strict):
    call_id: str | None = None
    reason: Text | None = None
    by: Id | None = None
    arguments: dict[str, Any] | None = None


MAX_NUMBER = 2**62  # The store's integers hold no more.


class EventsQuery(Strict):
    # Not a StrictInt, since a page's Last-Event-ID header comes as text.
    after: int = Field(le=MAX_NUMBER, ge=-MAX_NUMBER)


class Page(Strict):
    limit: int = Field(ge=0, le=MAX_NUMBER)
    offset: int = Field(ge=0, le=MAX_NUMBER)


def turn_id_of(conversation_id: str, message_id: str, owner: str | None = None) -> str:
    """The owner is part of the id, so that Temporal never takes one owner's message for a repeat of another's."""
    return f"{id_prefix_of(owner)}{digest(conversation_id, message_id, length=20)}"


def id_prefix_of(owner: str | None) -> str:
    """`forget` finds by this prefix the workflows that the store has not heard of."""
    return "turn-" if owner is None else f"turn-{digest('owner', owner, length=16)}-"


def no_such_conversation(conversation_id: str) -> NoSuchConversation:
    """Another owner's conversation gets the same error as one that does not exist."""
    return NoSuchConversation(f"there is no conversation {preview(conversation_id)!r}")


def message_id_of(random: UUID) -> str:
    return f"msg-{random.hex[:20]}"
