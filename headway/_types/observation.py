"""What the repeat detector sees of a tool call. It is small enough for workflow history."""

from typing import Literal

from headway._types.base import Frozen
from headway._types.settings import ActionType


class Attempt(Frozen):
    """A call that the model asked for, validated, normalised and signed."""

    tool: str
    signature: str
    preview: str
    action: ActionType = ActionType.TOOL_USE
    shell: Literal["runs", "waits"] | None = None  # Set when the call carries a shell line.
    valid: bool = True
    reason: str = ""  # The argument of a control tool.


class Outcome(Frozen):
    digest: str = ""  # Of the result without its noise.
    failed: bool = False
    error: str = ""
    says: Literal["much", "little", "nothing_found", "outage"] = "much"


class Observation(Frozen):
    step: int
    attempt: Attempt
    outcome: Outcome


class Pattern(Frozen):
    """A kind of action that tends to fail for an agent."""

    agent: str
    action_type: ActionType
    failures: int
    attempts: int
    confidence: float
    rule: str
    updated_at: float
