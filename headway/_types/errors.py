"""Exceptions, and the wording of validation errors."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from headway._types.text import preview

M = TypeVar("M", bound=BaseModel)


class HeadwayError(Exception):
    """Something that a person can put right. The message says what, and how."""


class UsageError(HeadwayError, ValueError):
    """Bad input or configuration."""


class Unavailable(HeadwayError):
    """Something cannot be reached just now. Nothing is lost by waiting."""


class StoreUnreachable(Unavailable):
    pass


class ToolFailed(Exception):
    """A tool's failure, already worded for the model."""


class OutcomeUnknown(Exception):
    """A tool lost track of a call that may have taken effect."""


class Blocked(Exception):
    """Raise this in a tool when no further attempt can help. The turn stops with TOOL_BLOCKED."""


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    names = sorted(known)
    problem = f"unknown {what} {preview(name)!r}"
    if near := get_close_matches(name[:100].lower(), names, n=1) or get_close_matches(name[:100], names, n=1):
        return f"{problem}; did you mean {near[0]!r}?"
    return f"{problem}; choose from: {', '.join(names)}" if names else f"{problem}; none is defined"


def problems_in(error: ValidationError, model: type[BaseModel] | None = None) -> str:
    """One line for a validation error. It leaves out the values, which may be secret."""
    problems = []
    for detail in error.errors()[:5]:
        path = [str(part) for part in detail["loc"]]
        problem = detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "extra_forbidden" and model:
            name = path.pop()
            problem = unknown("field", name, _fields_at(model, path))
        problems.append(f"{'.'.join(path)}: {problem}" if path else problem)
    return "; ".join(problems)


def parse(model: type[M], data: object, what: str) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise UsageError(f"{what}: {problems_in(error, model)}") from None


def _fields_at(model: type[BaseModel], path: list[str]) -> list[str]:
    for part in path:
        if part in model.model_fields:
            model = _model_in(model.model_fields[part].annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
