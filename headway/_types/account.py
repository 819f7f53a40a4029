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
        return self.model_dump(mode="json", exclude={"requests": {"__all__": {"kind", "asked"}}})
