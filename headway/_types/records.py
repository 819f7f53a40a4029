"""What the store's append-only log holds. The records in `TRANSCRIPT_KINDS` make up what a model is shown."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from headway._types.base import Frozen, unwritten_if_empty
from headway._types.completion import Citation, Completion, Native
from headway._types.failure import ErrorClass
from headway._types.files import FileRef
from headway._types.id_lengths import CALL_ID_CHARS
from headway._types.observation import Attempt, CallPosition
from headway._types.operations import CallResult, ModelResult, Replied
from headway._types.settings import Effect
from headway._types.text import digest
from headway._types.turn import Pending, Status, Stop, Waiting


def call_id(turn_id: str, slot: CallPosition) -> str:
    """Nine letters and digits, which is the one form that every provider accepts."""
    return digest(turn_id, str(slot), length=CALL_ID_CHARS)


class Message(Frozen):
    kind: Literal["message"] = "message"
    text: str
    source: Literal["user", "person", "headway"] = "user"
    files: tuple[FileRef, ...] = ()
    message_id: str | None = None


class ToolCall(Frozen):
    id: str
    name: str
    written: dict[str, Any]  # The arguments as the model spelled them, which is what it is shown again.
    arguments: dict[str, Any]  # Validated and normalised: what is signed and approved.
    # The JSON from which pydantic makes those values, unless that is `arguments`. See `policies/models/sources.py`.
    source: dict[str, Any] | None = Field(default=None, exclude_if=lambda source: source is None)
    problem: str = ""  # Why the call cannot run.
    fits: str = ""  # A digest of the schema that the arguments were validated against.
    wire_id: str = ""
    extra: Any = None  # Opaque, and returned only to the model that made it.

    @property
    def to_validate(self) -> dict[str, Any]:
        return self.arguments if self.source is None else self.source


class Omitted(Frozen):
    """What a request was answered without, after the model had refused it. Later requests leave it out too."""

    files: tuple[str, ...] = ()  # Their digests.
    # Files that were left out together, of which some may be sound. One that is sent again is tried again.
    doubted: tuple[str, ...] = ()
    reasoning: bool = False  # The reasoning of all earlier replies is left out.


class CacheState(Frozen):
    """What the next request must have in common with this one, to be read from the provider's cache."""

    instructions: str  # This and the next two are digests.
    tools: str
    summary: str
    files: int
    at: float
    in_use: bool  # The provider has reported caching something of this conversation's.


class Reply(Frozen):
    kind: Literal["reply"] = "reply"
    step: int
    model: str
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    reasoning: dict[str, Any] = Field(default_factory=dict)  # Opaque, like `ToolCall.extra`.
    native: Native | None = None
    prefix: str = ""  # A digest of the prompt that this reply followed. 0.1 kept none.
    value: Any = None  # A typed answer.
    value_source: str = unwritten_if_empty("")  # The model's JSON, if that differs.
    size: int = 0  # The request's size, as headway estimated it.
    input_tokens: int | None = None  # The request's size, as the provider counted it.
    answer: Replied = Replied()
    omitted: Omitted | None = unwritten_if_empty(None)
    cache: CacheState | None = unwritten_if_empty(None)
    request: str = unwritten_if_empty("")  # The request's id. 0.2 kept none.
    cut_short: bool = unwritten_if_empty(False)  # Its turn ended as it streamed.
    # What is kept from users, since `on_answer` has not passed it. This field must stay last, because a query looks for
    # it at the end of the JSON.
    unchecked: Literal["text", "all"] | None = unwritten_if_empty(None)


class Result(Frozen):
    kind: Literal["result"] = "result"
    call_id: str
    tool: str
    text: str
    note: str = ""  # From headway, to the model.
    same_as: str | None = None  # The call whose result this one reuses.
    total_chars: int | None = None  # Set when `text` is a window on something larger.
    refused: bool = False
    masked: bool = False  # A secret was taken out of the result.
    files: tuple[FileRef, ...] = ()
    child_id: str | None = None
    found: tuple[str, ...] = unwritten_if_empty(())  # By `find_tools`.
    # Set if this is the outcome of an earlier, deferred call: that call's id.
    outcome_of: str = unwritten_if_empty("")
    ran: CallResult = CallResult()


class Deferral(Frozen):
    """A call's tool has returned, and its result comes later."""

    kind: Literal["deferred"] = "deferred"
    call_id: str
    tool: str
    reason: str
    until: str
    client: bool  # The user's own page may give the result.


class LateResult(Frozen):
    """What a call really gave, after it had been answered as lost. Each of its turn's ancestors has a copy."""

    kind: Literal["late_result"] = "late_result"
    call_id: str
    tool: str
    preview: str
    text: str
    failed: bool = False
    # No result will come after all, because the deferred call was withdrawn.
    withdrawn: bool = unwritten_if_empty(False)


class Summary(Frozen):
    """Stands in for the transcript up to record `upto`."""

    kind: Literal["summary"] = "summary"
    upto: int
    text: str = ""
    tried: tuple[str, ...] = ()
    pinned: tuple[int, ...] = ()  # Earlier records that are still shown.
    clip: int | None = None  # Results that were kept are shown only up to this length.
    files_upto: int = 0  # Up to this record, files are only named, unless their record is pinned.
    found: tuple[str, ...] = unwritten_if_empty(())  # By `find_tools`, until now.
    how: Literal["summarised", "dropped", "cleared"] = "summarised"
    # How many characters of the history no model was given to summarise, if the history was too long for all its parts.
    unread_chars: int = unwritten_if_empty(0)
    unchecked: bool = False  # The turn has an `on_answer` hook, so the summary's text is kept from the events.


class FullResult(Frozen):
    """A large result in full."""

    kind: Literal["whole"] = "whole"
    text: str


class Holder(Frozen):
    """Who has claimed a piece of work."""

    lease: str  # The id of the worker's lease.
    ticket: int  # Tells one attempt from another in that worker.


class Start(Frozen):
    """The claim on a piece of work. It is written before the work begins, so that a crash leaves a trace."""

    holder: Holder | None = None  # None in what 0.1 stored.
    released: bool = unwritten_if_empty(False)


class CodeStarted(Start):
    """The start of a hook or another function of the application's. It is removed when the function returns."""

    kind: Literal["code"] = "code"


class Started(Start):
    """The start of a tool call."""

    kind: Literal["call"] = "call"
    call_id: str
    tool: str
    preview: str
    effect: Effect | None = None
    signature: str | None = None
    arguments: dict[str, Any] | None = None  # Set when the arguments differ from the model's.
    source: dict[str, Any] | None = Field(default=None, exclude_if=lambda source: source is None)  # Goes with those.


class Progress(Frozen):
    """What a running call says of itself. No model sees it."""

    kind: Literal["progress"] = "progress"
    call_id: str
    tool: str
    text: str


class HookVerdict(Frozen):
    """What an application's hooks decided."""

    kind: Literal["verdict"] = "verdict"
    text: str = ""  # What passed, or why nothing did.
    refused: bool = False
    stop: Stop | None = None

    @property
    def passed(self) -> bool:
        return not (self.refused or self.stop)


class Withheld(Frozen):
    """A finished call's result, sealed until `after_call` has passed it. Only the turn's history has the key."""

    kind: Literal["withheld"] = "withheld"
    call_id: str
    sealed: str
    failed: bool
    blocked: bool
    found: tuple[str, ...] = unwritten_if_empty(())
    files: tuple[FileRef, ...] = ()


class Shown(Frozen):
    """A call as a person is asked to approve it, or as a person has edited it. Each set of arguments has its own id."""

    kind: Literal["pending"] = "pending"
    id: str
    call: ToolCall
    attempt: Attempt
    edited: bool = False
    diff: str = ""


class Decision(Frozen):
    kind: Literal["decision"] = "decision"
    call_id: str
    step: int
    tool: str
    signature: str
    approved: bool
    by: str | None = None
    reason: str | None = None
    arguments: dict[str, Any] | None = None  # Set when the person edited them.


class Awaited(Frozen):
    """A call that this turn showed for approval. The call may be a sub-agent's."""

    kind: Literal["awaited"] = "awaited"
    call: Pending


class Asked(Frozen):
    """A question that this turn showed to the user. The question may be a sub-agent's."""

    kind: Literal["question"] = "question"
    id: str
    text: str


class Answered(Frozen):
    """The user's answer to a question. The model has it as the result of its call."""

    kind: Literal["answered"] = "answered"
    question_id: str
    message_id: str
    text: str
    files: tuple[FileRef, ...] = ()


class Concluded(Frozen):
    """Marks the point in the log from which the turn's view has its answer."""

    kind: Literal["answer"] = "answer"


class Unsent(Frozen):
    """What the workflow was told of a request that was never sent."""

    kind: Literal["unsent"] = "unsent"
    told: ModelResult


class Sent(Start):
    """The start of a model request."""

    kind: Literal["request"] = "request"
    id: str
    step: int
    model: str


class WantsApproval(Frozen):
    """The call's tool has raised `ApprovalRequired`."""

    kind: Literal["wants_approval"] = "wants_approval"
    reason: str = ""


class Withdrawn(Frozen):
    """The turn no longer wants a piece of work. Its worker stops it, and no one starts it."""

    kind: Literal["withdrawn"] = "withdrawn"


class Received(Frozen):
    """A reply as the provider sent it. It is removed once the `Reply` made from it joins the transcript."""

    kind: Literal["received"] = "received"
    completion: Completion
    answer: Replied
    after: int  # The id of the last transcript record that the request held.
    size: int
    input_tokens: int | None
    prefix: str = ""
    request: str = ""
    omitted: Omitted | None = None
    cache: CacheState | None = None


class MergedFrom(Frozen):
    """The fragments that one record has replaced: how far each one's id lay before `last_id`, and its text's length."""

    last_id: int
    ids_back: tuple[int, ...]
    lengths: tuple[int, ...]


class Fragment(Frozen):
    """A piece of a reply's streamed text or reasoning."""

    kind: Literal["text", "reasoning"] = "text"
    request: str
    text: str
    merged_from: MergedFrom | None = unwritten_if_empty(None)


class Retracted(Frozen):
    """A request's streamed text and reasoning are taken back."""

    kind: Literal["retracted"] = "retracted"
    request: str


class Write(Frozen):
    """A call of a `write` or `idempotent` tool that has happened, or may have."""

    call_id: str
    tool: str
    preview: str
    result: str | None  # A preview. None if the outcome is unknown.
    # Set by a rewind that left this write out. A turn for one of these message ids needs approval to use the tool.
    guards: tuple[str, ...] = ()


class WritesMade(Frozen):
    """The writes that a turn in a fork stands for. A later fork that leaves the turn out tells its model of them."""

    kind: Literal["writes"] = "writes"
    writes: tuple[Write, ...]


class RequestRow(Frozen):
    """The account of one request to a provider."""

    kind: Literal["response"] = "response"
    id: str
    step: int
    provider: str
    model: str
    purpose: Literal["step", "summary"] = "step"
    outcome: Literal["replied", "failed", "degenerated", "stunted", "lost"]
    error_class: ErrorClass | None = None
    error: str | None = None
    retry_after_s: float | None = None
    waited_s: float = 0
    seconds: float | None = None
    finish_reason: str | None = None
    reasoning_setting: Any = None
    streamed_chars: int = 0
    input_tokens: int | None = None
    instruction_tokens: int | None = None
    history_tokens: int | None = None
    tool_result_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_lost: str | None = unwritten_if_empty(None)  # Why the prompt was paid for again.
    cost_usd: float | None = None
    refused_files: tuple[str, ...] = unwritten_if_empty(())  # Left out from here on.
    citations: tuple[Citation, ...] = unwritten_if_empty(())
    # The result that the workflow was given, kept so that it can be given again after a crash. Stores hold the field
    # under this name. None in the row of a request whose worker was lost.
    asked: SkipJsonSchema[ModelResult | None] = None


class StatusChange(Frozen):
    kind: Literal["status"] = "status"
    status: Status
    stop: Stop | None = None
    waiting: Waiting | None = None
    revision: int | None = None  # The turn's revision. 0.2 did not record it.


class Redelivery(Frozen):
    """The same message came again under another workflow id."""

    kind: Literal["redelivery"] = "redelivery"
    workflow_id: str


class Trial(Frozen):
    context: Literal["same", "fresh"]
    model: str
    stuck: bool | None  # None when the request failed.
    saw: str


class Diagnosis(Frozen):
    kind: Literal["diagnosis"] = "diagnosis"
    trials: tuple[Trial, ...]
    points_to: str
    cannot_prove: str


Entry = Message | Reply | Result
Body = Annotated[
    Entry
    | Deferral
    | LateResult
    | Summary
    | FullResult
    | Started
    | CodeStarted
    | Withdrawn
    | WantsApproval
    | Progress
    | HookVerdict
    | Withheld
    | Shown
    | Decision
    | Awaited
    | Asked
    | Answered
    | Concluded
    | Unsent
    | Sent
    | Received
    | Fragment
    | Retracted
    | WritesMade
    | RequestRow
    | StatusChange
    | Redelivery
    | Diagnosis,
    Field(discriminator="kind"),
]

TRANSCRIPT_KINDS = ("message", "reply", "result", "late_result", "summary")


@dataclass(frozen=True, slots=True)
class Record:
    id: int
    turn_id: str
    body: Body
