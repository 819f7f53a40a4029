"""Finds what a pydantic-ai agent uses that only pydantic-ai's own loop can honour."""

import inspect
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import pydantic_ai
from pydantic_ai import capabilities, toolsets
from pydantic_ai.capabilities import AbstractCapability

import headway
from headway.integrations._code import ignores_first_parameter, mentions

# What a capability may define: what it adds to the agent, its hooks round a call, and its own bookkeeping.
_HONOURED = {
    *("get_instructions", "get_toolset", "get_wrapper_toolset"),
    *(f"{when}_tool_{what}" for when in ("before", "after", "wrap") for what in ("validate", "execute")),
    *("on_tool_validate_error", "on_tool_execute_error"),
    *("for_run", "for_agent", "get_ordering", "get_description", "get_serialization_name", "from_spec", "combine"),
    *("apply", "visit_and_replace", "is_bundled_default", "durable_traits", "durable_unsupported_reason", "listens_to"),
}
_DEFERRED = "write a headway tool that returns headway.Deferred, and pass it in `tools`"
_VARIES = "headway reads the tools once, so refuse calls in a `before_call` hook instead"


@dataclass(frozen=True)
class Unsupported:
    name: str
    advice: str
    may_be_ignored: bool = True  # It then has no effect. Ignoring the others would offer the wrong tools.


def refuse(agent: pydantic_ai.Agent[Any, Any], ignore: Collection[str]) -> None:
    found = [*_of_settings(agent), *_of_capability(agent.root_capability)]
    found += [each for toolset in agent.toolsets for each in _of_toolset(toolset)]
    refused = [each for each in dict.fromkeys(found) if not (each.may_be_ignored and each.name in ignore)]
    if refused:
        lines = [f"- {each.name}: {each.advice}" for each in refused]
        if optional := [each.name for each in refused if each.may_be_ignored]:
            lines.append(f"To run without {'it' if len(optional) == 1 else 'them'}, pass ignore={optional}.")
        raise headway.InvalidInput("\n".join(["headway cannot honour these parts of the pydantic-ai agent:", *lines]))


def _of_settings(agent: pydantic_ai.Agent[Any, Any]) -> Iterator[Unsupported]:
    if agent.model_settings:
        yield Unsupported("model_settings", 'put them in `settings`, under [models."PROVIDER/MODEL"] in headway.toml')
    # pydantic-ai has no public way to read these.
    if agent._concurrency_limiter or agent._max_tool_concurrency:
        yield Unsupported("max_concurrency", "set a provider's `max_concurrent` instead")
    if agent._validation_context is not None:
        yield Unsupported("validation_context", "validate in the tool, or in an output validator, instead", False)
    if agent._event_hooks._registry:
        yield Unsupported("on_event", "follow `turn.events()` instead")


def _of_capability(capability: AbstractCapability[Any]) -> Iterator[Unsupported]:
    kind = type(capability)
    if capability.defer_loading:
        yield Unsupported(f"defer_loading of {kind.__name__}", "use `skills` or `on_demand_tools` instead", False)
    if isinstance(capability, capabilities.CombinedCapability):
        for inner in capability.capabilities:
            yield from _of_capability(inner)
    elif isinstance(capability, capabilities.DynamicCapability):
        yield Unsupported("a function among the capabilities", "give the capability itself", False)
    elif (
        kind.__name__ != "PendingMessageDrainCapability" and capability != capabilities.ToolSearch()
    ):  # Every agent has these.
        if methods := sorted(_methods_of(capability) - _HONOURED):
            advice = f"its {', '.join(methods)} would need pydantic-ai's own loop; see headway's `hooks` and `limits`"
            yield Unsupported(kind.__name__, advice, may_be_ignored="prepare_tools" not in methods)
        if isinstance(capability, capabilities.WrapperCapability):
            yield from _of_capability(capability.wrapped)


def _methods_of(capability: AbstractCapability[Any]) -> set[str]:
    """The public methods that a capability really defines."""
    if isinstance(capability, capabilities.Hooks):
        return {name for name, functions in capability._registry.items() if functions}
    base = (
        capabilities.WrapperCapability if isinstance(capability, capabilities.WrapperCapability) else AbstractCapability
    )
    if isinstance(capability, capabilities.Capability):  # It only bundles instructions and tools.
        base = capabilities.Capability
    names = (name for name, member in vars(AbstractCapability).items() if inspect.isfunction(member) and name[0] != "_")
    return {name for name in names if getattr(type(capability), name) is not getattr(base, name)}


def _of_toolset(toolset: toolsets.AbstractToolset[Any]) -> Iterator[Unsupported]:
    kind = type(toolset)
    chooser = getattr(toolset, "prepare_func", None) or getattr(toolset, "filter_func", None)
    if chooser and not ignores_first_parameter(chooser):
        yield Unsupported(f"{kind.__name__} that reads its context", _VARIES, False)
    if isinstance(toolset, toolsets.CombinedToolset):
        for inner in toolset.toolsets:
            yield from _of_toolset(inner)
    elif isinstance(toolset, toolsets.WrapperToolset):
        yield from _of_toolset(toolset.wrapped)
    elif isinstance(toolset, toolsets.FunctionToolset):
        for name, tool in toolset.tools.items():
            if tool.prepare and not ignores_first_parameter(tool.prepare):
                yield Unsupported(f"prepare of {name}, which reads its context", _VARIES, False)
            if mentions(tool.function, pydantic_ai.CallDeferred):
                yield Unsupported(f"CallDeferred in {name}", _DEFERRED, False)
    elif isinstance(toolset, toolsets.ExternalToolset):
        yield Unsupported("ExternalToolset", _DEFERRED, False)
    elif isinstance(toolset, toolsets.DynamicToolset):
        yield Unsupported("DynamicToolset, or a function among the toolsets", _VARIES, False)
    elif any(base.__module__ == "pydantic_ai.mcp" for base in kind.__mro__):
        yield Unsupported(kind.__name__, 'describe the server in headway.toml, and pass tools=["mcp:NAME"]', False)
