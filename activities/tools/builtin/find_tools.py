"""Searches an agent's tools on demand. An agent gets this tool by having some."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import StringConstraints

from headway._setup.tool import Call, Tool, tool
from headway._types.errors import ToolFailed
from headway._types.settings import ToolSpec
from headway._types.text import preview
from headway.policies import wording
from headway.policies.context import on_demand

_TOPICS_CHARS = 900


@dataclass(frozen=True)
class Catalogue:
    tools: dict[str, ToolSpec]
    instructions: dict[str, str]  # By tool: what its MCP server says of its tools.
    problem: str = ""  # Why some tools are missing from it.


@dataclass(frozen=True)
class Found:
    text: str
    names: tuple[str, ...]


def find_tools_among(functions: Collection[str], servers: Collection[str]) -> Tool[..., Any]:
    """Makes the tool. Its description hints at what there is to find, and does not grow with the catalogue."""

    async def find_tools(call: Call, query: Annotated[str, StringConstraints(max_length=1000)]) -> Found:
        catalogue: Catalogue = await call._catalogue()
        matches = await asyncio.to_thread(on_demand.ranked, query, list(catalogue.tools.values()))
        if catalogue.problem and not matches:
            raise ToolFailed(catalogue.problem)
        lines = [f"- {match.name}: {preview(match.description, 200)}" for match in matches]
        instructions = dict.fromkeys(catalogue.instructions.get(match.name, "") for match in matches)
        opening = (
            wording.FOUND_TOOLS if matches else wording.found_no_tools(on_demand.topics(catalogue.tools, _TOPICS_CHARS))
        )
        text = "\n".join(filter(None, [opening, *lines, *instructions, catalogue.problem]))
        return Found(text, tuple(match.name for match in matches))

    find_tools.__doc__ = wording.about_find_tools(
        ", ".join(filter(None, [*servers, on_demand.topics(functions, _TOPICS_CHARS)]))
    )
    # With servers its result must not be reused, since one may have come back or have added tools.
    return tool(effect="idempotent" if servers else "read", name=on_demand.FIND_TOOLS)(find_tools)
