"""Everything that a turn remembers.

`State` is the one object that crosses continue-as-new, which may come in the middle of any wait. Histories record these
classes as JSON, so no field's name or default may change.
"""

from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError
from temporalio import workflow

from headway._types.base import M, recorded
from headway._types.failure import Feature, Suspect
from headway._types.observation import Attempt, CallPosition
from headway._types.operations import Arrived, Compact, Incoming, Lineage, Replied, UserQuestion, WorkFailure
from headway._types.requests import DecisionRequest, Resume
from headway._types.settings import RULES, ActionType, Contract, Fallback, Settings
from headway._types.turn import Pending, Status, Stop, Turn, Usage, Waiting
from headway.policies.detector.progress import DetectorState
from headway.policies.models.fallback import ChainProgress, Wait
from headway.policies.turn.call_plans import Plan


class Unreadable(Exception):
    """This worker cannot go on with the turn, usually because a newer headway recorded it.

    Raising this fails the workflow task, so Temporal offers the task again, perhaps to another worker.
    """


class Inbox(BaseModel):
    """Signals that have arrived. Handlers only record here; the main loop acts."""

    # Cancelling and interrupting
    cancel: str | None = None  # The reason, once the turn has been told to cancel.
    gently: bool = False  # A newer message caused the cancel, so a running write may finish.
    # The newer turn that interrupts this one. The cancel waits until this turn's own message is in the transcript.
    interrupted_by: str | None = None
    superseded_by: str | None = None  # A newer turn whose message came while this one was stopped.
    superseded: Stop | None = None  # The stop to end with, when a newer message is the cause of the cancel.

    # Escalating and resuming
    escalate: str | None = None  # The reason, until the turn acts on the escalation.
    checked_reason: str | None = None  # The reason in `escalate`, once the hooks have passed it.
    resume: Resume | None = None
    late_results: list[str] = Field(default_factory=list)  # Calls that were given up, and whose results came later.

    # Approvals. Each of these holds the ids of pending calls.
    decisions: dict[str, tuple[bool, DecisionRequest]] = Field(default_factory=dict)  # True means approved.
    forwarded: list[str] = Field(default_factory=list)  # Edits that a sub-agent has yet to take or refuse.
    decided: list[str] = Field(default_factory=list)  # Recent decisions, so a second reviewer hears of the conflict.

    # The user's messages
    steering: list[Incoming] = Field(default_factory=list)  # These join the transcript before the next step.
    answers: dict[str, Incoming] = Field(default_factory=dict)  # By question id.
    heard: list[str] = Field(default_factory=list)  # The ids of recent messages, so that a repeat is ignored.
    left_over: list[Incoming] = Field(default_factory=list)  # Messages for a follow-up turn, or for the parent.

    # Wake-ups
    woken: bool = False  # A queued turn should check its place again.
    called_to: str | None = None  # The model whose wait list has woken this turn.
    # The results of parked requests and calls, as JSON, by the work's name. None means that no result came.
    ended_calls: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    failed_work: dict[str, WorkFailure] = Field(default_factory=dict)  # How parked work failed, by the work's name.
    nudges: int = 0  # Counts wake-ups that name no work. Each has all parked work dispatched again.

    # Deferred calls
    ready: list[str] = Field(default_factory=list)  # The positions of attached calls that may have their outcomes.
    arrived: list[Arrived] = Field(default_factory=list)  # Outcomes that join the transcript before the next step.
    gives_way: bool = False  # Someone waits for this turn to end, so it goes on without its deferred calls' outcomes.

    # From a sub-agent's parent
    detached: bool = False  # The parent has continued as new, so this turn must signal its own end to the parent.
    # Ignore Temporal's next cancel. Temporal cancels a child whose parent's run closes, even to continue as new.
    spare_cancel: bool = False


class Stopped(BaseModel):
    """A stop that the turn is waiting on."""

    stop: Stop
    deadline: float
    escalated: bool = False
    unknown: tuple[str, ...] = ()  # The calls whose late results would let the turn go on by itself.
    manager_turn: str | None = None  # Set while the manager is being asked.
    resume: Resume | None = None  # Set while the resume is being applied.


class Asking(BaseModel):
    """The progress of one step, or one summary, along the chain of models."""

    chain: ChainProgress
    may_compact: bool = True
    waited: float = 0  # The seconds spent waiting before the next request.
    after: str = ""  # What went wrong with the previous request, for display.
    not_before: float = 0  # The time at which a pause before the next request ends.
    since: float | None = None  # The time that gives this step its place on a wait list.
    wait: Wait | None = None  # Set while the turn waits for a model.
    number: int | None = None  # The serial number of the request that has been dispatched.
    charged: bool = False  # That request's usage has been counted, so reading its reply again must not count it.
    suspects: dict[str, list[Suspect]] = Field(default_factory=dict)  # What each model has refused the step for.


class Compacting(BaseModel):
    """A compaction that is under way."""

    wanted: Compact
    retry: ChainProgress | None = None  # After an overflow, the place in the chain from which the step goes on.
    asking: Asking | None = None  # The progress of the request for the summary.
    has_more: bool = False  # The history is summarised in parts, and this is not the last.


class StepProgress(BaseModel):
    """A reply whose calls are being worked through."""

    reply: Replied
    contracts: dict[str, Contract]
    edited: dict[int, Attempt] = Field(default_factory=dict)  # The calls that a person has changed, by position.
    batch: int = 0  # The index of the batch that is under way.
    screened: dict[int, str] = Field(default_factory=dict)  # The calls that hooks have passed, each with its seal.
    plans: dict[int, Plan] = Field(default_factory=dict)  # For the batch that is under way, by position.
    has_asked: bool = False  # The user has answered a question, so the reply's other calls are out of date.
    has_detached: bool = False  # A call is still pending, so the calls that were meant to follow it must not run.
    children: int = 0  # How many sub-agents this step has planned.
    stops: list[Stop] = Field(default_factory=list)
    unknown: list[str] = Field(default_factory=list)  # The calls whose outcomes are unknown.


class OwnPending(BaseModel):
    """A call of this turn's own that awaits approval."""

    call: Pending
    deadline: float
    refusals: int = 0  # How many edits of the call have been refused.


class OwnQuestion(BaseModel):
    """A question of this turn's own that awaits the user's answer."""

    question: UserQuestion
    deadline: float


class OwnWait(BaseModel):
    """A deferred call of this turn's own that the turn waits for."""

    shown: Waiting
    deadline: float


class ChildReport(BaseModel):
    """What a sub-agent needs of a person, or what else it waits for."""

    turn_id: str
    pending: tuple[Pending, ...] = ()
    question: UserQuestion | None = None
    is_answered: bool = False  # The sub-agent has been sent the answer, and has not reported since.
    stop: Stop | None = None
    waiting: Waiting | None = None
    is_idle: bool = False  # The sub-agent's status is WAITING.


class Child(BaseModel):
    """What a parent remembers of one open child turn."""

    passed_down: list[str] = Field(default_factory=list)  # The signals that the child must be sent only once.
    messages: list[str] = Field(default_factory=list)  # The ids of the steering messages sent to the child.
    detached: bool = False  # An earlier run of this turn started the child.
    ended: bool = False  # The child seems to have ended, so it should be looked up.
    looks: int = 0  # How often the timer has prompted a look-up, which sets the back-off.


class Ending(BaseModel):
    """How the turn will end, once the store has recorded it."""

    status: Status
    stop: Stop | None = None


# `State` inherits its fields from the classes below, rather than nesting them, so that its recorded JSON stays flat.


class _Opening(BaseModel):
    """How the turn was sent, how far it has got in its conversation's queue, and what opening it gave."""

    lineage: Lineage | None = None  # Set for a sub-agent or a manager.
    sent_at: float = 0  # When Temporal started the turn's first run.
    is_late: bool = False  # No worker picked the turn up promptly.
    admitted: bool = False  # The store has this turn under this id.
    started: bool = False  # The conversation's earlier turns have ended.
    looks: int = 0  # How often the turn has checked on the turn that it waits for.
    result_of: str = ""  # The deferred call whose outcome has started this turn, if one has.
    store: str = ""  # The id of the store that holds the turn.
    settings: Settings = Settings()
    edition: int = 0  # How often `resume` has amended the settings.
    patterns: dict[ActionType, str] = Field(default_factory=dict)  # Rules learned from the agent's past failures.
    tool_patterns: dict[str, str] = Field(default={}, exclude_if=lambda patterns: not patterns)  # Of one tool each.


class _Showing(BaseModel):
    """What the turn shows in the store and in Temporal."""

    turn: Turn
    asked: str = ""  # A preview of the user's message. It has nothing to do with `asking` or `asked_at`.
    unpublished: bool = False  # The store has yet to hear of the latest status.
    searchable: bool = False  # headway's search attributes are registered in the namespace.
    status_since: float = 0  # When the status last changed.


class _NextAction(BaseModel):
    """Where the turn stands. The first of these fields that is set says what the turn does next."""

    fault: Stopped | None = None  # An INTERNAL_ERROR. The fields below are kept, so `resume` goes on from them.
    ending: Ending | None = None
    stopped: Stopped | None = None
    action: Literal["compact", "clear"] | None = None  # The turn does this instead of answering a message.
    step: StepProgress | None = None
    compacting: Compacting | None = None
    asking: Asking | None = None


class _Awaiting(BaseModel):
    """The people, the calls and the child turns that the turn is waiting for."""

    own_pending: list[OwnPending] = Field(default_factory=list)
    own_question: OwnQuestion | None = None
    own_waits: dict[str, OwnWait] = Field(default_factory=dict)  # By the call's position.
    asked_at: float = 0  # When the shown question last changed. A message sent before then cannot answer it.
    children: dict[str, Child] = Field(default_factory=dict)  # By turn id.
    reports: list[ChildReport] = Field(default_factory=list)  # The latest from each child.
    waiting_below: Waiting | None = None  # The wait of a call or a descendant, as this turn last showed it.


class _Conversing(BaseModel):
    """What the turn carries from one model request to the next."""

    windows: dict[str, int] = Field(default_factory=dict)  # Context sizes learned from overflows, by model.
    refused: dict[str, list[Feature]] = Field(default_factory=dict)  # The features that each model has refused.
    has_answered: bool = False  # The model has answered, and only a steering message keeps the turn open.
    may_probe: bool = False  # After a resume from PROVIDERS_EXHAUSTED, a request may pass an open breaker.
    guidance: list[str] = Field(default_factory=list)  # Guidance that has yet to join the transcript.
    continuations: int = 0  # Replies that were cut off since the last one with calls.
    corrections: int = 0  # Answers that were rejected as invalid.


class _Calling(BaseModel):
    """What the turn carries from one step's calls to the next."""

    memory: DetectorState = DetectorState()  # The loop detector's.
    ran: tuple[str, ...] = ()  # The signatures of calls that need approval to run again.
    answered: CallPosition | None = None  # The last call whose result is in the store.
    has_waited: bool = False  # A call or a sub-agent of the present batch has waited, so the world may have changed.
    slow_reads: list[str] = Field(default_factory=list)  # `read` tools that were too slow for a local activity.


class _Recovering(BaseModel):
    """The turn's record of stops and outages."""

    consultations: int = 0  # How often the manager has been asked.
    resumes: int = 0  # How often the turn has gone on after a stop.
    refused_resumes: int = 0  # The `resume` update watches this to learn that it was refused.
    outage_since: float | None = None  # When the present wait for the store, or for the right worker, began.


class State(_Opening, _Showing, _NextAction, _Awaiting, _Conversing, _Calling, _Recovering):
    """The whole of a turn's state. The base classes group its fields by phase."""

    inbox: Inbox = Field(default_factory=Inbox)
    previous_run: str | None = None  # The run that passed this state on, which shows that the state is genuine.
    serial: int = 0  # The last number given to a request, a note, a compaction or a manager's turn.
    seconds_worked: float = 0  # The time spent RUNNING, up to `status_since`.

    @classmethod
    def from_arguments(cls, arguments: tuple[Any, ...]) -> "State":
        """Reads the state that a parent or an earlier run passes after the request. Anyone else's is ignored."""
        info = workflow.info()
        state = cls(turn=Turn(turn_id=info.workflow_id))
        match arguments[1:2]:
            case [dict(given)] if _is_from_an_earlier_run(given, info):
                state = read(cls, given)
            case [{"lineage": {"parent_id": parent_id} as lineage}] if (
                info.parent and info.parent.workflow_id == parent_id
            ):
                state.lineage = read(Lineage, lineage)  # Opening checks that the parent is a turn.
        state.adopt(state.settings)
        state.sent_at = state.sent_at or info.workflow_start_time.timestamp()
        return state

    @property
    def spent(self) -> Usage:
        return self.turn._spent

    @property
    def depth(self) -> int:
        return self.lineage.depth if self.lineage else 0

    @property
    def awaited(self) -> tuple[Pending, ...]:
        """The calls that await approval: this turn's own, and its descendants'."""
        return (*(own.call for own in self.own_pending), *(call for report in self.reports for call in report.pending))

    @property
    def is_wanted(self) -> bool:
        """Whether something has come to the conversation that should not have to wait for a deferred call."""
        return bool(self.inbox.steering or self.inbox.arrived or self.inbox.gives_way)

    def adopt(self, settings: Settings) -> None:
        """Takes the turn's settings, unless they follow newer rules than this worker knows."""
        if settings.rules > RULES:
            raise Unreadable(f"this turn follows version {settings.rules} of headway's rules; upgrade this worker")
        self.settings = settings

    def new_asking(self, policy: Fallback) -> Asking:
        patient = self.settings.rules >= 1  # Older rules have no wait lists.
        # The first step takes its place on a wait list from the time at which the message was sent.
        since = workflow.time() if self.turn.usage.steps else self.sent_at
        chain = ChainProgress(self.settings.chain, policy, patient=patient)
        return Asking(chain=chain, since=since if patient else None)

    def spend(self, usage: Usage) -> None:
        self.turn = self.turn.but(usage=self.turn.usage + usage)

    def spend_below(self, usage: Usage) -> None:
        """Adds what a sub-agent or a manager has used."""
        self.turn = self.turn.but(subagent_usage=self.turn.subagent_usage + usage)

    def next_serial(self) -> int:
        self.serial += 1
        return self.serial

    def stopped_by(self, stop: Stop, unknown: tuple[str, ...] = ()) -> Stopped:
        return Stopped(stop=stop, deadline=workflow.time() + self.settings.limits.max_wait_seconds, unknown=unknown)

    def start_afresh(self) -> None:
        """Resets the loop detector and the retry counts after a stop or a new message. Budgets stay spent."""
        self.memory = DetectorState()
        self.continuations = 0
        self.corrections = 0


def read(model: type[M], data: object) -> M:
    """Parses data that headway recorded, and raises `Unreadable` if it does not fit this version's model."""
    try:
        return recorded(model, data)
    except ValidationError as error:
        raise Unreadable(f"this worker cannot read the turn's history; upgrade it. {error}") from None


def _is_from_an_earlier_run(given: dict[str, Any], info: workflow.Info) -> bool:
    """Whether continue-as-new passed this state.

    A retry or a cron run also follows an earlier run, but has the arguments that someone else chose.
    """
    if not info.continued_run_id:
        return False
    if "previous_run" in given:
        return bool(given["previous_run"] == info.continued_run_id)
    return info.attempt == 1 and not info.cron_schedule  # 0.1 did not say which run it was.
