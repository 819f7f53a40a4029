"""What a scripted provider can answer."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Response:
    """Build one with the functions of `headway.testing`, or by these fields."""

    text: str = ""
    reasoning: str = ""
    calls: tuple[tuple[str, Mapping[str, Any] | str], ...] = ()
    """Each is a tool's name, and its arguments as a mapping or as raw text."""
    call_id: str | None = None
    """One id for every call, as some servers send."""
    finish: Literal["stop", "length", "cut", "stall"] = "stop"
    times: int = 1
    """How often the text and the reasoning are repeated."""
    pause: float = 0
    """Seconds between words."""
    input_tokens: int | None = None
    """By default, a quarter of the request's bytes."""
    cached_tokens: int = 0
    """How many of those are reported as read from the prompt cache."""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    body: str | bytes | None = None
    """Sent as it is, in place of a reply."""


def reply(text: str, **fields: Any) -> Response:
    return Response(text=text, **fields)


def call(tool: str, /, **arguments: Any) -> Response:
    return Response(calls=((tool, arguments),))


def calls(*each: Response) -> Response:
    """Several calls in one step."""
    return Response(calls=tuple(one for response in each for one in response.calls))


def error(status: int, message: str, *, code: str | None = None, headers: Mapping[str, str] | None = None) -> Response:
    body = json.dumps({"error": {"message": message, "type": code, "code": code}})
    return Response(status=status, headers=headers or {}, body=body)


def raw(body: str | bytes, *, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(status=status, headers=headers or {}, body=body)


def throttled(retry_after: float | None = None) -> Response:
    return error(429, "Rate limit reached.", headers={} if retry_after is None else {"retry-after": str(retry_after)})


def bad_key() -> Response:
    return error(401, "Incorrect API key provided.", code="invalid_api_key")


def outage() -> Response:
    return error(500, "Internal server error.")


def cut_stream(text: str = "The answer is") -> Response:
    """Some text, and then the stream closes with no finish reason."""
    return Response(text=text, finish="cut")


def stall(text: str = "") -> Response:
    """Some text, and then only keep-alive comments until the client hangs up."""
    return Response(text=text, finish="stall")


def endless(text: str = "The lamp is lit and the sea is calm. ") -> Response:
    return Response(text=text, times=2000, pause=0.001, finish="length")
