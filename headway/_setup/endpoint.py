"""Works out how one model is reached: its dialect, its address and its credentials."""

import ipaddress
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import urlsplit

from headway._setup.predefined import LOCAL_SERVERS, PREDEFINED, UNKNOWN_PROJECT
from headway._setup.providers import Cloud, DialectName, Model, Provider
from headway._types.text import digest

SMALL_WINDOW = 32_768
_TAKE_NO_PDF = ("groq", "together", "xai", *LOCAL_SERVERS)
# Responses has nothing to translate these to, so a model that has them stays on chat completions.
_CHAT_ONLY_SETTINGS = {
    *("audio", "frequency_penalty", "function_call", "functions", "logit_bias", "logprobs", "modalities", "n"),
    *("prediction", "presence_penalty", "seed", "stop", "stream_options", "web_search_options"),
}
_CHAT_ONLY_MODELS = re.compile("-(search|audio)")
_REFUSE_TOOLS_IN_CHAT = re.compile(r"gpt-(5\.[4-9]|[6-9])")
_OPENAIS_HOSTS = re.compile(r"([\w-]+\.)?api\.openai\.com")
_AZURES_HOSTS = re.compile(r".+\.azure\.(com|us|cn)")
_BEDROCKS_HOSTS = re.compile(
    r"(?:.+\.)?bedrock-(?P<service>mantle|runtime)(?:-fips)?\.(?P<region>[\w-]+)\.(?:api\.aws|(?:vpce\.)?amazonaws\.com)"
)
# Bedrock has two hosts. `mantle` speaks other makers' dialects, and `runtime` speaks Converse and knows these ids.
_ONLY_ON_BEDROCK_RUNTIME = re.compile(r"(us|eu|apac|jp|au|ca|us-gov|global|amazon|meta|cohere|ai21)\.|arn:|.*:\d+$")
_UNDER_OPENAI_ON_BEDROCK = re.compile(r"openai\.gpt-\d|xai\.|google\.gemma-4")
_LOCAL_IDLE_SECONDS = 900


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
        """The names under which workers share the state of this account, and of this model.

        The account's is a digest, which tells API keys apart without revealing them.
        """
        account = digest(self.provider.base_url, self.api_key)
        return account, f"{account}/{self.model_name}"

    @property
    def auth(self) -> Cloud | None:
        """The cloud whose credentials are used. At Bedrock and Azure, they stand in for a key that is unset."""
        provider = self.provider
        usual_variable = PREDEFINED.get(self.provider_name, {}).get("api_key_env")
        if provider.auth or self.api_key or not usual_variable or provider.api_key_env != usual_variable:
            return provider.auth
        if self.provider_name == "bedrock" and self.is_on_bedrock:
            return "aws"
        return "azure" if self.provider_name == "azure" and _AZURES_HOSTS.fullmatch(provider.host) else None

    @property
    def dialect(self) -> DialectName:
        if self.model.dialect or "dialect" in self.provider.model_fields_set:
            return self.model.dialect or self.provider.dialect
        name = self.model_name
        if self.is_on_vertex and "/" not in name:  # Other makers' models are named MAKER/MODEL.
            return "anthropic" if name.startswith("claude") else "gemini"
        if self._bedrock_service == "mantle" and _ONLY_ON_BEDROCK_RUNTIME.match(name):
            return "converse"
        if self._bedrock_service == "mantle" and name.startswith("anthropic."):
            return "anthropic"
        if self._bedrock_service == "runtime" and ("anthropic." in name or "/openai" not in self.provider.base_url):
            return "converse"
        needs_chat = _CHAT_ONLY_SETTINGS & set(self.model.settings) or _CHAT_ONLY_MODELS.search(name)
        return "responses" if self._serves_responses and not needs_chat else "openai"

    @property
    def base_url(self) -> str:
        """The address for this model's dialect. A cloud has one configured address, but a path for each dialect."""
        url = self.provider.base_url.rstrip("/")
        dialect = self.dialect
        if self._bedrock_service == "mantle" and dialect == "converse":
            return f"https://bedrock-runtime.{self.aws_region}.amazonaws.com"
        if self._bedrock_service == "runtime" and dialect == "converse":
            return url.removesuffix("/openai/v1")
        if self._bedrock_service == "mantle" and dialect == "anthropic":
            return url.replace(".api.aws/v1", ".api.aws/anthropic/v1")
        if self._bedrock_service == "mantle" and _UNDER_OPENAI_ON_BEDROCK.match(self.model_name):
            return url.replace(".api.aws/v1", ".api.aws/openai/v1")
        if self.is_on_vertex and dialect == "openai":
            return f"{url}/endpoints/openapi"
        return url.removesuffix("/openai") if dialect == "gemini" else url

    @property
    def is_on_bedrock(self) -> bool:
        return bool(self._bedrock_service) or self.provider.auth == "aws"

    @property
    def is_on_vertex(self) -> bool:
        """Whether its address is that of a project's location, and not that of one endpoint there."""
        url = self.provider.base_url
        return "/projects/" in url and "/locations/" in url and "/endpoints/" not in url

    @property
    def is_openai(self) -> bool:
        return self.provider_name == "openai" or self._is_azure_v1 or self._is_at_openai

    @property
    def is_openrouter(self) -> bool:
        return self.provider_name == "openrouter" or self.provider.host.endswith("openrouter.ai")

    @property
    def aws_region(self) -> str | None:
        host = _BEDROCKS_HOSTS.fullmatch(self.provider.host)
        return host["region"] if host else self.provider.region

    @property
    def accepts(self) -> frozenset[str]:
        """The kinds of file that the model is thought to take. A refusal corrects this for the rest of a turn."""
        if self.model.accepts is not None:
            return frozenset(self.model.accepts)
        if self.provider_name == "deepseek":
            return frozenset(["image"] if "flash" in self.model_name else [])
        no_pdf = self.provider_name in _TAKE_NO_PDF or (self.provider_name == "azure" and self.dialect == "openai")
        return frozenset(["image"] if no_pdf else ["image", "pdf"])

    @property
    def native_output(self) -> bool:
        """Whether a typed answer's schema is sent in the provider's own field for structured output."""
        if self.model.native_output is not None:
            return self.model.native_output
        is_at_its_maker = self.provider_name in ("anthropic", "gemini") and self._is_as_predefined
        is_at_openai = self.provider_name == "openai" and self._is_at_openai
        is_claude_on_a_cloud = (self.is_on_vertex or self.is_on_bedrock) and "claude" in self.model_name
        return is_at_its_maker or is_at_openai or self._is_azure_v1 or is_claude_on_a_cloud or self.dialect == "gemini"

    @property
    def may_be_small(self) -> bool:
        """Whether the model may be a small one, going by a local address, no key, or a small window."""
        provider = self.provider
        window = self.model.context_tokens
        keyless = not (provider.api_key_env or provider.api_key_from or provider.auth)
        return provider.local or keyless or (window is not None and window <= SMALL_WINDOW)

    @property
    def is_self_hosted(self) -> bool:
        """Whether the server seems to be the user's own. Those may be slow, and may send a call only when whole."""
        with suppress(ValueError):  # The host is a name.
            return ipaddress.ip_address(self.provider.host).is_private
        return self.provider.local or self.provider_name in LOCAL_SERVERS

    @cached_property
    def idle_seconds(self) -> float:
        is_set = "idle_seconds" in self.provider.model_fields_set
        return _LOCAL_IDLE_SECONDS if self.is_self_hosted and not is_set else self.provider.idle_seconds

    @property
    def key_problem(self) -> str | None:
        """Why no request can be authorised, in words for a person, or None if nothing is known to be wrong."""
        provider = self.provider
        if f"/projects/{UNKNOWN_PROJECT}/" in provider.base_url:
            return "GOOGLE_CLOUD_PROJECT is not set"
        source = provider.api_key_env or "its key from api_key_from"
        key = self.api_key
        if (provider.api_key_env or provider.api_key_from) and not (key or self.auth):
            return f"{source} is not set"
        return None if key.isascii() and key.isprintable() else f"{source} holds characters that no key has"

    @property
    def _serves_responses(self) -> bool:
        if self._is_at_openai:
            return self.provider_name == "openai" or bool(_REFUSE_TOOLS_IN_CHAT.match(self.model_name))
        return self._is_azure_v1 or (
            self.provider_name == "bedrock" and bool(re.match(r"openai\.gpt-\d", self.model_name))
        )

    @property
    def _bedrock_service(self) -> str | None:
        host = _BEDROCKS_HOSTS.fullmatch(self.provider.host)
        return host["service"] if host else None

    @property
    def _is_at_openai(self) -> bool:
        return bool(_OPENAIS_HOSTS.fullmatch(self.provider.host))

    @property
    def _is_as_predefined(self) -> bool:
        return self.provider.base_url.rstrip("/") == PREDEFINED[self.provider_name]["base_url"]

    @property
    def _is_azure_v1(self) -> bool:
        path = urlsplit(self.provider.base_url).path
        return self.provider_name == "azure" and path.rstrip("/").endswith("/openai/v1")
