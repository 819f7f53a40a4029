"""Carries over a pydantic-ai agent's output type and output validators."""

import inspect
import json
import operator
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import combinations
from types import UnionType
from typing import Any, Union, get_args, get_origin

import pydantic_ai
from pydantic import TypeAdapter, ValidationError
from pydantic_ai import NativeOutput, PromptedOutput, RunContext, TextOutput, ToolOutput

import headway
from headway.integrations.pydantic_ai._short_runs import ShortRuns

_FENCED = re.compile(r"```(?:json)?[^\S\n]*\n(.*)\n[^\S\n]*```", re.DOTALL | re.IGNORECASE)


def type_of(agent: pydantic_ai.Agent[Any, Any]) -> Any:
    """Gives the answer's type, or None for plain text. Raises InvalidInput for an output that is no type."""
    types = [each for each in _members(agent.output_type) if each is not pydantic_ai.DeferredToolRequests]
    for each in types:
        if inspect.isroutine(each) or isinstance(each, TextOutput) or each is pydantic_ai.BinaryImage:
            name = getattr(each, "__name__", type(each).__name__)
            raise headway.InvalidInput(
                f"headway cannot honour the output function or picture {name} in output_type; "
                "give a type, and act on `turn.output` or in a tool"
            )
    if str in types and {*types} <= {str, type(None)}:
        return None
    for one, other in combinations(types, 2):
        if _shape_of(one) == _shape_of(other):
            raise headway.InvalidInput(
                f"the output types {one.__name__} and {other.__name__} have the same fields, and headway tells "
                'types apart by their JSON alone; give each a field such as `kind: Literal["…"]`'
            )
    return reduce(operator.or_, types)


def descriptions_of(agent: pydantic_ai.Agent[Any, Any]) -> list[str]:
    """What `ToolOutput` and its like say of the answer, which pydantic-ai would tell the model."""
    outputs = agent.output_type if isinstance(agent.output_type, Sequence) else [agent.output_type]
    marked = [each for each in outputs if isinstance(each, ToolOutput | NativeOutput | PromptedOutput)]
    return [f"About an answer of type {_names_in(each)}: {each.description}" for each in marked if each.description]


def validating_hooks(
    agent: pydantic_ai.Agent[Any, Any], name: str, output: Any, short_runs: ShortRuns
) -> list[headway.Hooks]:
    validators = list(agent._output_validators)  # pydantic-ai has no public way to read them.
    return [OutputValidators(name, output, validators, short_runs)] if validators else []


class OutputValidators(headway.Hooks):
    def __init__(self, agent: str, output: Any, validators: list[Any], short_runs: ShortRuns) -> None:
        self._agent = agent
        self._adapter: TypeAdapter[Any] | None = None if output is None else TypeAdapter(output)
        self._validators = validators
        self._short_runs = short_runs

    async def on_answer(self, run: headway.Run, text: str) -> str:
        if run.agent != self._agent:  # Sub-agents inherit hooks, and their answers are of other types.
            return text
        source = _json_in(self._adapter, text) if self._adapter else text
        value = self._adapter.validate_json(source) if self._adapter else text

        async def validate(ctx: RunContext[Any]) -> Any:
            result = value
            for validator in self._validators:
                result = await validator.validate(result, ctx)
            return result

        before = self._adapter and _dumped(self._adapter, value)  # Now, since a validator may change it in place.
        try:
            result = await self._short_runs.do(run, validate, [])
        except pydantic_ai.ModelRetry as retry:
            raise headway.Refused(retry.message) from None
        if self._adapter is None:
            return str(result)
        return _as_json(self._adapter, result, source, before)


def _shape_of(output: Any) -> object:
    """Gives what tells a type's JSON from another's."""
    schema = TypeAdapter(output).json_schema()
    fields = schema.get("properties")
    if fields is None:
        return schema
    ignored = ("title", "description", "default", "examples")
    return {name: {key: part for key, part in field.items() if key not in ignored} for name, field in fields.items()}


def _names_in(output: Any) -> str:
    return " or ".join(getattr(each, "__name__", str(each)) for each in _members(output))


def _members(output: Any) -> Iterator[Any]:
    if isinstance(output, Sequence):
        for inner in output:
            yield from _members(inner)
    elif isinstance(output, NativeOutput | PromptedOutput):
        yield from _members(output.outputs)
    elif isinstance(output, ToolOutput):
        yield from _members(output.output)
    elif get_origin(output) in (Union, UnionType):
        yield from _members(get_args(output))
    else:
        yield type(None) if output is None else output


def _json_in(adapter: TypeAdapter[Any], text: str) -> str:
    """headway has found the text valid already, but the JSON may be in a code fence, or follow a few words."""
    fenced = _FENCED.search(text)
    for candidate in (text, fenced[1] if fenced else ""):
        with suppress(ValidationError):  # Then the next candidate is tried.
            adapter.validate_json(candidate)
            return candidate
    return re.sub(r"^[^{\[]*", "", text)


def _dumped(adapter: TypeAdapter[Any], value: Any, by_alias: bool = True) -> Any:
    return adapter.dump_python(value, mode="json", by_alias=by_alias, round_trip=True)


def _as_json(adapter: TypeAdapter[Any], value: Any, source: str, before: Any) -> str:
    """Gives JSON from which pydantic makes this very value, since a hook's answer is text.

    A plain dump may not do, as with aliases and secrets. So the model's own JSON is tried first, with what has changed.
    """
    after = _dumped(adapter, value)
    if after == before:
        return source
    candidates = [after, _dumped(adapter, value, by_alias=False)]
    written = json.loads(source)
    if all(isinstance(each, dict) for each in (written, before, after)):
        candidates.insert(0, written | {name: part for name, part in after.items() if part != before.get(name)})
    for text in map(json.dumps, candidates):
        with suppress(ValidationError):  # Then the next candidate is tried.
            if adapter.validate_json(text) == value:
                return text
    raise TypeError(
        "an output validator changed a field that pydantic cannot read back from its own JSON, such as one with a "
        "validation alias or a converting validator; change that field in `turn.output` instead"
    )
