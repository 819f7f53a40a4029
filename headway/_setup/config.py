"""`headway.toml`, or the same tables given as a mapping."""

import os
import re
import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self, get_args

from pydantic import Field, field_validator, model_validator

from headway._setup.agent import Agent
from headway._setup.encoding import decoded
from headway._setup.endpoint import Endpoint
from headway._setup.predefined import PREDEFINED, predefined
from headway._setup.providers import Function, Model, Provider, Url, Variable
from headway._types.base import Strict
from headway._types.errors import InvalidInput, parse, unknown
from headway._types.settings import YEAR, ActionType, Approval, Breaker, Effect, Fallback
from headway.policies.redaction import is_placeholder

FILE_NAME = "headway.toml"
ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | None

_REFERENCE = re.compile(r"\$\{(\w+)\}")
_CLOUD_SECRETS = {"aws": ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"], "azure": ["AZURE_CLIENT_SECRET"]}
SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie", re.IGNORECASE)


class ToolOverride(Strict):
    effect: Effect | None = None
    approval: Approval | Function | None = None
    reconcile: Function | None = None
    allow: tuple[str, ...] | None = None
    timeout: float | None = Field(default=None, gt=0, le=YEAR)
    action_type: ActionType | None = None

    @field_validator("approval", mode="before")
    @classmethod
    def _rule_or_function(cls, value: Any) -> Any:
        if isinstance(value, str) and ":" not in value and value not in get_args(Approval):
            raise ValueError(unknown("approval", value, get_args(Approval)) + " (or name a function as module:name)")
        return value


class McpServer(Strict):
    command: tuple[str, ...] = ()
    url: Url | None = None
    env: dict[str, str] = Field(default_factory=dict)
    headers: dict[str, str] = Field(default_factory=dict)
    headers_from: Function | None = None
    max_connections: int = Field(default=100, ge=1, le=10_000)
    timeout: float = Field(default=60, gt=0, le=YEAR)
    tools: dict[str, ToolOverride] = Field(default_factory=dict)
    include: tuple[str, ...] = ("*",)
    exclude: tuple[str, ...] = ()

    def offers(self, tool: str) -> bool:
        return any(fnmatchcase(tool, p) for p in self.include) and not any(fnmatchcase(tool, p) for p in self.exclude)

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either command or url")
        if self.headers_from and not self.url:
            raise ValueError("headers_from needs a url, since a command has no headers")
        return self


class Escalation(Strict):
    webhook_url: Url | None = None
    webhook_secret_env: Variable | None = None


class Config(Strict):
    providers: dict[str, Provider] = Field(default_factory=dict, validate_default=True)
    models: dict[str, Model] = Field(default_factory=dict)
    agents: dict[str, Agent] = Field(default_factory=dict)
    tools: dict[str, ToolOverride] = Field(default_factory=dict)
    mcp: dict[str, McpServer] = Field(default_factory=dict)
    escalation: Escalation = Escalation()
    fallback: Fallback = Fallback()  # For what an agent's own table leaves unset.
    breaker: Breaker = Breaker()
    deps: str | None = None
    codec: str | None = None
    heartbeat_seconds: float = Field(default=1, ge=1, le=300)
    previews: bool = True
    protect_own_files: bool = True

    @field_validator("providers", mode="before")
    @classmethod
    def _with_predefined(cls, tables: Any) -> Any:
        if not isinstance(tables, Mapping):
            return tables
        usable = {name: predefined(name, {}) for name, table in PREDEFINED.items() if "base_url" in table}
        return usable | {
            name: predefined(name, table) if isinstance(table, Mapping) else table for name, table in tables.items()
        }

    @field_validator("agents", mode="before")
    @classmethod
    def _named_by_their_tables(cls, tables: Any) -> Any:
        if not isinstance(tables, Mapping):
            return tables
        return {name: {**t, "name": name} if isinstance(t, Mapping) else t for name, t in tables.items()}

    def endpoint(self, name: str) -> Endpoint:
        provider, _, model = name.partition("/")
        if not model.strip() or not name.isprintable():
            raise InvalidInput(f"the model {name!r} must be written as provider/model, such as openai/gpt-6-sol")
        if provider not in self.providers:
            needs_address = f"the provider {provider} needs a base_url under [providers.{provider}]"
            raise InvalidInput(
                needs_address if provider in PREDEFINED else unknown("provider", provider, self.providers)
            )
        return Endpoint(provider, model, self.providers[provider], self.models.get(name, Model()))

    def secret_variables(self) -> frozenset[str]:
        """Gives the names of the environment variables that may hold a secret."""
        names = [provider.api_key_env for provider in self.providers.values()]
        names += [str(table.get("api_key_env", "")) for table in PREDEFINED.values()]
        names += [name for provider in self.providers.values() for name in _CLOUD_SECRETS.get(provider.auth or "", ())]
        names += [name for _, value in self._secret_headers() for name in _REFERENCE.findall(value)]
        return frozenset(filter(None, [*names, self.escalation.webhook_secret_env, "TEMPORAL_API_KEY"]))

    def secrets(self) -> list[str]:
        """Gives the secrets to mask. The longest come first, since one may contain another."""
        values = [os.environ.get(name, "").strip() for name in self.secret_variables()]
        values += [value.removeprefix("Bearer ") for _, value in self._secret_headers() if "${" not in value]
        return sorted({value for value in values if not is_placeholder(value)}, key=len, reverse=True)

    def unset_variables(self) -> dict[str, str]:
        """Gives the unset variables that headers or the webhook name, each with what follows from its absence."""
        named = {name: "it is filled in as empty" for _, value in self._headers() for name in _REFERENCE.findall(value)}
        if self.escalation.webhook_url and self.escalation.webhook_secret_env:
            named[self.escalation.webhook_secret_env] = "the webhook goes unsigned"
        return {name: effect for name, effect in named.items() if not os.environ.get(name)}

    def _secret_headers(self) -> list[tuple[str, str]]:
        return [(name, value) for name, value in self._headers() if SECRET_HEADER.search(name)]

    def _headers(self) -> list[tuple[str, str]]:
        tables = [model.headers for model in self.models.values()]
        tables += [table for server in self.mcp.values() for table in (server.headers, server.env)]
        return [header for table in tables for header in table.items()]


def expanded(values: Mapping[str, str]) -> dict[str, str]:
    """Fills in `${NAME}` from the environment."""
    return {name: _REFERENCE.sub(lambda m: os.environ.get(m[1], ""), value) for name, value in values.items()}


def load(source: ConfigSource) -> tuple[Config, Path]:
    """The configuration, and the folder that its paths and imports start from."""
    if isinstance(source, Mapping):
        return parse(Config, source, "config"), Path.cwd()
    path = Path(os.path.expanduser(FILE_NAME if source is None else source))
    if source is None and not path.exists():
        return Config(), Path.cwd()
    try:
        with path.open("rb") as binary:
            tables = tomllib.loads(decoded(binary).read())
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise InvalidInput(f"{path} is not Unicode text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInput(f"{path} is not valid TOML: {error}") from None
    return parse(Config, tables, str(path)), path.resolve().parent
