"""Reads a reply's finish reason. One that is not known to be good is a failure."""

import re

from headway._types.completion import Finish
from headway._types.failure import ErrorClass

# In order.
_FINISHES: tuple[tuple[str, Finish | ErrorClass], ...] = (
    (
        r"^(stop|end_turn|stop_sequence|tool_calls?|tool_use|function_call|eos(_token)?|completed?|end(_of_turn)?)$",
        "stop",
    ),
    (r"^pause_turn$", "pause"),
    (r"^model_length$|context", ErrorClass.CONTEXT_OVERFLOW),
    (r"^(length|max_(output_|completion_|new_)?tokens|token_limit)$", "length"),
    (r"malformed|function_call_filter", ErrorClass.TRANSIENT),
    (
        r"filter|refus|safety|sensitive|guardrail|recitation|prohibit|blocklist|spii|moderat|policy|armor|^image_",
        ErrorClass.CONTENT_POLICY,
    ),
    (r"insufficient_system_resource|overload|capacity", ErrorClass.OVERLOADED),
)


def finish_of(reason: str) -> Finish | ErrorClass:
    return next((found for pattern, found in _FINISHES if re.search(pattern, reason.lower())), ErrorClass.TRANSIENT)
