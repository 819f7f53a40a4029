"""A request to a model, in a form that is the same for every provider."""

from dataclasses import dataclass, field
from typing import Any

from headway._types.files import FileRef
from headway._types.records import Reply
from headway._types.settings import ToolSpec


@dataclass(frozen=True, slots=True)
class UserText:
    text: str
    files: tuple[FileRef, ...] = ()


@dataclass(frozen=True, slots=True)
class ToolOutput:
    """A tool's result as the model reads it."""

    text: str
    failed: bool
    files: tuple[FileRef, ...] = ()


@dataclass(frozen=True, slots=True)
class Exchange:
    """A reply with one result for each of its calls. The reply and its results are never separated."""

    reply: Reply
    results: tuple[ToolOutput, ...]


@dataclass(frozen=True)
class Prompt:
    instructions: str
    items: tuple[UserText | Exchange, ...]
    tools: tuple[ToolSpec, ...] = ()
    max_output_tokens: int | None = None
    output_schema: dict[str, Any] | None = None  # Sent in the provider's own field for structured output.
    is_summary: bool = False
    is_compacted: bool = False
    cache_key: str = ""  # The same for all of a conversation's requests.
    data: dict[str, str] = field(default_factory=dict)  # Each file's base64, by its digest.

    @property
    def files(self) -> list[FileRef]:
        return [file for item in self.items for file in files_of(item)]


def files_of(item: UserText | Exchange) -> list[FileRef]:
    if isinstance(item, UserText):
        return [*item.files]
    return [file for shown in item.results for file in shown.files]
