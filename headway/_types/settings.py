"""The settings that decide how a turn runs. They are resolved once, and recorded."""

from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from headway._types.base import Frozen, Strict, unwritten_if_empty
from headway._types.failure import ErrorClass
from headway._types.files import FileRef

Effect = Literal["read", "poll", "idempotent", "write"]
Approval = Literal["never", "repeat", "always"]
OnStuck = Literal["block", "escalate", "fail"]
IfBusy = Literal["queue", "steer", "interrupt", "reject"]

YEAR = 365 * 86400

# A turn keeps the rules that it opened with, so that its history replays. To change a decision, raise this, and keep
# the old decision for turns with a lower number.
RULES = 2


class ActionType(StrEnum):
    """A kind of action. The detector counts the failures of one kind together."""

    GIT_OPERATION = "git_operation"
    K8S_OPERATION = "k8s_operation"
    CI_CD = "ci_cd"
    CODE_CHANGE = "code_change"
    COMMAND = "command"
    TOOL_USE = "tool_use"
    TASK_REFLECTION = "task_reflection"
    UNKNOWN = "unknown"

    @property
    def bookkeeping(self) -> bool:
        return self in (ActionType.TASK_REFLECTION, ActionType.UNKNOWN)


class Limits(Strict):
    """Bounds on a turn, and on each of its requests. Pass it as an agent's `limits`.

    A turn that reaches one of the first four stops with LIMIT_REACHED. What its sub-agents use counts too.

    Args:
        max_steps: Replies from a model.
        max_total_tokens: Input and output tokens together.
        max_cost_usd: Cost in US dollars. With this set, a model that has no known price stops the turn.
        max_seconds: Time spent RUNNING.
        context_tokens: The context window. The smaller of this and the model's counts.
        reserve_for_output: Tokens of the window to keep free for the reply. By default it is `max_output_tokens`, or
            else a quarter of the window, up to 8,192.
        max_output_tokens: The limit on one reply.
        compact_ratio: How full the window may get before older messages are summarised. It is a share of the tokens
            that `reserve_for_output` leaves.
        keep_recent: How many of the latest messages a compaction keeps, if they fit.
        max_result_chars: How much of a tool's result the model gets at once.
        max_depth: How deeply sub-agents may nest.
        max_fan_out: How many sub-agents one step may start.
        max_escalations: How often a manager is asked before a person is.
        max_wait_seconds: The longest wait for a person, a sleep or a deferred result.

    Raises:
        pydantic.ValidationError: A limit is unknown or out of range, or the output's limits do not fit the window.
    """

    max_steps: PositiveInt = 50
    max_total_tokens: PositiveInt | None = None
    max_cost_usd: PositiveFloat | None = None
    max_seconds: PositiveFloat | None = None

    context_tokens: PositiveInt | None = None
    reserve_for_output: PositiveInt | None = None
    max_output_tokens: PositiveInt | None = None
    compact_ratio: float = Field(default=0.8, gt=0, le=1)
    keep_recent: NonNegativeInt = 6
    max_result_chars: int = Field(default=16_000, ge=200)

    max_depth: int = Field(default=3, ge=0, le=10)
    max_fan_out: int = Field(default=8, ge=1, le=64)
    max_escalations: NonNegativeInt = 2
    max_wait_seconds: float = Field(default=7 * 86400, gt=0, le=YEAR)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in ("reserve_for_output", "max_output_tokens"):
            if self.context_tokens and (getattr(self, name) or 0) >= self.context_tokens:
                raise ValueError(f"{name} leaves no room for input; make it smaller than context_tokens")
        if self.reserve_for_output and (self.max_output_tokens or 0) > self.reserve_for_output:
            raise ValueError("max_output_tokens is larger than reserve_for_output, which must hold it")
        return self


class Rule(Strict):
    """What follows one class of error: so many retries, then the next model or a stop."""

    retries: int = Field(default=0, ge=0, le=10)
    then: Literal["model", "stop"] = "model"


class Fallback(Strict):
    """When a failed request is retried, and how long a step waits once every model has failed."""

    rules: dict[ErrorClass, Rule] = Field(default_factory=dict)  # Overrides of `policies.models.fallback.RULES`.
    backoff_seconds: float = Field(default=1, gt=0, le=60)
    short_hint_seconds: NonNegativeFloat = 10
    deadline_seconds: float = Field(default=120, ge=0, le=YEAR)
    late_requests: int | None = Field(default=None, ge=0, le=100)  # If unset, only the deadline bounds these requests.

    @model_validator(mode="after")
    def _never_resends_a_bad_request(self) -> Self:
        if self.rules.get(ErrorClass.BAD_REQUEST, Rule()).retries:
            raise ValueError("a bad_request is never sent again unchanged; set its retries to 0")
        return self


class Breaker(Strict):
    """The settings of the circuit breakers, from `[breaker]`. `failure.Breaker` is one breaker's state."""

    failures: PositiveInt = 3
    cooldown_seconds: float = Field(default=30, gt=0, le=YEAR)
    probe_seconds: float = Field(default=1, gt=0, le=YEAR)
    max_seconds: float = Field(default=900, gt=0, le=YEAR)


class Thresholds(Strict):
    """The repeat detector's settings."""

    same_runs: int = Field(default=3, ge=1, le=100)
    repeated_calls: int = Field(default=3, ge=1, le=100)
    stale_calls: int = Field(default=4, ge=1, le=100)
    failures: int = Field(default=5, ge=1, le=100)
    recent: int = Field(default=10, ge=1, le=100)
    window: int = Field(default=15, ge=1, le=100)
    stuck_windows: PositiveInt = 2
    reasons: int = Field(default=3, ge=0, le=100)
    refusals: PositiveInt = 3
    poll_seconds: NonNegativeFloat = 1800
    repeated_chars: int = Field(default=1200, ge=200)


class Contract(Frozen):
    """What the workflow must know of a tool."""

    effect: Effect = "write"
    approval: Approval = "never"
    timeout: float = 300
    agent: str | None = None  # Set when the tool is a sub-agent.
    asks: bool = False  # The tool asks the user, whose answer is its result.
    condition: str = ""  # A digest of the function that says whether a call needs approval.
    allow: tuple[str, ...] = ()  # Command lines that need no approval.


class Settings(Frozen):
    """What the workflow needs of a turn's definition. It is recorded in the history when the turn opens."""

    rules: int = 0
    chain: tuple[str, ...] = ()
    limits: Limits = Limits()
    fallback: Fallback = Fallback()
    detector: Thresholds = Thresholds()
    contracts: dict[str, Contract] = Field(default_factory=dict)
    manager: str | None = None
    on_stuck: OnStuck = "block"
    notify: bool = False
    previews: bool = True
    has_controls: bool = True
    heartbeat_seconds: float = 1


class ToolSpec(Frozen):
    name: str
    description: str
    parameters: dict[str, Any]


class TracePlace(Frozen):
    """A turn's span and its parent, as W3C traceparents."""

    own: str
    parent: str | None = None


class TurnSpec(Frozen):
    """Everything that a turn's activities need. It stays in the store; only `settings` enters history."""

    agent: str
    settings: Settings
    unopened: bool = False  # The row only keeps a message's place in the queue, until a worker opens the turn.
    instructions: str = ""
    tools: tuple[ToolSpec, ...] = ()
    ancestors: tuple[str, ...] = ()  # The agents above this turn, from the top. Their hooks apply to this turn too.
    hooked: tuple[str, ...] = ()  # The agents, among those and the turn's own, that had hooks when the turn opened.
    consulted: bool = False  # This is a manager's turn, and its answer is guidance.
    typed: bool = False  # The answer is validated, which needs a worker that has the turn's agent.
    controls: Literal["always", "when_needed", "never"] = "always"
    output_schema: dict[str, Any] | None = None
    files: tuple[FileRef, ...] = ()  # The files that came with the turn's message.
    protects_own_files: bool = True
    chosen_models: tuple[str, ...] | None = None  # The models that the turn was started with, if recorded.
    chosen_on_stuck: OnStuck | None = None
    chosen_limits: dict[str, float] = Field(default_factory=dict)
    if_busy: IfBusy = "queue"
    budget: str | None = None
    workspace: str = "."
    context: Any = None
    trace: TracePlace | None = None
    task_queue: str = unwritten_if_empty("")  # 0.2 did not record it.
    # These two are set if a deferred call's outcome has started the turn: that call's `DeferredCall.id` and `job_id`.
    result_of: str = unwritten_if_empty("")
    job_id: str = unwritten_if_empty("")
    origin: dict[str, str] = Field(default_factory=dict)  # Version, surface and platform, for reports.
