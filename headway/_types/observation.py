"""What the repeat detector sees of a tool call. It is small enough for workflow history."""

from typing import Literal

from headway._types.base import Frozen
from headway._types.settings import ActionType


class CallPosition(Frozen):
    """Where a call stands in its turn. Providers send empty and reused ids, so this is the key."""

    step: int
    position: int

    def __str__(self) -> str:
        return f"{self.step}.{self.position}"


class Attempt(Frozen):
    """A call that the model asked for, validated, normalised and signed."""

    tool: str
    signature: str
    preview: str
    action: ActionType = ActionType.TOOL_USE
    shell: Literal["runs", "waits"] | None = None  # Set when the call carries a shell line.
    # What the call does, as far as its name and arguments show.
    does: Literal["changes", "searches", "looks"] | None = None
    essence: str = ""  # The call's signature without the arguments that only comment on it, if it has any.
    file: str = ""  # A digest of the file that the call reads.
    in_part: bool = False  # The call asks for only part of that file.
    valid: bool = True
    reason: str = ""  # The argument of a control tool.


class Outcome(Frozen):
    digest: str = ""  # A digest of the result without its noise, such as ids and times.
    ids: str = ""  # A digest of those ids and times. They count as content when different calls are compared.
    failed: bool = False
    hollow: bool = False  # The result holds no data.
    cut: bool = False  # The result says that there is more.
    error: str = ""
    says: Literal["much", "little", "nothing_found", "outage", "under_way"] = "much"

    @property
    def went_wrong(self) -> bool:
        """Whether the call failed. A search that fails only because nothing matched does not count."""
        return self.failed and self.says != "nothing_found"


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
