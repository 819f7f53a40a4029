"""Loads the tools, and the answer's type, that each agent names."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic import PydanticUserError, TypeAdapter

from headway._setup.agent import Agent, name_of
from headway._setup.project import Project
from headway._setup.skills import Skill
from headway._setup.skills import load as load_skills
from headway._types.errors import InvalidInput, UsageError, unknown
from headway.activities.tools.binding import BoundTool, bound_function
from headway.activities.tools.builtin.find_tools import find_tools_among
from headway.activities.tools.builtin.read_skill import read_skill_among
from headway.activities.tools.offering import check_count, control_mode
from headway.policies.control_tools import CONTROL_TOOLS

if TYPE_CHECKING:
    from headway.activities.tools.mcp.pool import McpPool


@dataclass(frozen=True)
class ToolGroup:
    """What one of an agent's lists of tools names."""

    functions: dict[str, BoundTool] = field(default_factory=dict)
    servers: "tuple[McpPool, ...]" = ()

    @property
    def names(self) -> set[str]:
        return {*self.functions, *(f"mcp:{pool.name}" for pool in self.servers)}


@dataclass(frozen=True)
class AgentTools:
    offered: ToolGroup = field(default_factory=ToolGroup)
    on_demand: ToolGroup = field(default_factory=ToolGroup)
    reserved: tuple[str, ...] = ()  # The names that no tool may take: the control tools' and the sub-agents'.
    skills: dict[str, Skill] = field(default_factory=dict)

    def function(self, name: str) -> BoundTool | None:
        return self.offered.functions.get(name) or self.on_demand.functions.get(name)

    @property
    def has_tools_on_demand(self) -> bool:
        return bool(self.on_demand.functions or self.on_demand.servers)


class Toolbox:
    """Imports everything at once, so that a broken tool is reported before any turn starts."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._pools: dict[str, McpPool] = {}
        self._agents: dict[str, AgentTools] = {}
        self.outputs: dict[str, TypeAdapter[Any]] = {}
        self.instructions_from: dict[str, Any] = {}
        self.headers_from: dict[str, Callable[..., Any] | None] = {
            name: project.function(server.headers_from) for name, server in project.config.mcp.items()
        }
        overrides = list(project.config.tools.values())
        for server in project.config.mcp.values():
            overrides.extend(server.tools.values())
        for override in overrides:
            project.function(override.approval)
            project.function(override.reconcile)
        for agent in project.agents.values():
            try:
                self._agents[agent.name] = self._tools_of(agent)
                endpoints = [project.config.endpoint(model) for model in agent.models]
                check_count(
                    agent,
                    len(self.of(agent.name).offered.functions),
                    endpoints,
                    control_mode(agent, endpoints, None, False),
                )
                self._load_the_rest(agent)
            except UsageError as error:
                raise InvalidInput(f"agent {agent.name}: {error}") from None

    def of(self, agent_name: str) -> AgentTools:
        """An agent that this worker lacks has no tools."""
        return self._agents.get(agent_name) or AgentTools()

    async def close(self) -> None:
        for pool in self._pools.values():
            await pool.close()

    def _tools_of(self, agent: Agent) -> AgentTools:
        on_demand = self._group(agent.on_demand_tools)
        offered = self._group(agent.tools)
        added = []
        if agent.on_demand_tools:
            added.append(find_tools_among(on_demand.functions, [pool.name for pool in on_demand.servers]))
        skills = load_skills(self.project.skill_folders(agent))
        if skills:
            added.append(read_skill_among(skills))
        reserved = (*CONTROL_TOOLS, *map(name_of, agent.subagents))
        own_names = [*offered.functions, *on_demand.functions]
        if twice := offered.names & on_demand.names:
            raise InvalidInput(f"{min(twice)} is in both tools and on_demand_tools; keep it in one")
        for name, times in Counter([*reserved, *own_names, *(tool.name for tool in added)]).items():
            if times > 1:
                raise InvalidInput(f"the name {name} is taken by a sub-agent or by one of headway's own tools")
        offered.functions.update(self._group(added).functions)
        return AgentTools(offered, on_demand, reserved, skills)

    def _group(self, references: Iterable[object]) -> ToolGroup:
        functions: dict[str, BoundTool] = {}
        servers: dict[str, McpPool] = {}
        for reference in references:
            if isinstance(reference, str) and reference.startswith("mcp:"):
                servers[reference] = self._pool(reference.removeprefix("mcp:"))
                continue
            bound = bound_function(self.project, reference)
            name = bound.tool.spec.name
            if name in functions:
                raise InvalidInput(f"two tools are named {name}")
            functions[name] = bound
        return ToolGroup(functions, tuple(servers.values()))

    def _pool(self, server: str) -> "McpPool":
        configured = self.project.config.mcp
        if server not in configured:
            raise InvalidInput(unknown("MCP server", server, configured))
        from headway.activities.tools.mcp.pool import McpPool  # An extra, and slow to import.

        return self._pools.setdefault(server, McpPool(server, configured[server], self.project.folder))

    def _load_the_rest(self, agent: Agent) -> None:
        if agent.instructions_from:
            function = self.project.function(agent.instructions_from)
            if not function:
                raise InvalidInput("instructions_from must name a function, as module:function")
            self.instructions_from[agent.name] = function
        if agent.output is not None:
            output = self.project.imported(agent.output) if isinstance(agent.output, str) else agent.output
            try:
                self.outputs[agent.name] = TypeAdapter(output)
                self.outputs[agent.name].json_schema()
            except PydanticUserError:
                raise InvalidInput(f"output {output!r} is not a type that pydantic can validate") from None
