"""The activities, as workflows name them: each one's name, input and output."""

from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from pydantic import Field

from headway._types.base import Frozen, unwritten_if_empty
from headway._types.failure import Failure, Feature, Suspect
from headway._types.observation import Attempt, CallPosition, Outcome
from headway._types.requests import Resume
from headway._types.settings import ActionType, Contract, IfBusy, Settings
from headway._types.turn import Pending, Stop, Turn, Usage

In = TypeVar("In", bound=Frozen)
Out = TypeVar("Out", bound=Frozen)


@dataclass(frozen=True)
class Operation(Generic[In, Out]):
    name: str
    takes: type[In]
    gives: type[Out]


class Nothing(Frozen):
    pass


# The workflow adds this field to each activity's input: how often the turn has gone on after a stop.
RESUMES = "resumes"


def encoded(message: Frozen) -> dict[str, Any]:
    """Gives a message as plain JSON.

    The messages that travel at every step leave their defaults out, so those defaults can never change. Settings travel
    in full, so that their defaults can.
    """
    if isinstance(message, ModelResult):
        plain = message.model_dump(mode="json", exclude_defaults=True)
        return plain | {"answer": {"kind": message.answer.kind, **plain["answer"]}}
    return message.model_dump(
        mode="json", exclude_defaults=isinstance(message, ModelRequest | RunTool | AnswerCall | CallResult)
    )


# Opening and closing a turn


class Lineage(Frozen):
    """What a child turn gets from its parent."""

    parent_id: str
    depth: int
    budget: dict[str, int | float]
    task: CallPosition | Stop  # The call that holds a sub-agent's task, or the stop that a manager is asked about.


class Sender(Frozen):
    """What is known of how a turn was sent, which decides how its place in the queue is found."""

    after: str | None = None  # The turn that the same client last sent to the conversation.
    client_store: str | None = None  # The id of the store in which that client records its messages.
    is_late: bool = False  # No worker picked the turn up promptly, so earlier ones may be waiting too.


class Open(Sender):
    request: Any
    started_at: float
    lineage: Lineage | None = None
    traceparent: str | None = None  # The caller's span.


class Arrived(Frozen):
    """The outcome of a detached call, which waits to join the transcript."""

    result_of: str  # The `DeferredCall.id`.
    message_id: str
    turn_id: str  # The turn that is started for it.


class Place(Frozen):
    """A turn's place in its conversation."""

    behind: str | None = None  # The turn that this one waits for. None if this one may start.
    offer_to: tuple[str, ...] = ()  # The turns that this turn's message may answer, steer or interrupt.
    if_busy: IfBusy = "queue"
    fits: bool = False  # The message could become part of the turn that it is behind.
    undecided: bool = False  # The turn that it is behind has yet to open.
    joined: bool = False  # Another turn has taken the message.
    # The outcomes that have come by the time that this turn starts. Their own turns may still be on their way.
    arrived: tuple[Arrived, ...] = unwritten_if_empty(())


class Admitted(Frozen):
    kind: Literal["admitted"] = "admitted"
    settings: Settings
    place: Place
    patterns: dict[ActionType, str]
    tool_patterns: dict[str, str] = unwritten_if_empty({})
    action: Literal["compact", "clear"] | None = None
    result_of: str = unwritten_if_empty("")  # The deferred call that started the turn.

    @property
    def starts_at_once(self) -> bool:
        return self.settings.rules >= 1 and self.place == Place()


class NotAdmitted(Frozen):
    kind: Literal["refused"] = "refused"
    stop: Stop
    mendable: bool = False  # A person can fix the cause, so the turn stops instead of failing.
    # The turn has no settings yet, so these two stand in for `notify` and for `on_stuck="fail"`.
    notify: bool = False
    fails: bool = False


class Duplicate(Frozen):
    kind: Literal["duplicate"] = "duplicate"
    original: str  # The id of the turn that answers the message.
    joined: bool = False  # That turn took the message as steering or as an answer.


class Opened(Frozen):
    turn: Turn
    asked: str  # A preview of the user's message, for the Temporal UI. Empty if previews are off.
    store: str  # The store's id.
    searchable: bool  # headway's search attributes are registered in the namespace.
    outcome: Admitted | NotAdmitted | Duplicate = Field(discriminator="kind")


class Lookup(Frozen):
    turn_id: str


class Publish(Frozen):
    turn: Turn
    stamp: int  # Rises through a run, so that the store can refuse a stale workflow task's status.
    seconds_worked: float = unwritten_if_empty(0)


class GiveUpPlace(Frozen):
    turn: Turn
    started_at: float


class Published(Frozen):
    output: Any = None
    output_source: str = unwritten_if_empty("")
    next_turn: str | None = None  # Only in older histories. The outbox now wakes the next turn.
    # Set if the store's ending differs, as when the turn had ended before or a write was cut off.
    ending: Turn | None = None
    searchable: bool = False


class Note(Frozen):
    key: str
    text: str
    source: Literal["person", "headway"] = "headway"


class Noted(Frozen):
    stop: Stop | None = None  # Set if a hook blocked the note.


class Amend(Frozen):
    resume: Resume
    settings: Settings
    stamp: int


class Amended(Frozen):
    settings: Settings | None = None
    problem: str = ""


# Asking a model

Manner = Literal["first", "retry", "waiting", "last"]  # "last" is the request that is made at the deadline.


class Compact(Frozen):
    number: int
    model: str  # The model whose window the context must fit.
    why: Literal["crowded", "overflow", "compact", "clear"]
    edition: int = 0
    window: int | None = None
    part: int = Field(default=1, exclude_if=lambda part: part == 1)  # A long history is summarised in parts.


class ModelRequest(Frozen):
    number: int
    step: int
    model: str
    edition: int = 0  # How often `resume` has amended the settings.
    window: int | None = None  # The model's context size in tokens, if an overflow has shown it.
    insist: bool = False  # Send even if the breaker is open.
    manner: Manner = "first"
    # The time that gives the step its place on a wait list. None under rules that have no wait lists.
    since: float | None = None
    without: tuple[Feature, ...] = ()  # The features that this model has refused.
    # What this model has refused the step for so far, once for each refusal.
    suspects: tuple[Suspect, ...] = unwritten_if_empty(())
    may_compact: bool = True
    waited: float = 0
    compaction: Compact | None = None  # Set when the request is for a summary.
    answered: CallPosition | None = None  # The last call whose result the workflow saw. The store must have it.
    may_park: bool = False  # Under older rules, a turn does not know of parked requests.

    @property
    def name(self) -> str:
        return f"request {self.number}"


class JoinWaitList(Frozen):
    rests: dict[str, float]  # For each model that could answer, the seconds before this turn may be woken for it.
    since: float
    seconds: float  # The longest that the turn will stay on the wait list.
    failures: int = 0


class Replied(Frozen):
    kind: Literal["replied"] = "replied"
    attempts: tuple[Attempt, ...] = ()
    cut: Literal["text", "call"] | None = None
    invalid: str = ""  # Why the model's answer was rejected.
    slip: Literal["thinking", "pause", "call_as_text", "echo", "only_thought", "refused"] | None = None
    stop: Stop | None = None  # Set if a hook blocked the answer.
    screened: bool = False  # The turn has hooks that must pass these calls.
    words: str = ""  # Digest of the text that came with the calls.
    contracts: dict[str, Contract] = Field(default_factory=dict)  # The contracts that a deploy has made stricter.
    sees_from: int = 0  # The request held no result from before this step.
    # A message has joined the transcript since this reply, which the workflow did not hear of at the time.
    outdated: bool = unwritten_if_empty(False)

    @property
    def is_answer(self) -> bool:
        return not (self.attempts or self.cut or self.invalid)


class Failed(Frozen):
    kind: Literal["failed"] = "failed"
    failure: Failure


class Degenerated(Frozen):
    kind: Literal["degenerated"] = "degenerated"
    where: str
    excerpt: str


class TruncatedEarly(Frozen):
    """A `length` finish with nothing to go on from."""

    kind: Literal["stunted"] = "stunted"
    tokens: int
    thinking: bool = False


class NeedsCompaction(Frozen):
    """Nothing was sent, because the context should be compacted first."""

    kind: Literal["crowded"] = "crowded"


class Halted(Frozen):
    """Nothing was sent, because a hook or the turn's named budget forbids it."""

    kind: Literal["halted"] = "halted"
    stop: Stop


class Uninterpreted(Frozen):
    """The reply is stored and charged, but the code that reads it failed."""

    kind: Literal["uninterpreted"] = "uninterpreted"
    cause: str


Answer = Replied | Failed | Degenerated | TruncatedEarly | NeedsCompaction | Halted | Uninterpreted


class ModelResult(Frozen):
    answer: Answer = Field(discriminator="kind")
    spent: Usage = Usage()


class Parked(Frozen):
    """What an activity gives in place of its result when the work goes on without it. A signal brings the result."""

    parked: bool


class Compactable(Frozen):
    shrinks: bool
    needs_summary: bool
    has_more: bool = unwritten_if_empty(False)  # Another part follows.


# Running a tool


class ShowCall(Frozen):
    slot: CallPosition
    edition: int = 0


class Review(Pending):
    needed: bool = True


class EditCall(Frozen):
    slot: CallPosition
    arguments: dict[str, Any]
    edition: int = 0


class Edited(Frozen):
    pending_id: str = ""
    attempt: Attempt | None = None
    problem: str = ""


class Decided(Frozen):
    """A person's answer to one call, as it was shown."""

    pending_id: str
    approved: bool
    by: str | None = None
    reason: str | None = None


class RunTool(Frozen):
    slot: CallPosition
    edition: int = 0
    decision: Decided | None = None
    warning: str = ""
    steered: bool = False  # A steering message waits, so the call must not run unless it has begun.
    seal: str = ""  # The key that opens the call's withheld result.
    may_park: bool = True
    quick: bool = False  # Stop waiting for the tool after a moment, so that the run fits in a local activity.

    @property
    def name(self) -> str:
        return f"call {self.slot} {self.decision and self.decision.pending_id}"


class AnswerCall(Frozen):
    """Answers a call without running a tool."""

    slot: CallPosition
    text: str = ""
    failed: bool = False
    refused: bool = False
    decision: Decided | None = None
    same_as: CallPosition | None = None
    child_id: str | None = None
    stop: Stop | None = None  # A hook blocked the sub-agent before it began.
    warning: str = ""


class Outstanding(Frozen):
    """A deferred call that has no result yet."""

    reason: str = ""
    until: str | None = None
    seconds: float = 0  # Until then, by the store's clock. Zero if the outcome can be collected now.


class CallResult(Frozen):
    outcome: Outcome = Outcome()
    runs: int = 0
    stop: Stop | None = None
    pending: Pending | None = None  # Nothing ran, because today's rules want this approved.
    unfinished: bool = False  # A quick run needs longer.
    fault: str = ""  # How `after_call` failed. The call's result is then withheld.
    seal: str = ""  # The key that opens that withheld result.
    subagent_usage: Usage | None = None
    unknown: tuple[str, ...] = ()  # The calls, here or in a sub-agent, whose real results may yet come.
    outstanding: Outstanding | None = unwritten_if_empty(None)
    # The model has been told that the call is still pending, and gets its outcome later.
    detached: bool = unwritten_if_empty(False)


class Screened(Frozen):
    refused: CallResult | None = None
    seal: str = ""  # The key that seals the call's result until `after_call` has passed it.


class Withdraw(Frozen):
    name: str  # The `name` of a `ModelRequest` or a `RunTool`.


class WorkFailure(Frozen):
    """How parked work failed. Its activity would have failed in the same way."""

    type: str | None = None
    message: str = ""


# Deferred calls


class Collect(Frozen):
    slot: CallPosition
    detach: bool = False  # If there is no outcome yet, the turn goes on without it.


class TakeResult(Frozen):
    arrived: Arrived
    step: int  # The last step of the turn that takes it.


class JobUsage(Frozen):
    """What a job has used of its limits. A job is a turn, with the turns that its deferred calls start."""

    usage: Usage = Usage()
    seconds_worked: float = 0


class ResultTaken(Frozen):
    ran: CallResult | None = None  # None if there was nothing for this turn to take.
    is_withdrawn: bool = False  # The job has been cancelled, so no model is asked on its account.
    used: JobUsage = JobUsage()


# Hearing from the user


class ReasonText(Frozen):
    text: str


class Incoming(Frozen):
    """A message for a turn that is under way."""

    message_id: str
    text: str = ""
    turn_id: str | None = None  # Set if the message came as a turn of its own, which holds the text.
    passed_down: bool = False  # This is a sub-agent's copy. The top turn is responsible for the message.
    superseded: bool = False  # A newer message has interrupted this one, so this one only joins the transcript.


class Offer(Frozen):
    """What a turn is told of a newer message in its conversation."""

    turn_id: str
    message_id: str
    if_busy: IfBusy
    fits: bool = False
    sent_at: float | None = None  # None means that the message was sent just now.
    result_of: str = unwritten_if_empty("")  # Set if it is a deferred call's outcome.


class Taken(Frozen):
    is_new: bool = False  # The turn now has the message. False if another turn had it first, or a hook stopped it.
    stop: Stop | None = None


class UserQuestion(Frozen):
    id: str
    text: str


class TakeAnswer(Frozen):
    slot: CallPosition
    answer: Incoming


OPEN = Operation("headway.open_turn", Open, Opened)
CHECK_QUEUE = Operation("headway.check_queue", Sender, Place)
LOOK_UP = Operation("headway.look_up_turn", Lookup, Turn)
PUBLISH = Operation("headway.publish_status", Publish, Published)
PUBLISH_UNADMITTED = Operation("headway.publish_unadmitted_status", Publish, Nothing)
GIVE_UP_PLACE = Operation("headway.give_up_place", GiveUpPlace, Published)
ADD_NOTE = Operation("headway.add_note", Note, Noted)
AMEND = Operation("headway.amend_settings", Amend, Amended)
REQUEST_CANCEL = Operation("headway.request_cancel", Nothing, Nothing)
NOTIFY = Operation("headway.notify", Turn, Nothing)
ASK_MODEL = Operation("headway.ask_model", ModelRequest, ModelResult)
JOIN_WAIT_LIST = Operation("headway.stand_in_line", JoinWaitList, Nothing)
PLAN_COMPACTION = Operation("headway.plan_compaction", Compact, Compactable)
DROP_RESULTS = Operation("headway.drop_old_results", Compact, Nothing)
SHOW_CALL = Operation("headway.show_call", ShowCall, Review)
SCREEN_CALL = Operation("headway.screen_call", ShowCall, Screened)
EDIT_CALL = Operation("headway.edit_call", EditCall, Edited)
RUN_TOOL = Operation("headway.run_tool", RunTool, CallResult)
ANSWER_CALL = Operation("headway.settle_call", AnswerCall, CallResult)
READ_PENDING = Operation("headway.read_pending", Turn, Turn)
TAKE_MESSAGE = Operation("headway.take_message", Incoming, Taken)
START_FOLLOW_UP = Operation("headway.start_sequel", Incoming, Nothing)
READ_QUESTION = Operation("headway.read_question", ShowCall, UserQuestion)
TAKE_ANSWER = Operation("headway.take_answer", TakeAnswer, Taken)
COLLECT = Operation("headway.collect_result", Collect, CallResult)
TAKE_RESULT = Operation("headway.take_result", TakeResult, ResultTaken)
WITHDRAW = Operation("headway.withdraw_work", Withdraw, Nothing)
SCREEN_REASON = Operation("headway.screen_reason", ReasonText, ReasonText)
CATCH_UP = Operation("headway.catch_up", Nothing, Nothing)
