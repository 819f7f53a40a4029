"""Recorded conversations, and what comes of replaying them."""

from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, computed_field

from headway._types.base import Frozen
from headway._types.records import Record
from headway._types.stored import StoredTurn
from headway._types.turn import Turn, Usage


class RecordedTurn(Frozen):
    turn: Turn
    message: str
    context: Any = None

    @classmethod
    def of(cls, stored: StoredTurn) -> Self:
        return cls(turn=stored.view, message=stored.message, context=stored.spec.context)


class RecordedConversation(Frozen):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    id: str
    turns: tuple[RecordedTurn, ...]
    records: tuple[Record, ...]  # Its transcript.
    files: dict[str, bytes] = Field(default_factory=dict)  # By digest.


class Recording(Frozen):
    """The file that `replay --save` writes."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    format: Literal["headway-recording"]
    version: Literal[1]
    conversations: tuple[RecordedConversation, ...]


class ComparedCall(Frozen):
    tool: str
    arguments: dict[str, Any]


class Difference(Frozen):
    """The first step at which the calls differ. A side with no calls answered at that step."""

    step: int
    recorded: tuple[ComparedCall, ...]
    replayed: tuple[ComparedCall, ...]


class Comparison(Frozen):
    """One turn as it was recorded, beside the same turn asked again.

    `same` says whether the calls were the same. If they were not, `difference` has the first step that differs.
    """

    conversation_id: str
    turn_id: str
    message: str
    difference: Difference | None = None
    recorded_answer: Any = None
    replayed_answer: Any = None
    """None if the replay made a call that the record has no result for, and so could not go on."""
    recorded_usage: Usage = Usage()
    replayed_usage: Usage = Usage()
    error: str | None = None
    """Why the turn could not be replayed to its end."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def same(self) -> bool:
        """Whether the whole turn was replayed, with the same calls. The answers' words may differ."""
        return self.difference is None and self.error is None
