"""The wire formats. A new one is a module with the names below, and a row in the table."""

from collections.abc import Callable
from typing import Protocol

from headway._setup.providers import Endpoint
from headway._types.prompt import Prompt
from headway.activities.model.dialects import anthropic, openai, responses
from headway.activities.model.dialects.reading import Reader
from headway.activities.model.dialects.writing import Rendered


class Dialect(Protocol):
    PATH: str
    NEEDS_OUTPUT_LIMIT: bool

    def headers(self, key: str) -> dict[str, str]: ...

    def render(self, prompt: Prompt, endpoint: Endpoint) -> Rendered: ...

    @property
    def StreamReader(self) -> Callable[[], Reader]: ...


_DIALECTS: dict[str, Dialect] = {"openai": openai, "anthropic": anthropic, "responses": responses}


def dialect_of(endpoint: Endpoint) -> Dialect:
    return _DIALECTS[endpoint.dialect]
