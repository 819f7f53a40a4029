"""Recognises other frameworks' objects by the names of their classes, to say how each is brought in."""

from collections.abc import Iterable
from typing import Any, get_args, get_origin

from headway._types.errors import InvalidInput

_FROM_AGENT = "give its agent to headway.integrations.pydantic_ai.from_agent"
_FROM_LANGCHAIN = "wrap it with headway.integrations.langchain.from_tool"
_FROM_OPENAI = "wrap it with headway.integrations.openai_agents.from_tool"

# By package and class: what the object is, and what to do with it.
_OBJECTS = {
    ("langchain_core", "BaseTool"): f"a LangChain tool; {_FROM_LANGCHAIN}",
    ("langchain_core", "BaseToolkit"): f"a LangChain toolkit; for each of its get_tools(), {_FROM_LANGCHAIN}",
    ("agents", "FunctionTool"): f"a tool of the OpenAI Agents SDK; {_FROM_OPENAI}",
    ("agents", "Agent"): f"an agent of the OpenAI Agents SDK; for each of its tools, {_FROM_OPENAI}",
    ("pydantic_ai", "Tool"): f"a pydantic-ai tool; {_FROM_AGENT}",
    ("pydantic_ai", "AbstractToolset"): f"a pydantic-ai toolset; {_FROM_AGENT}",
    ("pydantic_ai", "AbstractAgent"): "a pydantic-ai agent; wrap it with headway.integrations.pydantic_ai.from_agent",
}
_PARAMETERS = {
    ("pydantic_ai", "RunContext"): f"pydantic-ai's RunContext; take a headway.Call instead, or {_FROM_AGENT}",
    ("agents", "RunContextWrapper"): (
        f"the OpenAI Agents SDK's context; take a headway.Call instead, or make it a function_tool and {_FROM_OPENAI}"
    ),
    **dict.fromkeys(
        [("langchain_core", "InjectedToolArg"), ("langgraph", "ToolRuntime"), ("langchain_core", "RunnableConfig")],
        "an argument that LangChain injects; take a headway.Call instead",
    ),
}


def refuse(item: object) -> None:
    """Raises InvalidInput if `item` is another framework's tool or agent."""
    if advice := _advice(_OBJECTS, [type(item)]):
        raise InvalidInput(f"{getattr(item, 'name', None) or type(item).__name__} is {advice}")


def refuse_parameter(tool: str, hint: Any) -> None:
    """Raises InvalidInput if a parameter of this type is one that only another framework can fill in."""
    parts = [get_origin(part) or part for part in (hint, *get_args(hint))]
    if advice := _advice(_PARAMETERS, [part if isinstance(part, type) else type(part) for part in parts]):
        raise InvalidInput(f"the tool {tool} takes {advice}")


def _advice(table: dict[tuple[str, str], str], classes: Iterable[type]) -> str | None:
    names = ((base.__module__.partition(".")[0], base.__name__) for each in classes for base in each.__mro__)
    return next((table[name] for name in names if name in table), None)
