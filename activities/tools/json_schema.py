"""Tools whose arguments a JSON schema describes: those of `Tool.from_schema`, and those of MCP servers."""

import inspect
import json
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import jsonschema
import referencing
import regex
from pydantic_core import to_jsonable_python
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from headway._setup.tool import Call, Normalizer, Tool
from headway._types.errors import InvalidInput, unknown
from headway._types.records import ToolCall
from headway._types.settings import ActionType, Contract, ToolSpec
from headway._types.text import preview
from headway.activities.tools.function import is_call, needs_a_thread, result_of
from headway.policies.models import schemas

_PATTERN_SECONDS = 1


class SchemaTool:
    """Validates calls against the schema as it was given, and shows the model a form of it that providers take."""

    action_type: ActionType | None = None
    in_thread = False
    is_checked_elsewhere = False  # If so, a part of the schema that cannot be applied here is passed over.

    def __init__(self, spec: ToolSpec, contract: Contract, normalize: Normalizer | None = None) -> None:
        self._schema = spec.parameters
        self._normalize = normalize
        self.spec = spec.but(parameters=schemas.for_a_tool(spec.parameters))
        self.contract = contract
        self.argument_names = list(self.spec.parameters["properties"])
        self.validates_with_users_code = normalize is not None

    def prepared(self, call: ToolCall, workspace: Path) -> ToolCall:
        arguments = self._validated(call.written)
        if self._normalize:
            arguments = self._validated(to_jsonable_python(self._normalize(deepcopy(arguments))))
        return call.but(arguments=arguments)

    def revalidated(self, call: ToolCall, workspace: Path) -> ToolCall:
        return call.but(arguments=self._validated(call.arguments), source=None)

    def as_if_written(self, call: ToolCall, edit: dict[str, Any]) -> dict[str, Any]:
        return edit

    def typed(self, call: ToolCall) -> dict[str, Any]:
        return deepcopy(call.arguments)

    def _validated(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if problem := self._violation(arguments):
            raise InvalidInput(f"bad arguments: {problem.json_path}: {preview(problem.message, 300)}")
        properties = self._schema.get("properties")
        if not isinstance(properties, dict):
            properties = {}
        defaults = {
            name: schema["default"]
            for name, schema in properties.items()
            if isinstance(schema, dict) and schema.get("default") is not None
        }
        return defaults | arguments

    def _violation(self, arguments: dict[str, Any]) -> jsonschema.ValidationError | None:
        """Gives the most relevant way in which the arguments break the schema, or None."""
        try:
            keywords = {"pattern": partial(_pattern, self.is_checked_elsewhere)}
            checker: Any = jsonschema.validators.extend(_draft_of(self._schema), keywords)  # type: ignore[no-untyped-call]
            # An empty registry, so that a `$ref` is never fetched.
            errors = checker(self._schema, registry=referencing.Registry()).iter_errors(arguments)
            error: jsonschema.ValidationError | None = jsonschema.exceptions.best_match(errors)
        except Exception:
            if self.is_checked_elsewhere:
                return None
            raise
        return error


class FunctionWithSchema(SchemaTool):
    """How a worker uses a tool from `Tool.from_schema`."""

    def __init__(self, definition: Tool[..., Any], spec: ToolSpec) -> None:
        _check_schema(spec)
        super().__init__(spec, definition._contract, definition._normalize)
        self.action_type = definition._action_type
        self.in_thread = needs_a_thread(definition)
        self._function = definition._function
        parameters = inspect.signature(self._function).parameters.values()
        self._takes_any_name = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self._call_parameters = [each for each in parameters if is_call(each)]
        self._named = {
            each.name: each
            for each in parameters
            if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL) and not is_call(each)
        }
        self._check_parameters()

    async def run(self, tool_call: ToolCall, call: Call) -> object:
        # A parameter that the schema leaves optional, and that has no default anywhere, gets None.
        arguments = {name: None for name, each in self._named.items() if each.default is each.empty}
        arguments |= self.typed(tool_call)
        by_position = [call for each in self._call_parameters if each.kind is each.POSITIONAL_ONLY]
        by_name = {each.name: call for each in self._call_parameters if each.kind is not each.POSITIONAL_ONLY}
        return await result_of(lambda: self._function(*by_position, **arguments | by_name), self.in_thread)

    def _validated(self, arguments: dict[str, Any]) -> dict[str, Any]:
        strangers = [name for name in arguments if name not in self.argument_names]
        if strangers and not self._takes_any_name:
            raise InvalidInput(f"bad arguments: {unknown('field', strangers[0], self.argument_names)}")
        return super()._validated(arguments)

    def _check_parameters(self) -> None:
        advice = "it is called with each argument by keyword, so take them by name or as **arguments"
        for name, each in self._named.items():
            if each.kind is each.POSITIONAL_ONLY or (each.default is each.empty and name not in self.argument_names):
                raise InvalidInput(
                    f"the function of {self.spec.name} takes {name}, which its schema does not give; {advice}"
                )
        taken_for_the_call = [each.name for each in self._call_parameters if each.kind is not each.POSITIONAL_ONLY]
        for name in self.argument_names:
            if name in taken_for_the_call or not (name in self._named or self._takes_any_name):
                raise InvalidInput(f"the function of {self.spec.name} does not take {name}; {advice}")


def _check_schema(spec: ToolSpec) -> None:
    """Refuses a schema that could not be applied, since its tool would then run on unchecked arguments."""
    schema = spec.parameters
    unusable = f"the tool {spec.name} has no usable schema"
    try:
        json.dumps(schema, allow_nan=False)
        _draft_of(schema).check_schema(schema, format_checker=None)
        root = referencing.Resource.from_contents(schema, DRAFT202012)
        _check_parts(root, referencing.Registry().resolver_with_root(root))
    except jsonschema.SchemaError as error:
        raise InvalidInput(f"{unusable}: {error.json_path}: {preview(error.message, 300)}") from None
    except Unresolvable as error:
        raise InvalidInput(f"{unusable}: the $ref {preview(error.ref)} leads to nothing within it") from None
    except (TypeError, ValueError, RecursionError, regex.error) as error:
        raise InvalidInput(f"{unusable}: {preview(str(error), 300)}") from None
    if schema.get("type", "object") != "object":
        raise InvalidInput(f'{unusable}: its type must be "object", with a property for each argument')


def _check_parts(resource: "referencing.Resource[Any]", resolver: Any) -> None:
    part = resource.contents if isinstance(resource.contents, dict) else {}
    if "$ref" in part:
        resolver.lookup(part["$ref"])
    regex.compile(part.get("pattern", ""))
    for inner in resource.subresources():
        _check_parts(inner, resolver.in_subresource(inner))


def _draft_of(schema: dict[str, Any]) -> Any:
    return jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)


def _pattern(
    is_lenient: bool, _: object, pattern: str, value: object, __: object
) -> Iterator[jsonschema.ValidationError]:
    """Checks a `pattern` with `regex`, since `re` lacks ECMAScript's classes, has no time-out, and holds the GIL."""
    try:
        if isinstance(value, str) and not regex.search(pattern, value, timeout=_PATTERN_SECONDS, concurrent=True):
            yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")
    except (regex.error, TimeoutError):
        if not is_lenient:
            yield jsonschema.ValidationError(f"the value takes too long to match against {pattern!r}")
