"""All that a turn remembers. This one object crosses continue-as-new, which may come in the middle of any wait."""

from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError
from temporalio import workflow

from headway._types.base import M, recorded
from headway._types.failure import Feature
from headway._types.observation import Attempt, CallPosition
from headway._types.operations import Compact, Incoming, Lineage, Replied, UserQuestion, WorkFailure
from headway._types.requests import DecisionRequest, Resume
from headway._types.settings import RULES, ActionType, Contract, Fallback, Settings
from headway._types.turn import Pending, Status, Stop, Turn, Usage, Waiting
from headway.policies.detector.progress import DetectorState
from headway.policies.models.fallback import ChainProgress, Wait
from headway.policies.turn.call_plans import Plan


class Unreadable(Exception):
    """A newer headway recorded this. The workflow task fails, and so goes to another worker."""


class Inbox(BaseModel):
    """Signals that have arrived. Handlers only record here; the main loop acts."""

    cancel: str | None = None
    escalate: str | None = None
    checked_reason: str | None = None  # The reason in `escalate`, once the hooks have passed it.
    resume: Resume | None = None
    superseded_by: str | None = None
    superseded: Stop | None = None  # Set when that has ended it while a sub-agent was open.
    decisions: dict[str, tuple[bool, DecisionRequest]] = Field(default_factory=dict)
    forwarded: list[str] = Field(default_factory=list)  # Edits that a sub-agent has yet to take or refuse.
    decided: list[str] = Field(default_factory=list)  # The latest, so that a second reviewer can be told.
    gently: bool = False  # It is a newer message that cancels it, so a running write may finish.
    interrupted_by: str | None = None  # That waits until its own message is in the transcript.
    steering: list[Incoming] = Field(default_factory=list)
    answers: dict[str, Incoming] = Field(default_factory=dict)  # By question.
    heard: list[str] = Field(default_factory=list)  # The latest messages' ids.
    left_over: list[Incoming] = Field(default_factory=list)  # Each is to be started as a turn of its own.
    woken: bool = False
    # The results of parked work, as JSON, by the work's name. None stands for work that has failed.
    ended_calls: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    failed_work: dict[str, WorkFailure] = Field(default_factory=dict)
    nudges: int = 0  # Each says to dispatch all parked work again, since its worker may be gone.
    called_to: str | None = None  # The model whose line it has reached the front of.
    late_results: list[str] = Field(default_factory=list)
    detached: bool = False  # Its parent has continued as new, and hears of its end only by being told.
    spare_cancel: bool = False  # Temporal cancels a child whose parent's run closes, even to continue as new.


class Stopped(BaseModel):
    stop: Stop
    deadline: float
    escalated: bool = False
    unknown: tuple[str, ...] = ()  # The calls whose late results would let it go on.
    manager_turn: str | None = None  # Set while the manager is being asked.
    resume: Resume | None = None  # Set while it is being taken.


class Asking(BaseModel):
    """A step on its way along the chain."""

    chain: ChainProgress
    may_compact: bool = True
    waited: float = 0
    after: str = ""
    not_before: float = 0
    since: float | None = None
    wait: Wait | None = None
    number: int | None = None  # Of the request that has been dispatched.
    charged: bool = False


class Compacting(BaseModel):
    wanted: Compact
    retry: ChainProgress | None = None  # After an overflow, where the step goes on.
    asking: Asking | None = None  # For the summary.


class StepProgress(BaseModel):
    """A reply whose calls are being worked through."""

    reply: Replied
    contracts: dict[str, Contract]
    edited: dict[int, Attempt] = Field(default_factory=dict)  # The calls that a person has changed, by position.
    batch: int = 0
    screened: dict[int, str] = Field(default_factory=dict)  # The calls that hooks have passed, each with its seal.
    plans: dict[int, Plan] = Field(default_factory=dict)  # For the batch that is under way, by position.
    has_asked: bool = False  # Its other calls were made without the user's answer.
    children: int = 0
    stops: list[Stop] = Field(default_factory=list)
    unknown: list[str] = Field(default_factory=list)


class OwnPending(BaseModel):
    call: Pending
    deadline: float
    refusals: int = 0


class OwnQuestion(BaseModel):
    question: UserQuestion
    deadline: float


class ChildReport(BaseModel):
    """What a sub-agent needs of a person, or which model it waits for."""

    turn_id: str
    pending: tuple[Pending, ...] = ()
    question: UserQuestion | None = None
    is_answered: bool = False  # It has been sent the answer, and has yet to say that it has it.
    stop: Stop | None = None
    waiting: Waiting | None = None


class Child(BaseModel):
    passed_down: list[str] = Field(default_factory=list)
    messages: list[str] = Field(default_factory=list)  # The ids of the steering ones that it has been sent.
    detached: bool = False  # An earlier run started it.
    ended: bool = False
    looks: int = 0


class Ending(BaseModel):
    status: Status
    stop: Stop | None = None


class State(BaseModel):
    turn: Turn
    lineage: Lineage | None = None
    inbox: Inbox = Field(default_factory=Inbox)
    previous_run: str | None = None
    sent_at: float = 0
    is_late: bool = False  # No worker picked it up promptly.
    admitted: bool = False  # The store has this turn under this id.
    started: bool = False  # Its conversation's earlier turns have ended.
    unpublished: bool = False  # The store has yet to hear of the latest status.
    searchable: bool = False
    asked: str = ""
    store: str = ""
    settings: Settings = Settings()
    edition: int = 0
    patterns: dict[ActionType, str] = Field(default_factory=dict)

    # Where it stands. The first of these that is set says what it does next.
    fault: Stopped | None = None
    ending: Ending | None = None
    stopped: Stopped | None = None
    action: Literal["compact", "clear"] | None = None
    step: StepProgress | None = None
    compacting: Compacting | None = None
    asking: Asking | None = None

    own_pending: list[OwnPending] = Field(default_factory=list)
    own_question: OwnQuestion | None = None
    asked_at: float = 0
    children: dict[str, Child] = Field(default_factory=dict)
    reports: list[ChildReport] = Field(default_factory=list)
    waiting_below: Waiting | None = None  # As last shown.

    memory: DetectorState = DetectorState()
    ran: tuple[str, ...] = ()  # Calls that need approval to run again.
    answered: CallPosition | None = None  # The last call whose result is in the store.
    slow_reads: list[str] = Field(default_factory=list)
    windows: dict[str, int] = Field(default_factory=dict)
    refused: dict[str, list[Feature]] = Field(default_factory=dict)  # By model.
    has_answered: bool = False  # It would have ended, but for a steering message.
    may_probe: bool = False
    guidance: list[str] = Field(default_factory=list)  # Yet to join the transcript.

    serial: int = 0
    continuations: int = 0
    corrections: int = 0
    consultations: int = 0
    refused_resumes: int = 0
    resumes: int = 0
    looks: int = 0  # At the turn that it waits for.
    seconds_worked: float = 0
    status_since: float = 0
    outage_since: float | None = None

    @classmethod
    def from_arguments(cls, arguments: tuple[Any, ...]) -> "State":
        """A parent, or an earlier run, passes the state after the request. From anyone else it is ignored."""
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
        return self.turn.usage + self.turn.subagent_usage

    @property
    def depth(self) -> int:
        return self.lineage.depth if self.lineage else 0

    @property
    def awaited(self) -> tuple[Pending, ...]:
        """The calls that await approval: its own, and its descendants'."""
        return (*(own.call for own in self.own_pending), *(call for report in self.reports for call in report.pending))

    def adopt(self, settings: Settings) -> None:
        if settings.rules > RULES:
            raise Unreadable(f"this turn follows version {settings.rules} of headway's rules; upgrade this worker")
        self.settings = settings

    def new_asking(self, policy: Fallback) -> Asking:
        patient, since = self.settings.rules >= 1, workflow.time() if self.turn.usage.steps else self.sent_at
        return Asking(
            chain=ChainProgress(self.settings.chain, policy, patient=patient), since=since if patient else None
        )

    def spend(self, usage: Usage) -> None:
        self.turn = self.turn.but(usage=self.turn.usage + usage)

    def spend_below(self, usage: Usage) -> None:
        self.turn = self.turn.but(subagent_usage=self.turn.subagent_usage + usage)

    def next_serial(self) -> int:
        self.serial += 1
        return self.serial

    def stopped_by(self, stop: Stop, unknown: tuple[str, ...] = ()) -> Stopped:
        return Stopped(stop=stop, deadline=workflow.time() + self.settings.limits.max_wait_seconds, unknown=unknown)

    def start_afresh(self) -> None:
        """After guidance. Budgets are not counters, and stay spent."""
        self.memory, self.continuations, self.corrections = DetectorState(), 0, 0


def read(model: type[M], data: object) -> M:
    try:
        return recorded(model, data)
    except ValidationError as error:
        raise Unreadable(f"this worker cannot read the turn's history; upgrade it. {error}") from None


def _is_from_an_earlier_run(given: dict[str, Any], info: workflow.Info) -> bool:
    """A retry or a cron run also follows an earlier run, but has the arguments that someone else chose."""
    if not info.continued_run_id:
        return False
    if "previous_run" in given:
        return bool(given["previous_run"] == info.continued_run_id)
    return info.attempt == 1 and not info.cron_schedule  # 0.1 did not say which run it was.
