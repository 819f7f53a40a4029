"""How a piece of work stands, as the ledger tells a worker. `_store/ledger/work.py` explains the states."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from headway._types.records import Holder, Received
from headway._types.turn import Usage

T = TypeVar("T")


@dataclass(frozen=True)
class Unclaimed:
    """No one holds the work, and it may be started."""

    earlier: int  # How many starts were lost or released before.


@dataclass(frozen=True)
class Claimed:
    """The work is now this worker's to do."""

    earlier: int


@dataclass(frozen=True)
class Running:
    """A worker whose lease lives holds the work."""

    holder: Holder | None = None


@dataclass(frozen=True)
class Finished(Generic[T]):
    result: T


@dataclass(frozen=True)
class Lost:
    """No one holds the work any longer, and it may not simply be started again."""

    starts: int
    deaths: int  # The starts that were not released in good order.
    holder: Holder | None = None  # The holder of the last start.


# What only a model request can be told


@dataclass(frozen=True)
class Cleared(Claimed):
    """The request is claimed, and its model's breaker and pace let it go now."""

    tokens: int  # How many tokens were booked for the request.
    sent_at: float  # By the store's clock.
    probes: bool = False  # The request tests whether a model that was down is back.


@dataclass(frozen=True)
class Booked:
    """The request has a reserved time in its model's pace."""

    tokens: int
    seconds: float = 0  # How long it is until the reserved time.


@dataclass(frozen=True)
class ToInterpret:
    """The reply is stored, and has yet to be read into the transcript."""

    received: Received
    spent: Usage


# What only a tool call can be told


@dataclass(frozen=True)
class AlreadyPending:
    """The same call was made earlier in this job, and its outcome is still to come."""


@dataclass(frozen=True)
class Unapproved:
    """The call needs approval, because its tool has said so, or because the same call has run before."""

    reason: str = ""  # The tool's own.
