"""Providers and models as the configuration describes them."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from pydantic.json_schema import SkipJsonSchema

from headway._types.base import Strict


def _http_url(value: str) -> str:
    parts = urlsplit(value.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be an http:// or https:// address")
    return value.strip()


def _variable(value: str) -> str:
    if value and not re.fullmatch(r"[A-Za-z_]\w{0,99}", value):
        raise ValueError("must name an environment variable; the secret itself does not belong in the configuration")
    return value


Url = Annotated[str, AfterValidator(_http_url)]
Variable = Annotated[str, AfterValidator(_variable)]
Function = Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | SkipJsonSchema[Callable[..., Any]]


DialectName = Literal["openai", "anthropic", "responses", "gemini", "converse"]
Cloud = Literal["aws", "google", "azure"]


def _optional() -> Any:
    """For a field that 0.2 lacked. A dump leaves it out while unset, so that derived queues keep their names."""
    return Field(default=None, exclude_if=lambda value: value is None)


class Paced(Strict):
    """Limits that hold for all workers together."""

    requests_per_minute: float | None = Field(default=None, ge=0.01)
    tokens_per_minute: float | None = Field(default=None, ge=1)


class Provider(Paced):
    dialect: DialectName = "openai"
    base_url: Url
    api_key_env: Variable | None = None
    api_key_from: Function | None = None
    api_key_header: str | None = None
    auth: Cloud | None = _optional()
    region: Annotated[str, Field(pattern=r"^[a-z0-9-]{1,40}$")] | None = _optional()
    output_limit_field: str = "max_tokens"
    stream_usage: bool = True
    reasoning: Literal["own", "always", "never"] = "own"  # Whether reasoning fields are sent back to the model.
    first_token_seconds: PositiveFloat | None = None
    idle_seconds: PositiveFloat = 120
    request_seconds: float = Field(default=3600, gt=0, le=6 * 3600)
    max_concurrent: PositiveInt | None = None

    @model_validator(mode="after")
    def _one_source_of_keys(self) -> Self:
        if sum(map(bool, (self.api_key_env, self.api_key_from, self.auth))) > 1:
            raise ValueError("give either api_key_env or api_key_from or auth")
        return self

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def local(self) -> bool:
        return self.host in ("localhost", "127.0.0.1", "::1")


class Price(Strict):
    """US dollars for a million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None
    web_search: NonNegativeFloat | None = _optional()  # For a thousand searches.


class Model(Paced):
    context_tokens: PositiveInt | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    headers: dict[str, str] = Field(default_factory=dict)
    price: Price | None = None
    dialect: DialectName | None = None
    accepts: tuple[Literal["text", "image", "pdf"], ...] | None = None
    native_output: bool | None = None
    reasoning_effort: Literal["none", "low", "medium", "high"] | None = _optional()
    cache: Literal["5m", "1h", "none"] | None = _optional()

    @model_validator(mode="after")
    def _tools_are_tables(self) -> Self:
        tools = self.settings.get("tools") or []
        if not (isinstance(tools, list | tuple) and all(isinstance(tool, Mapping) for tool in tools)):
            raise ValueError('settings.tools must be a list of tables, such as [{ type = "web_search" }]')
        return self
