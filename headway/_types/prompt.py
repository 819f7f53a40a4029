"""A request in no provider's dialect."""

from dataclasses import dataclass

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
