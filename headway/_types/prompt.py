"""A request and its reply in no provider's dialect."""

from dataclasses import dataclass, field
from typing import Any, Literal

from headway._types.records import Reply
from headway._types.settings import ToolSpec


@dataclass(frozen=True, slots=True)
class UserText:
    text: str


@dataclass(frozen=True, slots=True)
class ToolOutput:
    """A tool's result as the model reads it."""

    text: str
    failed: bool


@dataclass(frozen=True, slots=True)
class Exchange:
    """A reply with one result for each of its calls. Nothing ever parts them."""

    reply: Reply
    results: tuple[ToolOutput, ...]


@dataclass(frozen=True)
class Prompt:
    instructions: str
    items: tuple[UserText | Exchange, ...]
    tools: tuple[ToolSpec, ...] = ()
    max_output_tokens: int | None = None


@dataclass(frozen=True)
class RawCall:
    wire_id: str
    name: str
    arguments: str
    extra: Any = None


@dataclass(frozen=True)
class Tokens:
    input: int | None = None  # Cached ones included.
    output: int | None = None
    cached: int | None = None
    cache_written: int | None = None


Finish = Literal["stop", "length", "pause"]


@dataclass(frozen=True)
class Completion:
    text: str
    calls: tuple[RawCall, ...]
    finish: Finish
    thoughts: str = ""
    reasoning: dict[str, Any] = field(default_factory=dict)
