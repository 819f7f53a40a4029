"""Finds the tools, and the answer's type, that each agent names."""

import importlib
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from pydantic import PydanticUserError, TypeAdapter

from headway._setup.agent import Agent, name_of
from headway._setup.config import ToolOverride
from headway._setup.project import Project
from headway._setup.tool import Call, Tool, tool
from headway._types.errors import InvalidInput, UsageError, unknown
from headway._types.settings import ActionType, Contract, ToolSpec
from headway.activities.tools.builtin import BUILTIN
from headway.activities.tools.function import FunctionTool
from headway.policies.control_tools import CONTROL_TOOLS

if TYPE_CHECKING:
    from headway.activities.tools.mcp import McpConnection


class Runnable(Protocol):
    spec: ToolSpec
    contract: Contract
    action_type: ActionType | None
    in_thread: bool

    def prepare(self, written: dict[str, Any], workspace: Path) -> dict[str, Any]: ...
    async def run(self, arguments: dict[str, Any], call: Call) -> object: ...


@dataclass(frozen=True)
class BoundTool:
    """A tool as one agent has it, with the configuration's last word on its contract."""

    tool: Runnable
    contract: Contract
    action_type: ActionType | None


class Toolbox:
    """Imports everything at once, so that a broken tool is reported before any turn starts."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._connections: dict[str, McpConnection] = {}
        self._functions: dict[str, dict[str, BoundTool]] = {}
        self.outputs: dict[str, TypeAdapter[Any]] = {}
        for agent in project.agents.values():
            try:
                self._load(agent)
            except UsageError as error:
                raise InvalidInput(f"agent {agent.name}: {error}") from None

    async def close(self) -> None:
        for connection in self._connections.values():
            await connection.close()

    async def of(self, agent_name: str) -> dict[str, BoundTool]:
        """An MCP tool whose name clashes is called `SERVER_NAME`. Raises HeadwayError if a server is unreachable."""
        if (agent := self._project.agents.get(agent_name)) is None:
            return {}
        tools = dict(self._functions[agent_name])
        remote = [found for server in _servers(agent) for found in await self._connections[server].tools()]
        names = Counter([*_reserved(agent), *tools, *(found.spec.name for found in remote)])
        for found in remote:
            name, connection = found.spec.name, found.connection
            name = f"{connection.name}_{name}"[:64] if names[name] > 1 else name
            if name in tools:
                raise InvalidInput(f"two tools are named {name}; rename the MCP server {connection.name}")
            tools[name] = self._bind(name, found, connection.server.tools.get(found.listed_name))
        return tools

    def function_names(self, agent_name: str) -> list[str]:
        return list(self._functions[agent_name])

    async def find(self, agent_name: str, name: str) -> BoundTool | None:
        return self._functions.get(agent_name, {}).get(name) or (await self.of(agent_name)).get(name)

    def _load(self, agent: Agent) -> None:
        tools = self._functions[agent.name] = {}
        for server in _servers(agent):
            self._connect(server)
        for reference in agent.tools:
            if not (isinstance(reference, str) and reference.startswith("mcp:")):
                found = FunctionTool(self._definition(reference))
                if found.spec.name in tools:
                    raise InvalidInput(f"two tools are named {found.spec.name}")
                tools[found.spec.name] = self._bind(found.spec.name, found)
        for name, times in Counter([*_reserved(agent), *tools]).items():
            if times > 1:
                raise InvalidInput(f"the name {name} is taken by a sub-agent or by one of headway's own tools")
        if agent.output is not None:
            output = self._import(agent.output) if isinstance(agent.output, str) else agent.output
            try:
                self.outputs[agent.name] = TypeAdapter(output)
                self.outputs[agent.name].json_schema()
            except PydanticUserError:
                raise InvalidInput(f"output {output!r} is not a type that pydantic can validate") from None

    def _connect(self, server: str) -> None:
        if server not in self._project.config.mcp:
            raise InvalidInput(unknown("MCP server", server, self._project.config.mcp))
        from headway.activities.tools.mcp import McpConnection  # An extra, and slow to import.

        self._connections.setdefault(
            server, McpConnection(server, self._project.config.mcp[server], self._project.folder)
        )

    def _definition(self, reference: object) -> Tool[..., Any]:
        if isinstance(reference, str) and ":" not in reference and reference not in BUILTIN:
            raise InvalidInput(unknown("tool", reference, BUILTIN) + " (write your own as module:function)")
        found = (BUILTIN.get(reference) or self._import(reference)) if isinstance(reference, str) else reference
        if not callable(found):
            raise InvalidInput(f"the tool {reference} is not a function")
        return found if isinstance(found, Tool) else tool(found)

    def _import(self, reference: str) -> Any:
        module_name, _, name = reference.partition(":")
        if str(self._project.folder) not in sys.path:
            sys.path.insert(0, str(self._project.folder))
        try:
            module = importlib.import_module(module_name)
        except (Exception, SystemExit) as error:
            raise InvalidInput(f"cannot import {reference}: {type(error).__name__}: {error}") from None
        if not hasattr(module, name):
            raise InvalidInput(f"in {module_name}, {unknown('name', name, (n for n in vars(module) if n[0] != '_'))}")
        return getattr(module, name)

    def _bind(self, name: str, found: Runnable, own: ToolOverride | None = None) -> BoundTool:
        overrides = filter(None, (own, self._project.config.tools.get(name)))
        changes = {field: value for override in overrides for field, value in override if value is not None}
        action_type = changes.pop("action_type", found.action_type)
        return BoundTool(found, found.contract.but(**changes), action_type)


def _servers(agent: Agent) -> list[str]:
    return [name[4:] for name in dict.fromkeys(agent.tools) if isinstance(name, str) and name.startswith("mcp:")]


def _reserved(agent: Agent) -> list[str]:
    return [*CONTROL_TOOLS, *map(name_of, agent.subagents)]
