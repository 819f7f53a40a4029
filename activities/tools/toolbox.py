"""Finds the tools, and the answer's type, that each agent names."""

import inspect
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from pydantic import PydanticUserError, TypeAdapter

from headway._setup import foreign
from headway._setup.agent import Agent, name_of
from headway._setup.config import ToolOverride
from headway._setup.project import Project
from headway._setup.tool import Call, NeedsApproval, Reconcile, Tool, as_tool
from headway._telemetry.logs import log
from headway._types.errors import HeadwayError, InvalidInput, UsageError, unknown
from headway._types.records import ToolCall
from headway._types.settings import ActionType, Contract, ToolSpec, TurnSpec
from headway._types.text import as_tool_name, digest
from headway.activities.tools.builtin import BUILTIN
from headway.activities.tools.function import FunctionTool, arguments_for
from headway.policies import wording
from headway.policies.control_tools import CONTROL_TOOLS
from headway.policies.models.schemas import MAX_TOOLS
from headway.policies.turn import abilities, approval

if TYPE_CHECKING:
    from headway.activities.tools.mcp import McpConnection


class Runnable(Protocol):
    spec: ToolSpec
    contract: Contract
    action_type: ActionType | None
    in_thread: bool
    validates_with_users_code: bool

    argument_names: list[str]

    def prepared(self, call: ToolCall, workspace: Path) -> ToolCall: ...

    def revalidated(self, call: ToolCall, workspace: Path) -> ToolCall: ...

    def typed(self, call: ToolCall) -> dict[str, Any]: ...

    async def run(self, tool_call: ToolCall, call: Call) -> object: ...


@dataclass(frozen=True)
class BoundTool:
    """A tool as one agent has it, with the configuration's overrides applied to its contract."""

    tool: Runnable
    contract: Contract
    action_type: ActionType | None
    needs_approval: NeedsApproval | None = None
    reconcile: Reconcile | None = None
    builtin: str | None = None


def schema_digest(spec: ToolSpec) -> str:
    return digest(spec.parameters, length=8)


class Toolbox:
    """Imports everything at once, so that a broken tool is reported before any turn starts."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._connections: dict[str, McpConnection] = {}
        self._functions: dict[str, dict[str, BoundTool]] = {}
        self.outputs: dict[str, TypeAdapter[Any]] = {}
        self.instructions_from: dict[str, Any] = {}
        self._listed: dict[str, dict[str, BoundTool]] = {}  # With MCP tools, as they were last listed.
        overrides = list(project.config.tools.values())
        for server in project.config.mcp.values():
            overrides.extend(server.tools.values())
        for override in overrides:
            self._project.function(override.approval)
            self._project.function(override.reconcile)
        for agent in project.agents.values():
            try:
                self._load(agent)
            except UsageError as error:
                raise InvalidInput(f"agent {agent.name}: {error}") from None

    async def close(self) -> None:
        for connection in self._connections.values():
            await connection.close()

    async def of(self, agent_name: str, afresh: bool = False) -> dict[str, BoundTool]:
        """Gives an agent's tools by name. Raises HeadwayError if an MCP server is unreachable.

        An MCP tool whose name clashes with another's is called `SERVER_NAME`.
        """
        agent = self._project.agents.get(agent_name)
        if agent is None:
            return {}
        tools = dict(self._functions[agent_name])
        remote = [tool for server in _servers(agent) for tool in await self._connections[server].tools(afresh)]
        names_with_servers = {(tool.spec.name, tool.server) for tool in remote}
        uses = Counter([*_reserved(agent), *tools, *(name for name, _ in names_with_servers)])
        exact_names_first = sorted(remote, key=lambda tool: tool.spec.name != tool.listed_name)
        for tool in exact_names_first:
            name = tool.spec.name
            if uses[name] > 1:
                name = f"{tool.server}_{name}"[:64]
            if name in tools:
                name = f"{name[:57]}_{digest(tool.listed_name, length=6)}"
            name = as_tool_name(name)
            tools[name] = self._bind(name, tool, self._connections[tool.server].server.tools.get(tool.listed_name))
        self._listed[agent_name] = tools
        return tools

    async def offered(self, agent_name: str, unlimited: bool) -> dict[str, BoundTool]:
        """Gives a new turn's tools. Most providers refuse too many, so the last MCP tools may be left out."""
        tools = await self.of(agent_name, afresh=True)
        agent = self._project.agents[agent_name]
        room = max(MAX_TOOLS - len(_reserved(agent)), len(self._functions[agent_name]))
        if unlimited or len(tools) <= room:
            return tools
        left_out = ", ".join([*tools][room : room + 10])
        log.warning(
            f"{agent_name} has over {MAX_TOOLS} tools, so some are left out: {left_out}…; choose with `include`"
        )
        return dict([*tools.items()][:room])

    def instructions(self, agent_name: str) -> list[str]:
        servers = (self._connections[name] for name in _servers(self._project.agents[agent_name]))
        return [
            wording.server_instructions(server.name, server.instructions) for server in servers if server.instructions
        ]

    async def up_to_date(self, spec: TurnSpec) -> TurnSpec:
        """Gives the spec with the tools as they are now.

        The model must see the schemas that its calls will be checked against, and any tools that a server has added.
        """
        agent = self._project.agents.get(spec.agent)
        if agent and any(self._connections[name].is_stale for name in _servers(agent)):
            with suppress(HeadwayError):  # The previous list stays in use while the server is unreachable.
                await self.of(spec.agent)
        current = {name: bound.tool.spec.but(name=name) for name, bound in self._current_tools(spec).items()}
        tools = (*(current.pop(tool.name, tool) for tool in spec.tools), *current.values())
        return spec.but(
            tools=tools, settings=spec.settings.but(contracts=spec.settings.contracts | self.tightened(spec))
        )

    def tightened(self, spec: TurnSpec) -> dict[str, Contract]:
        """The contracts that are new, or stricter now than when the turn recorded them."""
        recorded = spec.settings.contracts
        changed = {}
        for name, bound in self._current_tools(spec).items():
            contract = approval.stricter(recorded.get(name, bound.contract), bound.contract)
            if contract != recorded.get(name):
                changed[name] = contract
        return changed

    def _current_tools(self, spec: TurnSpec) -> dict[str, BoundTool]:
        """Gives this worker's version of the turn's tools, and as many newly added MCP tools as there is room for."""
        known = self._listed.get(spec.agent) or self._functions.get(spec.agent, {})
        added = [
            name
            for name, bound in known.items()
            if getattr(bound.tool, "is_new", False) and name not in spec.settings.contracts
        ]
        added = added[: max(0, MAX_TOOLS - len(spec.tools))]
        return {name: bound for name, bound in known.items() if name in added or abilities.is_own_tool(spec, name)}

    def function_names(self, agent_name: str) -> list[str]:
        return list(self._functions[agent_name])

    async def find(self, agent_name: str, name: str) -> BoundTool | None:
        return self._functions.get(agent_name, {}).get(name) or (await self.of(agent_name)).get(name)

    def _load(self, agent: Agent) -> None:
        tools: dict[str, BoundTool] = {}
        self._functions[agent.name] = tools
        for server in _servers(agent):
            self._connect(server)
        for reference in agent.tools:
            if not (isinstance(reference, str) and reference.startswith("mcp:")):
                definition = self._definition(reference)
                tool = _runnable(definition)
                if tool.spec.name in tools:
                    raise InvalidInput(f"two tools are named {tool.spec.name}")
                tools[tool.spec.name] = self._bind_function(tool, definition)
        for name, times in Counter([*_reserved(agent), *tools]).items():
            if times > 1:
                raise InvalidInput(f"the name {name} is taken by a sub-agent or by one of headway's own tools")
        if agent.instructions_from:
            function = self._project.function(agent.instructions_from)
            if not function:
                raise InvalidInput("instructions_from must name a function, as module:function")
            self.instructions_from[agent.name] = function
        if agent.output is not None:
            output = self._project.imported(agent.output) if isinstance(agent.output, str) else agent.output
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
        function = reference
        if isinstance(reference, str):
            function = BUILTIN.get(reference) or self._project.imported(reference)
        foreign.refuse(function)
        if not callable(function):
            raise InvalidInput(f"the tool {reference} is not a function")
        return as_tool(function)

    def _bind_function(self, tool: Runnable, definition: Tool[..., Any]) -> BoundTool:
        builtin = next((name for name, each in BUILTIN.items() if each is definition), None)
        own = BoundTool(
            tool, tool.contract, tool.action_type, definition._needs_approval, definition._reconcile, builtin
        )
        bound = self._overridden(own, self._project.config.tools.get(tool.spec.name))
        if bound.reconcile:  # This raises now if `reconcile` takes an argument that the tool does not have.
            arguments_for(bound.reconcile, None, dict.fromkeys(tool.argument_names))
        if bound.contract.allow and "command" not in tool.argument_names:
            raise InvalidInput(
                f"`allow` matches an argument called command, which the tool {tool.spec.name} does not have"
            )
        return bound

    def _bind(self, name: str, tool: Runnable, override: ToolOverride | None) -> BoundTool:
        return self._overridden(
            BoundTool(tool, tool.contract, tool.action_type), override, self._project.config.tools.get(name)
        )

    def _overridden(self, bound: BoundTool, *overrides: ToolOverride | None) -> BoundTool:
        """Applies the configuration's overrides to a tool. A later override wins."""
        changes = {
            field: value for override in filter(None, overrides) for field, value in override if value is not None
        }
        condition = self._project.function(changes["approval"]) if "approval" in changes else bound.needs_approval
        if condition and "approval" in changes:  # The setting names a function, and that function decides.
            changes["approval"] = "never"
        reconcile = self._project.function(changes.pop("reconcile", bound.reconcile))
        action_type = changes.pop("action_type", bound.action_type)
        contract = bound.contract.but(**changes, condition=_code_digest(condition) if condition else "")
        return BoundTool(bound.tool, contract, action_type, condition, reconcile, bound.builtin)


def _runnable(definition: Tool[..., Any]) -> Runnable:
    if definition._spec is None:
        return FunctionTool(definition)
    from headway.activities.tools.json_schema import FunctionWithSchema  # Slow to import.

    return FunctionWithSchema(definition, definition._spec)


def _code_digest(function: Callable[..., Any]) -> str:
    """Digests a function's code, and the plain values that it names, such as a threshold."""
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function):
        return digest(type(function).__qualname__)
    code = function.__code__
    closure = inspect.getclosurevars(function)
    values = [*code.co_consts, *(function.__defaults__ or ()), *closure.nonlocals.values(), *closure.globals.values()]
    return digest(
        code.co_code.hex(), code.co_names, [value for value in values if isinstance(value, int | float | str)]
    )


def _servers(agent: Agent) -> list[str]:
    return [name[4:] for name in dict.fromkeys(agent.tools) if isinstance(name, str) and name.startswith("mcp:")]


def _reserved(agent: Agent) -> list[str]:
    """Gives the names that no tool may take: those of the control tools and of the agent's sub-agents."""
    return [*CONTROL_TOOLS, *map(name_of, agent.subagents)]
