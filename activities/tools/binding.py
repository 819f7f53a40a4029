"""A tool as one agent has it: its definition, with the configuration's overrides applied."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from headway._setup import foreign
from headway._setup.config import ToolOverride
from headway._setup.project import Project
from headway._setup.tool import Call, NeedsApproval, Reconcile, Tool, as_tool
from headway._types.errors import InvalidInput, unknown
from headway._types.records import ToolCall
from headway._types.settings import ActionType, Contract, ToolSpec
from headway._types.text import digest
from headway.activities.tools.builtin import BUILTIN
from headway.activities.tools.function import FunctionTool, arguments_for

if TYPE_CHECKING:
    from headway.activities.tools.mcp.tool import McpTool


class Runnable(Protocol):
    spec: ToolSpec
    contract: Contract
    action_type: ActionType | None
    in_thread: bool
    validates_with_users_code: bool
    argument_names: list[str]

    def prepared(self, call: ToolCall, workspace: Path) -> ToolCall: ...

    def revalidated(self, call: ToolCall, workspace: Path) -> ToolCall: ...

    def as_if_written(self, call: ToolCall, edit: dict[str, Any]) -> dict[str, Any]: ...

    def typed(self, call: ToolCall) -> dict[str, Any]: ...

    async def run(self, tool_call: ToolCall, call: Call) -> object: ...


@dataclass(frozen=True)
class BoundTool:
    tool: Runnable
    contract: Contract
    action_type: ActionType | None
    needs_approval: NeedsApproval | None = None
    reconcile: Reconcile | None = None
    builtin: str | None = None
    server: str | None = None  # Set for an MCP tool.


def schema_digest(spec: ToolSpec) -> str:
    return digest(spec.parameters, length=8)


def bound_function(project: Project, reference: object) -> BoundTool:
    """Binds a function, a `Tool`, or the name of one of those or of a built-in tool."""
    definition = _definition(project, reference)
    tool = _runnable(definition)
    name = tool.spec.name
    builtin = next((name for name, each in BUILTIN.items() if each is definition), None)
    own = BoundTool(tool, tool.contract, tool.action_type, definition._needs_approval, definition._reconcile, builtin)
    bound = _overridden(project, own, project.config.tools.get(name))
    if bound.reconcile:  # This raises now if `reconcile` takes an argument that the tool does not have.
        arguments_for(bound.reconcile, None, dict.fromkeys(tool.argument_names))
    if bound.contract.allow and "command" not in tool.argument_names:
        raise InvalidInput(f"`allow` matches an argument called command, which the tool {name} does not have")
    return bound


def bound_remote(project: Project, name: str, tool: "McpTool") -> BoundTool:
    """Binds an MCP tool, which the agent knows as `name`."""
    own = BoundTool(tool, tool.contract, tool.action_type, server=tool.server)
    config = project.config
    return _overridden(project, own, config.mcp[tool.server].tools.get(tool.listed_name), config.tools.get(name))


def _definition(project: Project, reference: object) -> Tool[..., Any]:
    if isinstance(reference, str) and ":" not in reference and reference not in BUILTIN:
        raise InvalidInput(unknown("tool", reference, BUILTIN) + " (write your own as module:function)")
    function = reference
    if isinstance(reference, str):
        function = BUILTIN.get(reference) or project.imported(reference)
    foreign.refuse(function)
    if not callable(function):
        raise InvalidInput(f"the tool {reference} is not a function")
    return as_tool(function)


def _overridden(project: Project, bound: BoundTool, *overrides: ToolOverride | None) -> BoundTool:
    """Applies the configuration's overrides to a tool. A later override wins."""
    changes = {field: value for override in filter(None, overrides) for field, value in override if value is not None}
    condition = project.function(changes["approval"]) if "approval" in changes else bound.needs_approval
    if condition and "approval" in changes:  # The setting names a function, and that function decides.
        changes["approval"] = "never"
    reconcile = project.function(changes.pop("reconcile", bound.reconcile))
    action_type = changes.pop("action_type", bound.action_type)
    contract = bound.contract.but(**changes, condition=_code_digest(condition) if condition else "")
    return replace(bound, contract=contract, action_type=action_type, needs_approval=condition, reconcile=reconcile)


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
