"""Exceptions, and the wording of validation errors."""

import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from headway._types.base import M
from headway._types.text import preview


class HeadwayError(Exception):
    """The base of the errors that headway raises to its callers. The message says what happened and what to do."""


class UsageError(HeadwayError, ValueError):
    """The caller has made a mistake, so trying again unchanged will not help."""


class InvalidInput(UsageError):
    """An argument or a setting cannot be used, and the message says which. It is also a `ValueError`."""


class NotFound(UsageError):
    """There is no such turn, conversation, call or agent."""


class NoSuchConversation(NotFound):
    """The conversation does not exist, or belongs to another owner."""


class UnknownName(NotFound, InvalidInput):
    """A name, such as an agent's, is not defined."""


class Conflict(UsageError):
    """The request clashes with what is there already, such as a message id that was used with another text."""


class Busy(Conflict):
    """A message that asked to be rejected found its conversation busy."""


class OnAnotherServer(Conflict):
    """A turn that this Temporal server does not know is open on another, which shares the store."""


class Unavailable(HeadwayError):
    """Temporal, the store or a worker cannot be reached just now. It is safe to try again later."""


class StoreUnreachable(Unavailable):
    """The store cannot be reached just now."""


class WrongWorker(Unavailable):
    """This worker lacks something that the turn needs, such as its agent or its store."""


class StoreBehind(Exception):
    """The store lacks something that the turn's history says it holds."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"the store is behind this turn's history, as after a restore from an older backup: it lacks {what}. "
            "Restore a newer backup and resume, or cancel the turn"
        )


class StaleEnding(Exception):
    """The transcript has gone on since this ending was decided."""

    def __init__(self) -> None:
        super().__init__("the store has more of this turn than its history does, as after a reset; cancel the turn")


class TurnEnded(Exception):
    """The turn has ended, so the store refuses to add to it."""


class ToolFailed(Exception):
    """A tool's failure, already worded for the model."""


class OutcomeUnknown(Exception):
    """Raise this in a tool that cannot tell whether its call took effect. The message says why.

    A `write` is then never simply run again. Its `reconcile` is asked, or else the turn stops with OUTCOME_UNKNOWN.
    """


class Refused(Exception):
    """Raise this in a tool or a hook to decline, with a message that the model is told exactly. The turn goes on."""


class ApprovalRequired(Exception):
    """Raise this in a tool, before it has any effect, to have a person approve the call.

    The reviewer is shown its message. If they approve, the tool is called again, with `call.approved` set.
    """


class Blocked(Exception):
    """Raise this in a tool or a hook when no further attempt can help.

    The turn stops with TOOL_BLOCKED or HOOK_BLOCKED, and the message is the reason that a person sees.
    """


class SignInRequired(Blocked):
    """An MCP server wants a person to open a page first. The protocol keeps that page's address from the model."""

    def __init__(self, server: str, pages: str) -> None:
        super().__init__(f"the MCP server {server} did not run the call, because a person must first open its page")
        self.pages = pages


class LoopDetected(HeadwayError):
    """A guard has stopped another framework's agent. The message names the call that it kept making."""


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Words the error for an unknown name, with the closest known name or else the list of them."""
    names = sorted(known)
    problem = f"unknown {what} {preview(name)!r}"
    if near := get_close_matches(name[:100].lower(), names, n=1) or get_close_matches(name[:100], names, n=1):
        return f"{problem}; did you mean {near[0]!r}?"
    return f"{problem}; choose from: {', '.join(names)}" if names else f"{problem}; none is defined"


def describe_error(error: BaseException, message: str | None = None) -> str:
    """An error's type, and its message if it has one. Give `message` to show a shortened or redacted one."""
    shown = str(error) if message is None else message
    return f"{type(error).__name__}: {shown}" if shown else type(error).__name__


def place_of(error: BaseException) -> str:
    """The function, file and line at which an error was raised."""
    frames = traceback.extract_tb(error.__traceback__)
    if not frames:
        return "no trace"
    last = frames[-1]
    return f"in {last.name}, {last.filename.rpartition('/')[2]}:{last.lineno}"


def problems_in(error: ValidationError, model: type[BaseModel] | None = None) -> str:
    """One line for a validation error. It leaves out the values, which may be secret."""
    problems = []
    for detail in error.errors()[:5]:
        path = [str(part) for part in detail["loc"]]
        problem = detail["msg"].removeprefix("Value error, ")
        # `Agent` begins its errors with the agent's name. The path of an `[agents.NAME]` table has that name already.
        if len(path) == 2 and path[0] == "agents":
            problem = problem.removeprefix(f"agent {path[1]}: ")
        if detail["type"] == "sequence_str":
            problem = "give a list, with square brackets round even a single item"
        if detail["type"] == "extra_forbidden" and model:
            name = path.pop()
            problem = _unknown_field(name, _model_at(model, path))
        problems.append(f"{'.'.join(path)}: {problem}" if path else problem)
    return "; ".join(problems)


def parse(model: type[M], data: object, what: str) -> M:
    """Validates what a person wrote. Raises `InvalidInput`, whose message begins with `what`."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InvalidInput(f"{what}: {problems_in(error, model)}") from None


def _unknown_field(name: str, model: type[BaseModel]) -> str:
    for outer_name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel) and name in type(field.default).model_fields:
            return f"unknown field {name!r}; it belongs under {outer_name!r}"
    return unknown("field", name, [field.alias or own_name for own_name, field in model.model_fields.items()])


def _model_at(model: type[BaseModel], path: list[str]) -> type[BaseModel]:
    """The nested model that `path` leads to."""
    for part in path:
        if part in model.model_fields:
            model = _model_in(model.model_fields[part].annotation) or model
    return model


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
