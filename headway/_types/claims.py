"""How the ledger answers a worker that wants to send a request or run a call."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from headway._types.records import Holder, Received
from headway._types.turn import Usage

T = TypeVar("T")


@dataclass(frozen=True)
class Claimed:
    """It is this worker's to do."""

    earlier: int  # How many attempts were lost before it.


@dataclass(frozen=True)
class Cleared(Claimed):
    """The request may go now."""

    tokens: int  # What it was taken to use.
    probes: bool = False


@dataclass(frozen=True)
class Booked:
    """The request has its slot in the model's pace."""

    tokens: int
    seconds: float = 0  # Until then.


@dataclass(frozen=True)
class Finished(Generic[T]):
    result: T


@dataclass(frozen=True)
class StillRunning:
    """A worker whose lease lives is at it."""


@dataclass(frozen=True)
class Lost:
    """It has been begun as often as it may be, and whoever began it is gone."""

    starts: int
    holder: Holder | None = None


@dataclass(frozen=True)
class Repeated:
    """The same call has run before in this turn or a relative, and so needs approval."""


@dataclass(frozen=True)
class ToInterpret:
    received: Received
    spent: Usage
