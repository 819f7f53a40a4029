"""Reads a function's schema, and validates, normalises and makes the calls to it."""

import inspect
import json
import sys
from collections.abc import Callable, Collection
from copy import deepcopy
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import docstring_parser
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from headway._setup import foreign
from headway._setup.tool import Call, Tool, as_written
from headway._types.errors import InvalidInput, ToolFailed, problems_in
from headway._types.records import ToolCall
from headway._types.settings import ToolSpec
from headway.activities.threads import in_thread
from headway.activities.tools.display import Display
from headway.policies.models import sources


class FunctionTool:
    """How a worker uses a `Tool`: its schema, its one normalisation, and its call."""

    def __init__(self, definition: Tool[..., Any]) -> None:
        self.name = definition.name
        self.function = definition._function
        self.contract = definition._contract
        self.action_type = definition._action_type
        self._as_written = as_written(self.function)
        self.in_thread = needs_a_thread(definition)
        self._normalize = definition._normalize
        try:
            for hint in self._hints.values():
                foreign.refuse_parameter(self.name, hint)
            self.spec = self._describe()
        except InvalidInput:
            raise
        except (NameError, TypeError, ValueError, PydanticUserError) as error:
            raise InvalidInput(f"the tool {self.name} has no usable schema: {str(error).splitlines()[0]}") from None
        self._display = Display(self._model)
        self.argument_names = [name for name, hint in self._hints.items() if hint is not Call]
        self.validates_with_users_code = bool(self._normalize) or _has_users_code(self._model.__pydantic_core_schema__)

    def prepared(self, call: ToolCall, workspace: Path) -> ToolCall:
        """Validates and normalises what the model wrote. Raises UsageError, worded for the model."""
        call = self._settled(call, call.written, workspace)
        if self._normalize is None:
            return call
        normalised = to_jsonable_python(self._normalize(deepcopy(call.arguments)))
        return self._settled(call, sources.changed(call.to_validate, call.arguments, normalised, self._read), workspace)

    def revalidated(self, call: ToolCall, workspace: Path) -> ToolCall:
        """For a call that was prepared before the tool's schema changed. Its earlier values stay where they can."""
        today = self._read(call.to_validate)
        wanted = {name: call.arguments.get(name, value) for name, value in today.items()}
        return self._settled(call, sources.reading_as(wanted, call.to_validate, self._read), workspace)

    def as_if_written(self, call: ToolCall, edit: dict[str, Any]) -> dict[str, Any]:
        """Gives the JSON that the model would have written for a reviewer's edit."""
        written: dict[str, Any] = sources.of_edit(edit, call.arguments, call.to_validate, self._read)
        return written

    def typed(self, call: ToolCall) -> dict[str, Any]:
        """Gives the arguments as the types that the function declares."""
        source = sources.reading_as(call.arguments, call.to_validate, self._read)
        return self._by_parameter(dict(self._validated(source)))

    async def run(self, tool_call: ToolCall, call: Call) -> object:
        given = {name: call for name, hint in self._hints.items() if hint is Call}
        return await result_of(lambda: self.function(**self.typed(tool_call), **given), self.in_thread)

    def _settled(self, call: ToolCall, source: dict[str, Any], workspace: Path) -> ToolCall:
        """Gives the call with this source, its paths resolved, and the arguments that follow from that."""
        value = self._validated(source)
        shown = self._by_parameter(self._display.of(value))
        resolved = self._by_parameter(self._display.of(value, workspace))
        if resolved != shown:
            source = sources.changed(source, shown, resolved, self._read)
            shown = self._read(source)
        return call.but(arguments=shown, source=None if source == shown else source)

    def _read(self, source: dict[str, Any]) -> dict[str, Any]:
        return self._by_parameter(self._display.of(self._validated(source)))

    def _validated(self, source: dict[str, Any]) -> BaseModel:
        try:
            return self._model.model_validate_json(json.dumps(source))
        except ValidationError as error:
            raise InvalidInput(f"bad arguments: {problems_in(error, self._model)}") from None

    def _by_parameter(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {str(info.alias): fields[name] for name, info in self._model.model_fields.items()}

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
            if name in ("self", "cls") and hint is Any and not fields:
                raise TypeError(f"it takes {name}; give the method of an instance, and not of its class")
            if hint is not Call:
                default = ... if parameter.default is parameter.empty else parameter.default
                if hint is Path and isinstance(default, str):
                    default = Path(default)
                fields[f"field_{len(fields)}"] = _field(name, hint, default)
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
        # The schema may name a parameter by its alias, and keeps the parameters' order.
        names = [name for name, hint in self._hints.items() if hint is not Call]
        if len(names) != len(schema["properties"]):
            names = list(schema["properties"])
        for name, described in zip(names, schema["properties"].values(), strict=True):
            described.pop("title", None)
            if described.get("format") == "path":
                del described["format"]  # Some providers reject formats that they don't know.
            if notes.get(name):
                described.setdefault("description", notes[name])
        return ToolSpec(name=self.name, description=(docstring.description or "").strip(), parameters=schema)


def _field(name: str, hint: Any, default: Any) -> Any:
    """Makes a parameter's field. An alias lets it have any name, `json` and `model_config` included."""
    if isinstance(default, FieldInfo):
        hint = Annotated[hint, default]
        default = ...
    own_alias = FieldInfo.from_annotation(hint).validation_alias
    spellings = own_alias.choices if isinstance(own_alias, AliasChoices) else [own_alias] if own_alias else []
    # The parameter's own name is always accepted, since that is the name under which the argument is shown.
    annotated = Annotated[hint, Field(alias=name, validation_alias=AliasChoices(*spellings, name))]
    return annotated if default is ... else (annotated, default)


def needs_a_thread(definition: Tool[..., Any]) -> bool:
    """Says whether a tool's function is sync. Raises InvalidInput if the function could never run."""
    function = as_written(definition._function)
    if inspect.isasyncgenfunction(inspect.unwrap(function)):
        raise InvalidInput(
            f"the tool {definition.name} is an async generator, which would never run; return its result"
        )
    return not inspect.iscoroutinefunction(function)


async def result_of(call_function: Callable[[], Any], is_sync: bool) -> object:
    """Calls a tool's function, whether it is sync, async or a generator."""

    def call_and_read() -> Any:
        value = call_function()
        return list(value) if inspect.isgenerator(value) else value  # A generator does nothing until it is read.

    value = await in_thread(call_and_read) if is_sync else call_and_read()
    if inspect.isawaitable(value):
        value = await value
    if inspect.isasyncgen(value):
        raise ToolFailed("the tool gave an async generator, which was not run")
    return value


def arguments_for(
    function: Callable[..., Any], call: Call | None, arguments: dict[str, Any], optional: Collection[str] = ()
) -> dict[str, Any]:
    """Picks the arguments for a function that takes some or all of a tool's arguments by name, and perhaps the call.

    A parameter that is among the `optional` arguments, and has no value anywhere, gets None.
    """
    named: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            return arguments | named
        if name in arguments:
            named[name] = arguments[name]
        elif name == "call" or is_call(parameter):
            named[name] = call
        elif parameter.default is parameter.empty and name in optional:
            named[name] = None
        elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
            raise InvalidInput(f"reconcile takes {name}, which is not one of its tool's arguments")
    return named


def is_call(parameter: inspect.Parameter) -> bool:
    return parameter.annotation in (Call, "Call", "headway.Call")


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
