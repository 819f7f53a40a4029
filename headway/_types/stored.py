"""What the ledger gives of a turn, a call and a worker."""

from dataclasses import dataclass

from headway._types.base import Frozen
from headway._types.observation import Attempt, CallPosition
from headway._types.records import Reply, Result, ToolCall, Withheld
from headway._types.settings import Contract, TurnSpec
from headway._types.turn import Turn


@dataclass(frozen=True)
class StoredTurn:
    view: Turn
    message: str
    spec: TurnSpec
    fingerprint: str
    root_conversation_id: str
    parent_id: str | None
    started_at: float

    @property
    def id(self) -> str:
        return self.view.turn_id


@dataclass(frozen=True)
class StoredCall:
    turn: StoredTurn
    slot: CallPosition
    reply: Reply
    result: Result | None
    call: ToolCall  # As it will run: a reviewer or a deploy may have changed what the model wrote.
    attempt: Attempt
    contract: Contract
    starts: int = 0
    withheld: Withheld | None = None
    approved: bool = False
    diff: str = ""  # What its reviewer was shown of the change to a file.

    @property
    def is_revised(self) -> bool:
        return self.call.arguments != self.reply.calls[self.slot.position].arguments


@dataclass(frozen=True)
class Stamp:
    """How new a change is. Stamps compare only within one run."""

    run_id: str
    number: int
    replaces: str | None = None  # An earlier run, once Temporal has said that this one is the current one.


class Worker(Frozen):
    """What a worker says of itself when it renews its lease."""

    queues: tuple[str, ...] = ()
    abilities: frozenset[str] = frozenset()
    issued: int = 0  # Its latest ticket.
    active: frozenset[int] = frozenset()
    parked: frozenset[str] = frozenset()  # The turns whose calls it runs with no activity. They are woken if it lapses.
    owed: frozenset[str] = frozenset()  # Those that it has failed to tell of a call's end.

    def is_at(self, ticket: int) -> bool:
        return ticket > self.issued or ticket in self.active
