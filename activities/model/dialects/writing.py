"""What the dialects' writers share."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from typing import Any

from pydantic_core import to_json

from headway._setup.endpoint import Endpoint
from headway._telemetry.logs import log
from headway._types.files import FileRef
from headway._types.prompt import Exchange, Prompt, UserText
from headway._types.records import Reply

Json = dict[str, Any]

_FORMAT_FIELDS = ("format", "textFormat", "responseMimeType", "responseSchema", "responseJsonSchema")


@dataclass(frozen=True)
class Rendered:
    body: Json
    prefix: str  # The digest of the prompt, which is stored with the reply.


class Prefix:
    """A running digest of the request so far. Providers refuse signed thinking once anything before it has changed."""

    def __init__(self, prompt: Prompt, endpoint: Endpoint, *opening: object) -> None:
        self._endpoint = endpoint
        self._hash = hashlib.sha256(to_json([endpoint.dialect, *opening]))
        # headway 0.1 stored no digest. Its replies' reasoning is sent back only where a provider may insist on it.
        self._legacy = set() if prompt.is_compacted else {id(reply) for reply in open_run(prompt)}

    def add(self, written: object) -> None:
        self._hash.update(to_json(written))

    def digest(self) -> str:
        return self._hash.hexdigest()[:16]

    def stands_for(self, reply: Reply) -> bool:
        """Says whether this model gave the reply after exactly what has been written so far.

        Only then will the provider take the reply's signed reasoning back.
        """
        stands = reply.prefix == self.digest() if reply.prefix else id(reply) in self._legacy
        return stands and reply.model == self._endpoint.name

    def native_items(self, reply: Reply) -> tuple[Json, ...]:
        """Gives the reply in the provider's own form, or nothing if the provider would not take that back."""
        if reply.native and reply.native.dialect == self._endpoint.dialect and self.stands_for(reply):
            return reply.native.items
        return ()


def open_run(prompt: Prompt) -> list[Reply]:
    """Gives the replies since the model's last final answer, oldest first."""
    replies = (item.reply for item in reversed(prompt.items) if isinstance(item, Exchange))
    return [*takewhile(lambda reply: reply.calls or reply.answer.cut, replies)][::-1]


def ends_with_the_model(prompt: Prompt) -> bool:
    """Says whether the prompt ends with a reply that no result or message follows."""
    if not prompt.items:
        return False
    last = prompt.items[-1]
    return not isinstance(last, UserText) and not last.results


def address(base_url: str, path: str, query: str = "") -> str:
    """Adds a path to an address that may have a query of its own, as Azure's do."""
    base, _, own_query = base_url.partition("?")
    whole_query = "&".join(filter(None, [own_query, query]))
    return base.rstrip("/") + path + (f"?{whole_query}" if whole_query else "")


def with_providers_tools(own: list[Json], configured: Sequence[Json] | None, prompt: Prompt) -> list[Json]:
    """Adds the tools from a model's settings, such as web search. One of those replaces the agent's of its name."""
    if prompt.is_summary or not configured:
        return own
    replaced = ({_name_of(tool) for tool in configured} & {_name_of(tool) for tool in own}) - {None}
    for name in replaced:
        _warn_of_replacement(name)
    return [*(tool for tool in own if _name_of(tool) not in replaced), *map(dict, configured)]


@lru_cache(maxsize=1024)
def _warn_of_replacement(name: str) -> None:
    log.warning(f"the model is offered the {name} of its settings.tools, in place of the agent's tool of that name")


def _name_of(tool: Mapping[str, Any]) -> Any:
    return tool.get("function", tool.get("toolSpec", tool)).get("name")


def without_tool_settings(settings: Mapping[str, Any]) -> Json:
    """For a request with no tools, in which providers refuse settings such as `tool_choice`."""
    return {name: value for name, value in settings.items() if "tool" not in name}


def data_uri(prompt: Prompt, file: FileRef) -> str:
    return f"data:{file.media_type};base64,{prompt.data[file.digest]}"


def merged(own: Mapping[str, Any], settings: Mapping[str, Any]) -> Json:
    """Merges settings into a request deeply, since a setting such as an effort can share an object with the format."""
    both = {
        name: merged(own[name], value)
        for name, value in settings.items()
        if isinstance(value, Mapping)
        and isinstance(own.get(name), Mapping)
        and name != "format"
        and name != "response_format"
    }
    return {**own, **settings, **both}


def without_format(settings: Mapping[str, Any]) -> Json:
    """Removes the answer's format from the settings, because a summary is prose whatever form the answers take."""
    rest = {name: value for name, value in settings.items() if name not in ("response_format", "output_format")}
    for name in ("text", "output_config", "outputConfig", "generationConfig"):
        inner = rest.pop(name, None)
        if isinstance(inner, Mapping):
            kept = {key: value for key, value in inner.items() if key not in _FORMAT_FIELDS}
            if kept:
                rest[name] = kept
    return rest
