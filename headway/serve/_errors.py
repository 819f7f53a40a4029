"""Turns errors into answers. Each is `{"detail": "…"}`, with a sentence that the caller may be shown."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ValidationError

import headway
from headway.serve._access import caller_of

log = logging.getLogger("headway.serve")

UNAVAILABLE = "The service cannot do that just now. Please try again in a moment."
_MAX_PROBLEMS = 5
# By a parameter of the route. Each sentence is the same for what does not exist and for what is someone else's.
_MISSING = {
    "token": "No call has this token.",
    "digest": "There is no such conversation, or it has no such file.",
    "turn_id": "There is no such turn.",
    "conversation_id": "There is no such conversation, or it has no such message.",
}


class Problem(BaseModel):
    detail: str


DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Problem, "description": "The request cannot be used, or is not allowed."},
    503: {"model": Problem, "description": "Temporal or the store cannot be reached. It is safe to try again."},
}


def add_handlers(app: FastAPI) -> None:
    @app.exception_handler(headway.HeadwayError)
    async def explain(request: Request, error: headway.HeadwayError) -> JSONResponse:
        caller = caller_of(request)
        status, detail = explained(error, to_an_operator=caller is not None and caller.user.operator)
        if status == 404:
            detail = next((text for name, text in _MISSING.items() if name in request.path_params), detail)
        return JSONResponse({"detail": detail}, status)

    @app.exception_handler(Exception)
    async def apologise(_: Request, __: Exception) -> JSONResponse:
        """Starlette raises the error again afterwards, so the server logs it."""
        return JSONResponse({"detail": "The server has met an error of its own."}, 500)

    @app.exception_handler(RequestValidationError)
    async def list_problems(_: Request, error: RequestValidationError) -> JSONResponse:
        return JSONResponse({"detail": _problems_in(error)}, 422)


def explained(error: headway.HeadwayError, to_an_operator: bool) -> tuple[int, str]:
    """The status and the sentence for an error. headway's own words may name the store, a provider or a variable."""
    if isinstance(error, headway.Conflict):
        return 409, str(error)
    if isinstance(error, headway.NotFound) and not isinstance(error, headway.InvalidInput):
        return 404, "There is no such turn or conversation."
    # What a user sends has been checked by now, so an InvalidInput is a fault in the application's settings.
    log.error("cannot serve a request: %s", error)
    return 503, str(error) if to_an_operator else UNAVAILABLE


@contextmanager
def as_the_callers_mistake() -> Iterator[None]:
    """For code that can refuse only what the caller has sent, so that the reason is safe to show."""
    try:
        yield
    except headway.InvalidInput as error:
        raise HTTPException(422, str(error)) from None
    except ValidationError as error:
        raise HTTPException(422, _problems_in(error)) from None


def _problems_in(error: RequestValidationError | ValidationError) -> str:
    """It leaves out the values, which may be huge."""
    problems = []
    for problem in error.errors()[:_MAX_PROBLEMS]:
        place = ".".join(str(part)[:100] for part in problem["loc"] if part != "body") or "the body"
        problems.append(f"{place}: {problem['msg'].removeprefix('Value error, ')[:300]}")
    return "; ".join(problems)
