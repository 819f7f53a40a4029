"""What the repeat detector sees of a tool call. It is small enough for workflow history."""

from typing import Literal

from headway._types.base import Frozen, unwritten_if_empty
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
    # The call lets time pass. It does only that, or it then looks at something.
    pause: Literal["only", "then_looks"] | None = unwritten_if_empty(None)
    checks: bool = unwritten_if_empty(False)  # Its name or its shell line says that it asks how something stands.
    part_of: str = unwritten_if_empty("")  # Its signature without the arguments that give a range, if it has any.
    writes_file: bool = unwritten_if_empty(False)  # Its arguments name a file and carry the text to put there.


class Outcome(Frozen):
    digest: str = ""  # A digest of the result without its noise, such as ids and times.
    ids: str = ""  # A digest of those ids and times. They count as content when different calls are compared.
    failed: bool = False
    hollow: bool = False  # The result holds no data.
    cut: bool = False  # The result says that there is more.
    error: str = ""
    says: Literal["much", "little", "nothing_found", "outage", "under_way"] = "much"
    not_ready: bool = unwritten_if_empty(False)  # The result says that something is still on its way.
    ageless: str = unwritten_if_empty("")  # The digest of a listing without its ages, if it shows any.
    # A digest of the error, wherever it happened. It is also set for an error that was not marked as a failure.
    cause: str = unwritten_if_empty("")
    absent: bool = unwritten_if_empty(False)  # The error only says that what was asked for is not there.
    no_such_tool: bool = unwritten_if_empty(False)  # The error says that the tool itself is not there.
    sample: str = unwritten_if_empty("")  # Of the result's phrases, by which a part of it is recognised.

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
    tool: str = unwritten_if_empty("")  # Set when the action type is too broad to say which calls are meant.
