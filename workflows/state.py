"""All that a turn remembers. This one object crosses continue-as-new."""

from contextlib import suppress
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from headway._types.operations import Lineage
from headway._types.requests import Decision, Resume
from headway._types.settings import ActionType, Settings
from headway._types.turn import Turn, Usage
from headway.policies.detector.progress import DetectorState


class Inbox(BaseModel):
    """Signals that have arrived. Handlers only record here; the main loop acts."""

    cancel: str | None = None
    escalate: str | None = None
    resume: Resume | None = None
    superseded_by: str | None = None
    decisions: dict[str, tuple[bool, Decision]] = Field(default_factory=dict)
    woken: bool = False


class State(BaseModel):
    turn: Turn
    lineage: Lineage | None = None
    inbox: Inbox = Field(default_factory=Inbox)

    admitted: bool = False  # The store has this turn under this id.
    started: bool = False  # Its conversation's earlier turns have ended.
    searchable: bool = False
    asked: str = ""
    settings: Settings = Settings()
    edition: int = 0
    patterns: dict[ActionType, str] = Field(default_factory=dict)

    memory: DetectorState = DetectorState()
    ran: tuple[str, ...] = ()  # Calls that need approval to run again.
    slow_reads: list[str] = Field(default_factory=list)
    windows: dict[str, int] = Field(default_factory=dict)
    may_probe: bool = False
    guidance: list[str] = Field(default_factory=list)  # Yet to join the transcript.

    serial: int = 0
    continuations: int = 0
    corrections: int = 0
    consultations: int = 0
    seconds_worked: float = 0
    status_since: float = 0

    @classmethod
    def from_arguments(cls, turn_id: str, arguments: tuple[Any, ...]) -> "State":
        """A parent, or an earlier run, passes the state after the request. Anything else in that place is ignored."""
        with suppress(IndexError, ValidationError):
            return cls.model_validate(arguments[1])
        return cls(turn=Turn(turn_id=turn_id))

    @property
    def spent(self) -> Usage:
        return self.turn.usage + self.turn.subagent_usage

    def spend(self, usage: Usage) -> None:
        self.turn = self.turn.but(usage=self.turn.usage + usage)

    def spend_below(self, usage: Usage) -> None:
        self.turn = self.turn.but(subagent_usage=self.turn.subagent_usage + usage)

    def next_serial(self) -> int:
        self.serial += 1
        return self.serial

    def start_afresh(self) -> None:
        """After guidance. Budgets are not counters, and stay spent."""
        self.memory, self.continuations, self.corrections = DetectorState(), 0, 0
