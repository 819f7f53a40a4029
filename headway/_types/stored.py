"""What the ledger gives of a turn, a call and a worker."""

from dataclasses import dataclass

from headway._types.base import Frozen
from headway._types.observation import Attempt, CallPosition
from headway._types.records import Holder, Reply, Result, ToolCall, Withheld
from headway._types.settings import Contract, TurnSpec
from headway._types.text import digest
from headway._types.turn import Turn

# A stamp is the length of the history that a workflow task saw, times this, plus a count within the task.
STAMPS_IN_A_TASK = 1 << 20


@dataclass(frozen=True)
class Namespace:
    """A namespace on one Temporal server. Several may share a store."""

    id: str  # Temporal's own, which is the same whatever address reaches the server.
    description: str  # Its name and an address, for people.


@dataclass(frozen=True)
class StoredTurn:
    view: Turn
    message: str
    spec: TurnSpec
    fingerprint: str
    root_conversation_id: str
    parent_id: str | None
    started_at: float
    namespace: Namespace | None = None  # Where the turn's workflow runs. 0.2 did not record it.

    @property
    def id(self) -> str:
        return self.view.turn_id


def call_key(turn: StoredTurn, call_id: str) -> str:
    return digest(turn.id, turn.started_at, call_id, length=32)


@dataclass(frozen=True)
class StoredCall:
    turn: StoredTurn
    slot: CallPosition
    reply: Reply
    result: Result | None
    call: ToolCall  # The call as it will run. A reviewer or a deploy may have changed what the model wrote.
    attempt: Attempt
    contract: Contract
    starts: int = 0
    withheld: Withheld | None = None
    approved: bool = False
    diff: str = ""  # The change to a file, as the call's reviewer was shown it.

    @property
    def key(self) -> str:
        """The call's idempotency key."""
        return call_key(self.turn, self.call.id)

    @property
    def is_revised(self) -> bool:
        """Whether the call's arguments differ from those in the model's reply."""
        original = self.reply.calls[self.slot.position]
        return (self.call.arguments, self.call.source) != (original.arguments, original.source)


@dataclass(frozen=True)
class Stamp:
    """How new a change is. Stamps compare only within one run."""

    run_id: str
    number: int
    replaces: str | None = None  # An earlier run, once Temporal has said that this one is the current one.

    def is_from_a_task_before(self, number: int) -> bool:
        return self.number // STAMPS_IN_A_TASK < number // STAMPS_IN_A_TASK


class Worker(Frozen):
    """What a worker says of itself when it renews its lease."""

    queues: tuple[str, ...] = ()
    abilities: frozenset[str] = frozenset()

    # Only 0.2's workers set these. They listed their work in their leases.
    issued: int = 0  # The latest ticket.
    active: frozenset[int] = frozenset()  # The tickets whose work goes on.
    parked: frozenset[str] = frozenset()  # The turns to wake if the lease lapses.

    def has_dropped(self, ticket: int) -> bool:
        """Whether a 0.2 worker has stopped working on this attempt. Always False for a newer worker."""
        return ticket <= self.issued and ticket not in self.active


@dataclass(frozen=True)
class Attempted:
    """A worker's attempt at one piece of a turn's work."""

    turn_id: str
    holder: Holder


@dataclass(frozen=True)
class WakeUp:
    """A signal that a turn is owed."""

    id: str
    turn_id: str
    signal: str
    payload: dict[str, object]
