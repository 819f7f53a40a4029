"""A provider's reply, in a form that is the same for every provider."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class RawCall:
    wire_id: str
    name: str
    arguments: str
    extra: Any = None
    masked: bool = False  # An API key was taken out of the call's arguments.


@dataclass(frozen=True)
class Tokens:
    input: int | None = None  # Includes the cached tokens.
    output: int | None = None
    cached: int | None = None
    cache_written: int | None = None
    cost_usd: float | None = None  # Some gateways report the cost.
    cache_written_for_an_hour: int = 0  # Of `cache_written`.
    web_searches: int = 0  # Uses of the provider's own tools, which have fees.
    file_searches: int = 0


@dataclass(frozen=True)
class Citation:
    """A source that the provider's own tools found for a reply."""

    url: str = ""
    title: str = ""
    text: str = ""  # What is quoted from it.


Finish = Literal["stop", "length", "pause"]


@dataclass(frozen=True)
class Native:
    """A reply's own items, whole and in order. Only the model that made them may see them again."""

    dialect: str
    items: tuple[dict[str, Any], ...]


@dataclass(frozen=True)
class Completion:
    text: str
    calls: tuple[RawCall, ...]
    finish: Finish
    thoughts: str = ""
    reasoning: dict[str, Any] = field(default_factory=dict)
    native: Native | None = None
