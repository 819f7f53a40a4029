"""Conversations as a product lists, draws and erases them."""

from typing import Annotated, Any, Literal

from pydantic import Field

from headway._types.base import Frozen
from headway._types.files import FileRef
from headway._types.turn import OutstandingCall, Turn


class Conversation(Frozen):
    """A conversation as `Client.conversations` lists it, with its open turn if it has one."""

    id: str
    owner: str | None
    agent: str
    """The agent of its latest turn."""
    title: str
    """The start of its first message, as one line. It is empty until a worker has opened the first turn."""
    updated_at: str
    open_turn: Turn | None = None
    outstanding: tuple[OutstandingCall, ...] = ()


class UserMessage(Frozen):
    """What the user wrote, as an item of a turn's history."""

    kind: Literal["user"] = "user"
    message_id: str | None
    text: str
    files: tuple[FileRef, ...] = ()
    question_id: str | None = None
    """Set if the message answers a question."""


class Guidance(Frozen):
    """What a person or a manager told a stopped turn."""

    kind: Literal["guidance"] = "guidance"
    text: str


class CallDecision(Frozen):
    approved: bool
    by: str | None = None
    reason: str | None = None


class ShownCall(Frozen):
    """A tool call in a history: its arguments, its `state`, its `result` once it has one, and any `decision`."""

    call_id: str
    tool: str
    arguments: dict[str, Any]
    """As they ran, with any edit that a reviewer made."""
    state: Literal["open", "awaiting_approval", "waiting", "ok", "failed", "denied"] = "open"
    result: str | None = None
    files: tuple[FileRef, ...] = ()
    decision: CallDecision | None = None
    child_id: str | None = None
    """The sub-agent's turn."""


class AssistantMessage(Frozen):
    """One reply of the model's, with the calls that it made.

    Its `state` is "streaming" while it is being written, and "cut_short" if its turn ended before it was whole.
    """

    kind: Literal["assistant"] = "assistant"
    message_id: str
    """For a reply that streamed, this is the `request` of its `text` and `reasoning` events."""
    text: str = ""
    reasoning: str = ""
    calls: tuple[ShownCall, ...] = ()
    state: Literal["streaming", "done", "cut_short"] = "done"


class LateOutcome(Frozen):
    """What came of an earlier call, after its result had said that it was lost or still pending."""

    kind: Literal["late_result"] = "late_result"
    call_id: str
    tool: str
    text: str
    failed: bool


Item = Annotated[UserMessage | Guidance | AssistantMessage | LateOutcome, Field(discriminator="kind")]


class HistoryTurn(Turn):
    """A turn with what was said in it. Its `status`, `stop`, `pending` and `question` say where it stands."""

    items: tuple[Item, ...] = ()
    queued_message: UserMessage | None = None
    """Its message, if the turn has not begun, or ended before it began. None until a worker has opened the turn."""


class History(Frozen):
    """A conversation at one moment, as `Client.history` gives it. `has_earlier` says that older turns are left out."""

    conversation_id: str
    owner: str | None
    turns: tuple[HistoryTurn, ...]
    """Oldest first."""
    has_earlier: bool
    outstanding: tuple[OutstandingCall, ...]
    last_event: int
    """Pass this to `Client.events` as `after`, to follow on with no gap and no repeat."""


class Forgotten(Frozen):
    """How many conversations and Temporal workflows `Client.forget` erased, and what it could not."""

    conversations: int = 0
    workflows: int = 0
    remaining: tuple[str, ...] = ()
    """What it could not remove, and why. If this is empty, the erasure is complete."""
