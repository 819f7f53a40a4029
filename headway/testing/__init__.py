"""Test an agent with no key: a real HTTP server that speaks every dialect, and replies that you script."""

from headway.testing._provider import Request, ScriptedProvider
from headway.testing._responses import (
    Response,
    bad_key,
    call,
    calls,
    cut_stream,
    endless,
    error,
    outage,
    raw,
    reply,
    stall,
    throttled,
)
from headway.testing._time import fast_forward, until_waiting

__all__ = [
    "Request",
    "Response",
    "ScriptedProvider",
    "bad_key",
    "call",
    "calls",
    "cut_stream",
    "endless",
    "error",
    "fast_forward",
    "outage",
    "raw",
    "reply",
    "stall",
    "throttled",
    "until_waiting",
]
