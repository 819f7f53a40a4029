"""Reads a function's schema, and validates, normalises and makes the calls to it."""

import inspect
import sys
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path, PurePath
from typing import Annotated, Any, get_type_hints

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model
from pydantic_core import to_jsonable_python

from headway._setup.tool import Call, Tool, as_written
from headway._types.errors import InvalidInput, ToolFailed, parse
from headway._types.settings import ToolSpec
from headway.activities.threads import in_thread


class FunctionTool:
    """How a worker uses a `Tool`: its schema, its one normalisation, and its call."""

    def __init__(self, definition: Tool[..., Any]) -> None:
        self.name = definition.name
        self.function = definition._function
        self.contract = definition._contract
        self.action_type = definition._action_type
        self._as_written = as_written(self.function)
        self.in_thread = not inspect.iscoroutinefunction(self._as_written)
        self._normalize = definition._normalize
        if inspect.isasyncgenfunction(inspect.unwrap(self._as_written)):
            raise InvalidInput(f"the tool {self.name} is an async generator, which would never run; return its result")
        try:
            self.spec = self._describe()
        except (NameError, TypeError, ValueError, PydanticUserError) as error:
            raise InvalidInput(f"the tool {self.name} has no usable schema: {str(error).splitlines()[0]}") from None
        self.validates_with_users_code = bool(self._normalize) or _has_users_code(self._model.__pydantic_core_schema__)

    def prepare(self, written: dict[str, Any], workspace: Path) -> dict[str, Any]:
        """Gives the arguments that are signed, judged, shown and run. Raises UsageError, worded for the model."""
        arguments = self.validated(written, workspace)
        return self.validated(self._normalize(arguments), workspace) if self._normalize else arguments

    async def run(self, arguments: dict[str, Any], call: Call) -> object:
        def call_function() -> Any:
            value = self.function(
                **self.typed(arguments), **{name: call for name, hint in self._hints.items() if hint is Call}
            )
            return list(value) if inspect.isgenerator(value) else value  # A generator does nothing until it is read.

        value = await in_thread(call_function) if self.in_thread else call_function()
        if inspect.isawaitable(value):
            value = await value
        if inspect.isasyncgen(value):
            raise ToolFailed("the tool gave an async generator, which was not run")
        return value

    def typed(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Converts JSON arguments to the types that the function declares."""
        model = self._model.model_validate(arguments)
        return {str(info.alias): getattr(model, name) for name, info in self._model.model_fields.items()}

    def validated(self, arguments: dict[str, Any], workspace: Path) -> dict[str, Any]:
        """Validates arguments, fills in defaults and resolves paths. The result is plain JSON."""
        typed = parse(self._model, arguments, "bad arguments").model_dump(by_alias=True, round_trip=True)
        plain: dict[str, Any] = to_jsonable_python(_resolved(typed, workspace))
        return plain

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        """The function's parameters, apart from those that a `partial` has fixed, which the model may not choose."""
        fixed = self.function.keywords if isinstance(self.function, partial) else {}
        return {name: each for name, each in inspect.signature(self.function).parameters.items() if name not in fixed}

    @cached_property
    def _hints(self) -> dict[str, Any]:
        hints = get_type_hints(self._as_written, include_extras=True)
        return {name: hints.get(name, Any) for name in self._parameters}

    @cached_property
    def _model(self) -> type[BaseModel]:
        fields: dict[str, Any] = {}
        for name, parameter in self._parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"{parameter} cannot be passed by name")
            hint = self._hints[name]
            if hint is not Call:
                default = ... if parameter.default is parameter.empty else parameter.default
                if hint is Path and isinstance(default, str):
                    default = Path(default)
                # Aliases let a parameter have any name, `json` and `model_config` included.
                fields[f"field_{len(fields)}"] = (Annotated[hint, Field(alias=name)], default)
        config = ConfigDict(extra="forbid", allow_inf_nan=False)
        return create_model(self.name, __config__=config, **fields)

    def _describe(self) -> ToolSpec:
        function = self._as_written
        is_bare_call = getattr(function, "__name__", "") == "__call__" and not function.__doc__
        docstring = docstring_parser.parse(
            inspect.getdoc(getattr(function, "__self__", None) if is_bare_call else function) or ""
        )
        schema = self._model.model_json_schema()
        schema.pop("title")
        notes = {parameter.arg_name: parameter.description for parameter in docstring.params}
        for name, described in schema["properties"].items():
            described.pop("title", None)
            if described.get("format") == "path":
                del described["format"]  # Some providers reject formats that they don't know.
            if notes.get(name):
                described.setdefault("description", notes[name])
        return ToolSpec(name=self.name, description=(docstring.description or "").strip(), parameters=schema)


def arguments_for(function: Callable[..., Any], call: Call | None, arguments: dict[str, Any]) -> dict[str, Any]:
    """Picks the arguments for a function that takes some or all of a tool's arguments by name, and perhaps the call."""
    named: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            return arguments | named
        if name in arguments:
            named[name] = arguments[name]
        elif name == "call" or parameter.annotation in (Call, "Call", "headway.Call"):
            named[name] = call
        elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
            raise InvalidInput(f"reconcile takes {name}, which is not one of its tool's arguments")
    return named


def _has_users_code(schema: object) -> bool:
    """Whether pydantic's schema names a function or a class from outside Python, pydantic and headway."""
    if isinstance(schema, dict):
        return any(map(_has_users_code, schema.values()))
    if isinstance(schema, list | tuple):
        return any(map(_has_users_code, schema))
    if isinstance(schema, partial):
        return _has_users_code([schema.func, schema.args, schema.keywords])
    package = str(getattr(schema, "__module__", "")).partition(".")[0]
    return callable(schema) and package not in (*sys.stdlib_module_names, "pydantic", "pydantic_core", "headway")


def _resolved(value: Any, workspace: Path) -> Any:
    """Makes paths absolute and sorts sets, so that equal arguments get the same signature."""
    if isinstance(value, PurePath):
        return (workspace / value).resolve()
    if isinstance(value, dict):
        return {key: _resolved(inner, workspace) for key, inner in value.items()}
    if isinstance(value, set | frozenset):
        return sorted((_resolved(inner, workspace) for inner in value), key=repr)
    return [_resolved(inner, workspace) for inner in value] if isinstance(value, list | tuple) else value
