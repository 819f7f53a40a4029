"""A turn as its users see it."""

from enum import StrEnum
from typing import Any

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from headway._types.base import Frozen, unwritten_if_empty


class Status(StrEnum):
    """Where a turn stands. Each member is also a string, which equals its name.

    Attributes:
        QUEUED: It waits for a worker, or for an earlier turn of its conversation.
        RUNNING: It is asking a model or running tools.
        WAITING: It sleeps, or waits for a deferred call's result.
        AWAITING_APPROVAL: A person must approve or deny a call in `Turn.pending`.
        AWAITING_INPUT: The user must answer `Turn.question`.
        BLOCKED: It has stopped for the reason in `Turn.stop`, until someone resumes or cancels it.
        ESCALATED: It has stopped, and a manager or a person has been asked to decide.
        COMPLETED: It has ended with its answer in `Turn.output`.
        CANCELLED: It was cancelled, or a newer message replaced it.
        FAILED: It has ended without an answer, for the reason in `Turn.stop`.
    """

    QUEUED = "QUEUED"
    RUNNING = "RUNNING"
    WAITING = "WAITING"
    AWAITING_APPROVAL = "AWAITING_APPROVAL"
    AWAITING_INPUT = "AWAITING_INPUT"
    BLOCKED = "BLOCKED"
    ESCALATED = "ESCALATED"
    COMPLETED = "COMPLETED"
    CANCELLED = "CANCELLED"
    FAILED = "FAILED"

    @property
    def ended(self) -> bool:
        """Whether the turn is over for good: COMPLETED, CANCELLED or FAILED."""
        return self in (Status.COMPLETED, Status.CANCELLED, Status.FAILED)

    @property
    def needs_person(self) -> bool:
        """Whether the turn waits for an approval, an answer, or someone to resume it."""
        return self in (Status.AWAITING_APPROVAL, Status.AWAITING_INPUT, Status.BLOCKED, Status.ESCALATED)


STOPPED = (Status.BLOCKED, Status.ESCALATED)


class StopCode(StrEnum):
    """Why a turn has stopped, as `Turn.stop.code`. Each member is also a string, which equals its name.

    Attributes:
        LOOP_DETECTED: The model kept making calls that brought nothing new.
        DEGENERATE_OUTPUT: The replies repeated themselves, or never fitted the answer's type.
        OUTPUT_TRUNCATED: The output limit kept cutting the reply off.
        PROVIDERS_EXHAUSTED: Every model in the chain failed, and waiting did not help.
        CONTEXT_OVERFLOW: The request fits no model, even when compacted.
        CONTENT_POLICY: The provider refused the content.
        LIMIT_REACHED: One of the turn's limits, or its named budget, is spent.
        OUTCOME_UNKNOWN: A `write` began, and may or may not have happened.
        AGENT_BLOCKED: The model says that something is in its way.
        TOOL_BLOCKED: A tool raised `Blocked`, or an MCP server is unreachable.
        ESCALATION_REQUESTED: The model or a person asked for a decision.
        SUPERSEDED: The conversation went on without this turn.
        INVALID_INPUT: The input was bad, no live worker has the agent, or the turn was terminated.
        INTERNAL_ERROR: headway or the application's code has a fault.
        HOOK_BLOCKED: A hook raised `Blocked`, or kept refusing the answer.
    """

    LOOP_DETECTED = "LOOP_DETECTED"
    DEGENERATE_OUTPUT = "DEGENERATE_OUTPUT"
    OUTPUT_TRUNCATED = "OUTPUT_TRUNCATED"
    PROVIDERS_EXHAUSTED = "PROVIDERS_EXHAUSTED"
    CONTEXT_OVERFLOW = "CONTEXT_OVERFLOW"
    CONTENT_POLICY = "CONTENT_POLICY"
    LIMIT_REACHED = "LIMIT_REACHED"
    OUTCOME_UNKNOWN = "OUTCOME_UNKNOWN"
    AGENT_BLOCKED = "AGENT_BLOCKED"
    TOOL_BLOCKED = "TOOL_BLOCKED"
    ESCALATION_REQUESTED = "ESCALATION_REQUESTED"
    SUPERSEDED = "SUPERSEDED"
    INVALID_INPUT = "INVALID_INPUT"
    INTERNAL_ERROR = "INTERNAL_ERROR"
    HOOK_BLOCKED = "HOOK_BLOCKED"


class Stop(Frozen):
    """Why a turn cannot go on by itself: a `code` for programs, a `reason` for people, and lines of `evidence`."""

    code: StopCode
    reason: str
    evidence: tuple[str, ...] = ()

    def adding(self, line: str) -> "Stop":
        """Gives this stop with one more line of evidence. Only the latest 20 lines are kept."""
        return self.but(evidence=(*self.evidence[-19:], line))


class Usage(Frozen):
    """What a turn has used. `tool_calls` counts the calls that the model made, and `tool_runs` the tools' starts.

    `cost_usd` is None once any reply had no known price. Two usages can be added with `+`.
    """

    steps: int = 0
    model_requests: int = 0
    tool_calls: int = 0
    tool_runs: int = 0
    compactions: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    estimated_tokens: int = 0  # For replies whose provider reported no usage.
    cost_usd: float | None = 0.0  # None once any reply had no known price.

    @property
    def total_tokens(self) -> int:
        """Input and output tokens, with an estimate for replies that reported none."""
        return self.input_tokens + self.output_tokens + self.estimated_tokens

    def __add__(self, other: "Usage") -> "Usage":
        pairs = {name: (mine, getattr(other, name)) for name, mine in self}
        return Usage(**{name: None if None in pair else sum(pair) for name, pair in pairs.items()})  # type: ignore[arg-type]


class Pending(Frozen):
    """A call that awaits approval, with exactly the arguments that it will run with.

    Pass its `id` to `TurnHandle.approve` or `TurnHandle.deny`.
    """

    id: str
    tool: str
    arguments: dict[str, Any]
    partial: bool = unwritten_if_empty(False)
    """The arguments are only a preview. Temporal holds no more of long ones; headway's client fills them in."""
    problem: str = unwritten_if_empty("")
    """Why the last attempt to approve it was refused."""
    reason: str = unwritten_if_empty("")
    """Why its tool has asked for approval, if the tool raised `ApprovalRequired`."""


class Waiting(Frozen):
    """What an open turn is waiting for.

    Attributes:
        reason: The cause, in words for people.
        until: When the wait ends, in ISO 8601, if that is known.
        turn_id: The turn that this one waits for, if any.
        outage: Whether it waits for the store, for Temporal, or for a worker that can run it. It is False in a wait
            for a model.
    """

    reason: str
    until: str | None = None
    turn_id: str | None = None
    outage: bool = False


class OutstandingCall(Frozen):
    """A sleep or a deferred call whose outcome is still to come."""

    call_id: str
    turn_id: str
    """The turn whose `cancel` withdraws it."""
    reason: str
    until: str


class Turn(Frozen):
    """A turn at one moment. `model_dump(mode="json")` gives the JSON that commands print.

    Attributes:
        turn_id: The id that `Client.turn` takes.
        conversation_id: The conversation that it belongs to.
        message_id: The id of the message that it answers.
        agent: Its agent's name.
        owner: The conversation's owner, if it has one.
        labels: The labels that it was started with.
        status: Where it stands.
        revision: A number that rises whenever the status or the stop changes.
        output: The answer, once it is COMPLETED: text, or a value of the agent's `output` type.
        pending: The calls that await approval.
        question: What it has asked the user, while it is AWAITING_INPUT.
        question_id: That question's id.
        stop: Why it has stopped or failed, if it has.
        waiting: What it is waiting for, if anything.
        usage: What it has used itself.
        subagent_usage: What its sub-agents have used.
        earlier_usage: If a wake-up or a result started it, what the turns that it continues have used.
        started_at: When it started, in ISO 8601.
        ended_at: When it ended, in ISO 8601, or None while it is open.
    """

    turn_id: str
    conversation_id: str = ""
    message_id: str = ""
    agent: str = ""
    owner: str | None = Field(default=None, exclude_if=lambda owner: owner is None)  # The conversation's.
    labels: dict[str, str] = Field(default_factory=dict)
    status: Status = Status.QUEUED
    revision: int = 0
    output: Any = None
    # The model's own JSON for a typed answer, if that differs from `output`. The client makes the typed value from it,
    # and then removes it.
    output_source: SkipJsonSchema[str] = Field(default="", exclude_if=lambda source: not source, repr=False)
    pending: tuple[Pending, ...] = ()
    question: str | None = None
    question_id: str | None = None
    stop: Stop | None = None
    waiting: Waiting | None = None
    usage: Usage = Usage()
    subagent_usage: Usage = Usage()
    earlier_usage: Usage = Field(default=Usage(), exclude_if=lambda usage: usage == Usage())
    """For a turn that a wake-up or a result has started: what the turns that it continues have used of its limits."""
    started_at: str | None = None
    ended_at: str | None = None

    @property
    def _spent(self) -> Usage:
        """All that counts against the turn's limits."""
        return self.earlier_usage + self.usage + self.subagent_usage

    def _without_output(self) -> "Turn":
        return self.but(output=None, output_source="")


class InboxTurn(Turn):
    """A turn that needs a person, with the start of its `message`, and `since` when it has waited."""

    message: str
    """The start of the message that it answers."""
    since: str


class TurnFilter(Frozen):
    """Which turns to list. A field that is left empty lets every turn through."""

    statuses: frozenset[Status] = frozenset()
    agent: str | None = None
    conversation: str | None = None
    owner: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)

    def matches(self, turn: Turn) -> bool:
        return (
            (not self.statuses or turn.status in self.statuses)
            and self.agent in (None, turn.agent)
            and self.conversation in (None, turn.conversation_id)
            and self.owner in (None, turn.owner)
            and self.labels.items() <= turn.labels.items()
        )


class Event(Frozen):
    """Something that happened in a turn.

    Attributes:
        number: Numbers rise, with gaps. Pass the last that you saw as `after`, to go on from there.
        kind: Such as "text", "call" or "status". Ignore the kinds that you do not know.
        data: Plain JSON, whose fields are declared by `headway.events.DATA[kind]`.
        turn_id: The turn in which it happened.
    """

    number: int
    kind: str
    data: dict[str, Any]
    turn_id: str = ""
