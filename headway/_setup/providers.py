"""Providers and models as the configuration describes them, and the ones that are predefined."""

import os
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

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


class Provider(Strict):
    dialect: Literal["openai", "anthropic"] = "openai"
    base_url: Url
    api_key_env: Variable | None = None
    api_key_header: str | None = None
    output_limit_field: str = "max_tokens"
    stream_usage: bool = True
    reasoning: Literal["own", "always", "never"] = "own"  # When reasoning fields are sent back.
    first_token_seconds: PositiveFloat | None = None
    idle_seconds: PositiveFloat = 120
    request_seconds: float = Field(default=3600, gt=0, le=6 * 3600)
    max_concurrent: PositiveInt | None = None

    @property
    def local(self) -> bool:
        return urlsplit(self.base_url).hostname in ("localhost", "127.0.0.1", "::1")

    @property
    def key(self) -> str:
        return os.environ.get(self.api_key_env or "", "").strip()


class Price(Strict):
    """US dollars for a million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None


class Model(Strict):
    context_tokens: PositiveInt | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    headers: dict[str, str] = Field(default_factory=dict)
    price: Price | None = None


@dataclass(frozen=True)
class Endpoint:
    """One model, and the way to it."""

    provider_name: str
    model_name: str
    provider: Provider
    model: Model

    @property
    def name(self) -> str:
        return f"{self.provider_name}/{self.model_name}"

    @property
    def key_problem(self) -> str | None:
        variable, key = self.provider.api_key_env, self.provider.key
        if variable and not key:
            return f"{variable} is not set"
        return None if key.isascii() and key.isprintable() else f"{variable} holds characters that no key has"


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
    # Each Azure resource has its own address, so this one is usable once `base_url` is given.
    "azure": {"api_key_env": "AZURE_OPENAI_API_KEY", "api_key_header": "api-key"}
    | {"output_limit_field": _COMPLETION_TOKENS},
}
