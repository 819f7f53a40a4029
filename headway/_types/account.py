"""A turn with the account of what happened in it, as `show` gives it."""

from typing import Any, Literal

from headway._types.base import Frozen, unwritten_if_empty
from headway._types.records import Diagnosis, RequestRow
from headway._types.turn import OutstandingCall, Turn, Usage


class CallRow(Frozen):
    id: str
    step: int
    tool: str
    arguments: dict[str, Any]
    outcome: Literal["ok", "failed", "reused", "refused", "open"]
    runs: int = 0
    result: str = ""  # A preview.
    child_id: str | None = None
    late: bool = False  # The call's result came after the call had been given up.


class DecisionRow(Frozen):
    call_id: str
    step: int
    tool: str
    approved: bool
    by: str | None
    reason: str | None
    arguments: dict[str, Any] | None


class GuidanceRow(Frozen):
    before_step: int
    text: str


class OutcomeRow(Frozen):
    """The outcome of a deferred call that the conversation had gone on without."""

    before_step: int
    call_id: str
    tool: str
    failed: bool
    result: str  # A preview.


class CompactionRow(Frozen):
    before_step: int
    how: str
    unread_chars: int = unwritten_if_empty(0)  # Of a history that was too long.


class Repeats(Frozen):
    calls: int = 0
    runs: int = 0
    exact_repeats: int = 0
    target_repeats: int = 0


class Repetition(Frozen):
    kind: Literal["text_in_one_message", "tool_calls", "input_dispatched_again", "replayed_stream", "outward_send"]
    detail: str


class Growth(Frozen):
    cause: Literal["none", "history", "tool_output", "repetition"]
    detail: str


class Subagent(Turn):
    parent_id: str


class Account(Turn):
    """A turn with all that happened in it, as `headway show` prints it.

    Attributes:
        message: The message that the turn answers.
        requests: Each request to a model, with its outcome, size and cost.
        calls: Each call that the model made, with a preview of its result.
        decisions: People's approvals and denials.
        guidance: What people told the turn when they resumed it.
        outcomes: The outcomes of deferred calls that the conversation had gone on without.
        outstanding: The sleeps and deferred calls whose outcomes are still to come.
        tools: For each tool, how often it was called, run and repeated.
        compactions: When and how the context was compacted.
        repeated: Whatever happened more than once, in words.
        growth: What made the largest request large.
        subagents: The turns of its sub-agents, at every depth.
        conversation_usage: What the whole conversation has used, sub-agents included.
        diagnosis: The latest result of `headway diagnose`, if that has been run.
    """

    message: str
    requests: tuple[RequestRow, ...]
    calls: tuple[CallRow, ...]
    decisions: tuple[DecisionRow, ...]
    guidance: tuple[GuidanceRow, ...]
    outcomes: tuple[OutcomeRow, ...] = unwritten_if_empty(())
    outstanding: tuple[OutstandingCall, ...] = unwritten_if_empty(())
    tools: dict[str, Repeats]
    compactions: tuple[CompactionRow, ...]
    repeated: tuple[Repetition, ...]
    growth: Growth
    subagents: tuple[Subagent, ...]
    conversation_usage: Usage
    diagnosis: Diagnosis | None

    def as_json(self) -> dict[str, Any]:
        """Gives the plain JSON that `headway show --json` prints, without the requests' internal fields."""
        return self.model_dump(mode="json", exclude={"requests": {"__all__": {"kind", "asked"}}})
