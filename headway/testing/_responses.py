"""What a scripted provider can answer."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Response:
    """One answer of a `ScriptedProvider`. Build it with `reply`, `call`, `error` and so on, or by these fields.

    `finish` says how a reply ends: "stop" is a whole reply, "length" ran into the output limit, "cut" closes the stream
    with no finish reason, and "stall" leaves it open.
    """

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
    """A reply that says `text`. `fields` are other fields of `Response`, such as `reasoning` or `pause`."""
    return Response(text=text, **fields)


def call(tool: str, /, **arguments: Any) -> Response:
    """A reply that calls `tool` once, with these keyword arguments: `call("refund", order=7)`."""
    return Response(calls=((tool, arguments),))


def calls(*each: Response) -> Response:
    """One reply that makes all the calls of these responses, in order: `calls(call("a"), call("b"))`."""
    return Response(calls=tuple(one for response in each for one in response.calls))


def error(status: int, message: str, *, code: str | None = None, headers: Mapping[str, str] | None = None) -> Response:
    """An HTTP error with a JSON body in OpenAI's form.

    Args:
        status: The HTTP status, such as 400.
        message: The error's text.
        code: The error's `code` and `type`, such as "context_length_exceeded".
        headers: More headers for the response, such as `retry-after`.
    """
    body = json.dumps({"error": {"message": message, "type": code, "code": code}})
    return Response(status=status, headers=headers or {}, body=body)


def raw(body: str | bytes, *, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """A response of exactly this `body`, `status` and `headers`, for a provider's quirk or a malformed reply."""
    return Response(status=status, headers=headers or {}, body=body)


def throttled(retry_after: float | None = None) -> Response:
    """A 429 for a rate limit. If `retry_after` is given, a header asks the client to wait that many seconds."""
    return error(429, "Rate limit reached.", headers={} if retry_after is None else {"retry-after": str(retry_after)})


def bad_key() -> Response:
    """A 401 that says that the API key is wrong."""
    return error(401, "Incorrect API key provided.", code="invalid_api_key")


def outage() -> Response:
    """A 500, as from a provider that is down."""
    return error(500, "Internal server error.")


def cut_stream(text: str = "The answer is") -> Response:
    """A stream that sends `text`, and then closes with no finish reason."""
    return Response(text=text, finish="cut")


def stall(text: str = "") -> Response:
    """A stream that sends `text`, and then no more content until the client hangs up or ten minutes have passed."""
    return Response(text=text, finish="stall")


def endless(text: str = "The lamp is lit and the sea is calm. ") -> Response:
    """A reply that repeats `text` 2,000 times and ends at the output limit, like a model that has degenerated."""
    return Response(text=text, times=2000, pause=0.001, finish="length")
