"""The tools that headway itself offers a model. One row says all there is to say of each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from headway._types.errors import InvalidInput
from headway._types.settings import ActionType, ToolSpec
from headway._types.turn import StopCode

EXPLAIN_RETRY = "explain_retry"
SPLIT_TASK = "split_task"
MARK_BLOCKED = "mark_blocked"
ESCALATE = "escalate"
READ_RESULT = "read_result"


@dataclass(frozen=True)
class ControlTool:
    description: str
    arguments: Mapping[str, str]  # Each one's JSON type.
    action: ActionType | None = None
    stops: StopCode | None = None

    def spec(self, name: str) -> ToolSpec:
        properties = {argument: {"type": kind} for argument, kind in self.arguments.items()}
        parameters = {"type": "object", "properties": properties, "required": list(properties)}
        return ToolSpec(name=name, description=self.description, parameters=parameters)

    def checked(self, written: Mapping[str, Any]) -> dict[str, Any]:
        """Raises UsageError, worded for the model."""
        read = {"string": _text, "integer": _count}
        return {name: read[kind](written, name) for name, kind in self.arguments.items()}


def subagent(description: str = "") -> ControlTool:
    return ControlTool(description, {"task": "string"})


def _reflection(description: str, stops: StopCode | None = None) -> ControlTool:
    return ControlTool(description, {"reason": "string"}, ActionType.TASK_REFLECTION, stops)


CONTROL_TOOLS = {
    EXPLAIN_RETRY: _reflection("When asked, say why your next attempt will differ."),
    SPLIT_TASK: subagent("When stuck, hand one smaller part to a fresh copy of yourself."),
    MARK_BLOCKED: _reflection("Stop, because something that you cannot fix is in the way.", StopCode.AGENT_BLOCKED),
    ESCALATE: _reflection("Stop, and ask a manager or a person to decide.", StopCode.ESCALATION_REQUESTED),
    READ_RESULT: ControlTool(
        "Read another part of a large result, without running its tool again.", {"id": "string", "offset": "integer"}
    ),
}


def stop_code(tool: str) -> StopCode | None:
    return CONTROL_TOOLS[tool].stops if tool in CONTROL_TOOLS else None


def _text(written: Mapping[str, Any], name: str) -> str:
    if not isinstance(value := written.get(name), str) or not value.strip():
        raise InvalidInput(f"bad arguments: {name} is required, as text")
    return value


def _count(written: Mapping[str, Any], name: str) -> int:
    if not isinstance(value := written.get(name, 0), int) or value < 0:
        raise InvalidInput(f"bad arguments: {name} must be a whole number, from 0")
    return value
