"""The wire formats. A new one is a module with the names below, and a row in the table."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from headway._setup.endpoint import Endpoint
from headway._types.prompt import Prompt
from headway.activities.model.dialects import anthropic, converse, gemini, openai, responses
from headway.activities.model.dialects.reading import Reader
from headway.activities.model.dialects.writing import Rendered


class Dialect(Protocol):
    """A dialect owns its address, its request and its decoding, so nothing else needs to know which is in use."""

    def url(self, endpoint: Endpoint) -> str:
        """Gives the address to which a request is posted."""

    def headers(self, endpoint: Endpoint, key: str) -> dict[str, str]:
        """`key` is empty if the request is authorised in another way."""

    def render(self, prompt: Prompt, endpoint: Endpoint) -> Rendered:
        """Writes a prompt as the body of a request."""

    def needs_output_limit(self, endpoint: Endpoint) -> bool:
        """Says whether headway must choose an output limit when no one has set one."""

    def output_settings(self, endpoint: Endpoint) -> Mapping[str, Any]:
        """The settings that bear on the output limit, under the names `max_tokens` and `thinking`."""

    def takes_any_number_of_tools(self, endpoint: Endpoint) -> bool:
        """Says whether a request may offer more than `schemas.MAX_TOOLS` tools."""

    @property
    def StreamReader(self) -> Callable[[], Reader]:
        """The class that reads one response."""


_DIALECTS: dict[str, Dialect] = {
    "openai": openai,
    "responses": responses,
    "anthropic": anthropic,
    "gemini": gemini,
    "converse": converse,
}


def dialect_of(endpoint: Endpoint) -> Dialect:
    return _DIALECTS[endpoint.dialect]
