"""A call whose result comes later, as the store keeps it. `_store/ledger/deferring.py` explains its life."""

from dataclasses import dataclass
from typing import Literal

from headway._types.base import Frozen
from headway._types.files import FileRef
from headway._types.id_lengths import CALL_ID_CHARS, DEFERRED_ID_CHARS
from headway._types.observation import CallPosition
from headway._types.operations import JobUsage, Outstanding
from headway._types.stored import StoredTurn, call_key
from headway._types.text import instant


def deferred_id(turn: StoredTurn, call_id: str) -> str:
    """Begins with the call's id, by which the call is found. The rest tells it from other turns' calls with that id."""
    return (call_id + call_key(turn, call_id))[:DEFERRED_ID_CHARS]


def call_id_in(deferred_id: str) -> str:
    return deferred_id[:CALL_ID_CHARS]


class Terms(Frozen):
    """What a call waits for, and for how long."""

    reason: str = ""
    reason_for_temporal: str = ""  # The same, unless previews are off.
    seconds: float = 0
    is_timer: bool = False  # The call waits only for time to pass, so reaching its deadline is its success.
    client: bool = False
    note: str = ""  # From headway to the model, beside the result.
    approved_by: str | None = None


class Given(Frozen):
    """A result from outside. No hook has checked it yet."""

    text: str
    failed: bool = False
    files: tuple[FileRef, ...] = ()


class DeferredCall(Frozen):
    id: str
    turn_id: str  # The turn that made the call, which may be a sub-agent's.
    slot: CallPosition
    top_turn_id: str
    conversation_id: str  # The top turn's.
    job_id: str  # The id of the turn that a user's message started, and that the top turn is or continues.
    signature: str = ""
    state: Literal["attached", "detached", "closed"] = "attached"
    terms: Terms = Terms()
    deadline: float | None = None  # None before the tool has returned, and once a write's outcome is unknown.
    has_result: bool = False
    is_withdrawn: bool = False
    deliveries: int = 0  # How many turns have been started for it before the present one.
    used: JobUsage = JobUsage()

    @property
    def message_id(self) -> str:
        """The message id of the turn that delivers the outcome. It is derived, so that starting twice is safe."""
        return f"result-{self.id}-{self.deliveries + 1}"

    def has_outcome_at(self, now: float) -> bool:
        return self.has_result or (self.deadline is not None and self.deadline <= now)

    def outstanding(self, now: float) -> Outstanding:
        if self.has_result or self.state == "closed" or self.deadline is None or self.deadline <= now:
            return Outstanding()
        return Outstanding(
            reason=self.terms.reason_for_temporal, until=instant(self.deadline), seconds=self.deadline - now
        )


@dataclass(frozen=True)
class Standing:
    """A deferred call at one moment."""

    call: DeferredCall
    given: Given | None
    outstanding: Outstanding
