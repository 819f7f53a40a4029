"""Runs a LangChain tool in a headway agent: `from_tool(their_tool, effect="read")`."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, get_args, get_origin, get_type_hints

import headway
from headway.integrations._code import mentions
from headway.integrations._results import ToolError, file_or_note, joined

try:
    from langchain_core.messages import ToolMessage
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, ToolException
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from pydantic import BaseModel, ValidationError
except ImportError:
    raise ImportError("LangChain's tools need LangChain: pip install langchain-core") from None

# What only means something inside a graph. LangGraph need not be installed.
_GRAPH_ONLY: dict[str, Any] = {}
with suppress(ImportError):  # Without LangGraph, no tool can use these.
    from langgraph import config, errors, types

    _GRAPH_ONLY = {
        "interrupt()": types.interrupt,
        "Command": types.Command,
        "get_store()": config.get_store,
        "get_stream_writer()": config.get_stream_writer,
        "GraphBubbleUp": errors.GraphBubbleUp,
    }

__all__ = ["from_tool"]

_BLOCK_FIELDS = {"id", "index", "annotations", "extras", "cache_control"}
_INSTEAD = "Rewrite it as a headway tool, which can have `approval=` and a `headway.Call` parameter"


def from_tool(tool: BaseTool, **options: Any) -> headway.Tool[..., Any]:
    """Make a LangChain tool a headway tool. The original is left as it is.

    Args:
        tool: Any `BaseTool`, sync or async.
        **options: Those of `headway.tool`, such as `effect`, `approval`, `reconcile` and `name`. As for any tool, the
            effect is "write" unless you say otherwise.

    Returns:
        The tool, for a `headway.Agent`'s `tools`.

    Raises:
        headway.InvalidInput: The tool uses something that has a meaning only in a graph. The message names it.
    """
    if not isinstance(tool, BaseTool):
        raise headway.InvalidInput(f"from_tool takes a LangChain tool, and not a {type(tool).__name__}")
    function = _function_of(tool)
    if unsupported := list(dict.fromkeys(_unsupported(tool, function))):
        raise headway.InvalidInput(
            f"the LangChain tool {tool.name} uses {', '.join(unsupported)}, which headway cannot honour. {_INSTEAD}"
        )
    # LangChain's handlers turn an error into a result, which would hide a lost answer.
    raising = tool.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})

    def run(call: headway.Call, /, **arguments: Any) -> object:
        with _errors_worded_by(tool):
            return _result(raising.invoke(_tool_call(tool, call, arguments), _config(call)))

    async def run_async(call: headway.Call, /, **arguments: Any) -> object:
        with _errors_worded_by(tool):
            return _result(await raising.ainvoke(_tool_call(tool, call, arguments), _config(call)))

    schema, validate = _schema_of(tool)
    normalize = options.pop("normalize", None) or (lambda arguments: arguments)
    # A sync tool must run in headway's own thread, so that headway knows when a timed-out write is really over.
    return headway.Tool.from_schema(
        options.pop("name", tool.name),
        tool.description,
        schema,
        run_async if inspect.iscoroutinefunction(function) else run,
        normalize=lambda arguments: validate(normalize(arguments)),
        **options,
    )


def _function_of(tool: BaseTool) -> Callable[..., Any]:
    wrapped: Callable[..., Any] | None = getattr(tool, "coroutine", None) or getattr(tool, "func", None)
    return wrapped or (tool._run if type(tool)._arun is BaseTool._arun else tool._arun)


def _unsupported(tool: BaseTool, function: Callable[..., Any]) -> Iterator[str]:
    if tool.return_direct:
        yield "return_direct"
    yield from (name for name, target in _GRAPH_ONLY.items() if mentions(function, target))
    for name, hint in _hints_of(tool, function).items():
        for part in (hint, *get_args(hint)):
            kind = get_origin(part) or (part if isinstance(part, type) else type(part))
            is_injected = (
                isinstance(kind, type) and issubclass(kind, InjectedToolArg) and kind is not InjectedToolCallId
            )
            if is_injected or getattr(kind, "__name__", "") == "ToolRuntime":
                yield f"{kind.__name__} (for {name})"
            elif kind is _GRAPH_ONLY.get("Command"):
                yield "Command"


def _hints_of(tool: BaseTool, function: Callable[..., Any]) -> dict[str, Any]:
    hints: dict[str, Any] = {}
    for annotated in (function, tool.args_schema):
        with suppress(NameError, TypeError):  # LangChain has read what it needs of these hints already.
            hints |= get_type_hints(annotated, include_extras=True)
    return hints


def _schema_of(tool: BaseTool) -> tuple[dict[str, Any], Callable[[dict[str, Any]], dict[str, Any]]]:
    """Gives the tool's JSON schema, and a check by its own validators, which spares a reviewer any bad call."""
    model = tool.args_schema
    visible = tool.tool_call_schema
    if not (isinstance(model, type) and issubclass(model, BaseModel) and isinstance(visible, type)):
        schema = model if isinstance(model, dict) else convert_to_openai_tool(tool)["function"]["parameters"]
        return schema, lambda arguments: arguments
    # LangChain's own schema drops validation aliases, so that a model which follows it gets the defaults.
    schema = model.model_json_schema()
    injected = model.model_fields.keys() - getattr(visible, "model_fields", {}).keys()
    properties = {name: each for name, each in schema.get("properties", {}).items() if name not in injected}
    required = [name for name in schema.get("required", ()) if name in properties]
    rest = {key: value for key, value in schema.items() if key not in ("title", "description")}

    def validate(arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            model.model_validate(arguments | dict.fromkeys(injected, "call"))
        except ValidationError as error:
            raise ToolError(_worded(tool.handle_validation_error, error)) from None
        return arguments

    closed = {} if model.model_config.get("extra") == "allow" else {"additionalProperties": False}
    return rest | {"properties": properties, "required": required} | closed, validate


def _tool_call(tool: BaseTool, call: headway.Call, arguments: dict[str, Any]) -> Any:
    return {"type": "tool_call", "name": tool.name, "id": call.key, "args": arguments}


def _config(call: headway.Call) -> RunnableConfig:
    context = call.context if isinstance(call.context, Mapping) else {}
    return {"configurable": {"thread_id": call.conversation_id, **context}}


@contextmanager
def _errors_worded_by(tool: BaseTool) -> Iterator[None]:
    try:
        yield
    except ToolException as error:
        raise ToolError(_worded(tool.handle_tool_error, error)) from error
    except Exception as error:
        # Outside a graph, `interrupt()` and its like fail as they look for the graph's part of the config.
        missed_the_graph = isinstance(error, KeyError) and "__pregel" in str(error)
        if missed_the_graph or isinstance(error, _GRAPH_ONLY.get("GraphBubbleUp", ())):
            raise headway.Blocked(f"{tool.name} needs a graph, and there is none. {_INSTEAD}") from None
        raise


def _worded(handler: object, error: Exception) -> str:
    if callable(handler):
        return str(handler(error))
    return handler if isinstance(handler, str) else str(error)


def _result(message: object) -> object:
    if not isinstance(message, ToolMessage):
        raise headway.Blocked(f"the tool has run, and gave a {type(message).__name__}, which only a graph can act on")
    content = message.content if isinstance(message.content, str) else joined([*map(_part, message.content)])
    if message.status == "error":
        raise ToolError(content)
    return "[]" if message.content == [] else content


def _part(block: str | dict[str, Any]) -> object:
    match block:
        case {"type": "text", "text": str(text), **rest} if rest.keys() <= _BLOCK_FIELDS:  # Otherwise it is plain data.
            return text
        case {"type": "image_url", "image_url": {"url": str(data)} | str(data)}:
            return file_or_note(data)
        case {"type": "image" | "file", **rest} if content := rest.get("base64") or rest.get("data") or rest.get("url"):
            return file_or_note(str(content), str(rest.get("mime_type", "")))
    return block
