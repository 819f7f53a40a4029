"""Providers and models as the configuration describes them, and the ones that are predefined."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from pydantic.json_schema import SkipJsonSchema

from headway._types.base import Strict
from headway._types.text import digest

SMALL_WINDOW = 32_768
_TAKE_NO_PDF = ("groq", "together", "xai", "ollama", "vllm", "llamacpp", "lmstudio")
# Responses has nothing to translate these to, so a model that has them stays on chat completions.
_CHAT_ONLY_SETTINGS = {
    *("audio", "frequency_penalty", "function_call", "functions", "logit_bias", "logprobs", "modalities", "n"),
    *("prediction", "presence_penalty", "seed", "stop", "stream_options", "web_search_options"),
}
_CHAT_ONLY_MODELS = re.compile("-(search|audio)")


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


DialectName = Literal["openai", "anthropic", "responses"]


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
    output_limit_field: str = "max_tokens"
    stream_usage: bool = True
    reasoning: Literal["own", "always", "never"] = "own"  # When reasoning fields are sent back.
    first_token_seconds: PositiveFloat | None = None
    idle_seconds: PositiveFloat = 120
    request_seconds: float = Field(default=3600, gt=0, le=6 * 3600)
    max_concurrent: PositiveInt | None = None

    @model_validator(mode="after")
    def _one_source_of_keys(self) -> Self:
        if self.api_key_env and self.api_key_from:
            raise ValueError("give either api_key_env or api_key_from")
        return self

    @property
    def local(self) -> bool:
        return urlsplit(self.base_url).hostname in ("localhost", "127.0.0.1", "::1")


class Price(Strict):
    """US dollars for a million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None


class Model(Paced):
    context_tokens: PositiveInt | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    headers: dict[str, str] = Field(default_factory=dict)
    price: Price | None = None
    dialect: DialectName | None = None
    accepts: tuple[Literal["text", "image", "pdf"], ...] | None = None
    native_output: bool | None = None


@dataclass(frozen=True)
class Endpoint:
    """One model, and the way to it."""

    provider_name: str
    model_name: str
    provider: Provider
    model: Model
    turns_key: str = field(default="", repr=False)  # What `api_key_from` gave.

    @property
    def api_key(self) -> str:
        return self.turns_key or os.environ.get(self.provider.api_key_env or "", "").strip()

    @property
    def name(self) -> str:
        return f"{self.provider_name}/{self.model_name}"

    @property
    def keys(self) -> tuple[str, str]:
        """What workers call its account, and itself. A digest tells API keys apart, and gives none away."""
        account = digest(self.provider.base_url, self.api_key)
        return account, f"{account}/{self.model_name}"

    @property
    def dialect(self) -> DialectName:
        if self.model.dialect or "dialect" in self.provider.model_fields_set:
            return self.model.dialect or self.provider.dialect
        serves_responses = self._is_as_predefined("openai") or self._is_azure_v1 or self._is_openai_on_bedrock
        needs_chat = _CHAT_ONLY_SETTINGS & set(self.model.settings) or _CHAT_ONLY_MODELS.search(self.model_name)
        return "responses" if serves_responses and not needs_chat else "openai"

    @property
    def base_url(self) -> str:
        """Bedrock serves OpenAI's own closed models under another path, and only through Responses."""
        url = self.provider.base_url
        return url.replace(".api.aws/v1", ".api.aws/openai/v1") if self._is_openai_on_bedrock else url

    @property
    def _is_openai_on_bedrock(self) -> bool:
        return self.provider_name == "bedrock" and re.match(r"openai\.gpt-\d", self.model_name) is not None

    @property
    def accepts(self) -> frozenset[str]:
        """A provider's refusal corrects this for the rest of a turn."""
        if self.model.accepts is not None:
            return frozenset(self.model.accepts)
        no_pdf = self.provider_name in _TAKE_NO_PDF or (self.provider_name == "azure" and self.dialect == "openai")
        return frozenset(() if self.provider_name == "deepseek" else ("image",) if no_pdf else ("image", "pdf"))

    @property
    def native_output(self) -> bool:
        if self.model.native_output is not None:
            return self.model.native_output
        return self._is_azure_v1 or any(map(self._is_as_predefined, ("openai", "anthropic", "gemini")))

    @property
    def may_be_small(self) -> bool:
        window = self.model.context_tokens
        keyless = not (self.provider.api_key_env or self.provider.api_key_from)
        return self.provider.local or keyless or (window is not None and window <= SMALL_WINDOW)

    def _is_as_predefined(self, name: str) -> bool:
        return self.provider_name == name and self.provider.base_url.rstrip("/") == PREDEFINED[name]["base_url"]

    @property
    def _is_azure_v1(self) -> bool:
        return self.provider_name == "azure" and urlsplit(self.provider.base_url).path.rstrip("/").endswith(
            "/openai/v1"
        )

    @property
    def key_problem(self) -> str | None:
        source, key = self.provider.api_key_env or "its key from api_key_from", self.api_key
        if (self.provider.api_key_env or self.provider.api_key_from) and not key:
            return f"{source} is not set"
        return None if key.isascii() and key.isprintable() else f"{source} holds characters that no key has"


def _hosted(base_url: str, api_key_env: str, **quirks: object) -> dict[str, object]:
    return {"base_url": base_url, "api_key_env": api_key_env, **quirks}


_COMPLETION_TOKENS = "max_completion_tokens"

# A `[providers.NAME]` table of the same name amends one of these.
PREDEFINED: dict[str, dict[str, object]] = {
    "anthropic": _hosted("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", dialect="anthropic"),
    "openai": _hosted("https://api.openai.com/v1", "OPENAI_API_KEY", output_limit_field=_COMPLETION_TOKENS),
    "gemini": _hosted("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    "openrouter": _hosted("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "groq": _hosted("https://api.groq.com/openai/v1", "GROQ_API_KEY", reasoning="never"),
    "mistral": _hosted("https://api.mistral.ai/v1", "MISTRAL_API_KEY", reasoning="never", stream_usage=False),
    "deepseek": _hosted("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", reasoning="always"),
    "together": _hosted("https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    "xai": _hosted("https://api.x.ai/v1", "XAI_API_KEY"),
    "ollama": {"base_url": "http://localhost:11434/v1"},
    "vllm": {"base_url": "http://localhost:8000/v1"},
    "llamacpp": {"base_url": "http://localhost:8080/v1"},
    "lmstudio": {"base_url": "http://localhost:1234/v1"},
    "bedrock": _hosted("https://bedrock-mantle.{region}.api.aws/v1", "AWS_BEARER_TOKEN_BEDROCK"),
    # Each Azure resource has its own address, so this one is usable once `base_url` is given.
    "azure": {"api_key_env": "AZURE_OPENAI_API_KEY", "api_key_header": "api-key"}
    | {"output_limit_field": _COMPLETION_TOKENS},
}


def predefined(name: str, table: Mapping[str, Any]) -> dict[str, Any]:
    """A table, over the predefined provider of its name."""
    if (
        name == "bedrock"
        and "base_url" in table
        and "amazonaws.com" not in (url := str(table["base_url"]))
        and ".api.aws" not in url
    ):
        return dict(table)  # A gateway of the user's own, which may need no key.
    known = dict(PREDEFINED.get(name, {}))
    if "{region}" in str(known.get("base_url")):
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        known["base_url"] = str(known["base_url"]).format(region=region)
    if table.get("api_key_from"):
        known.pop("api_key_env", None)
    return known | dict(table)
