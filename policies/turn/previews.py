"""Shortens whatever grows with a user's data before it enters Temporal, which has hard limits.

The store holds it whole.
"""

import json
from typing import Any

from headway._types.stored import StoredTurn
from headway._types.turn import Pending, Turn

MAX_ARGUMENT_BYTES = 1000
MAX_MEMO_BYTES = 24_000  # Temporal Cloud allows 40 KB, and the lines for people need some of that.
MAX_ANSWER_BYTES = 1_500_000  # Temporal refuses a payload over 2 MiB.
MAX_GUIDANCE_BYTES = 100_000
MAX_SUBAGENT_ANSWER_BYTES = 1000
_WHOLE_ELSEWHERE = "`headway show` has all of it.]"


def of_call(call: Pending) -> Pending:
    arguments = _shrunk(call.arguments, MAX_ARGUMENT_BYTES)
    return call if arguments == call.arguments else call.but(arguments=arguments, partial=True)


def for_memo(turn: Turn) -> dict[str, Any]:
    shown = turn.but(pending=tuple(map(of_call, turn.pending))).model_dump(
        mode="json", exclude={"output", "output_source"}
    )
    excess = _size(shown) - MAX_MEMO_BYTES
    if excess > 0 and turn.stop:
        words = {name: shown["stop"][name] for name in ("reason", "evidence")}
        shown["stop"] |= _shrunk(words, max(_size(words) - excess, 2000))
    return shown


def of_answer(view: Turn, turn: StoredTurn) -> Turn:
    if turn.parent_id:  # A sub-agent's answer goes to a model, which needs no typed value.
        view = view.but(output_source="")
    output = view.output
    if turn.spec.consulted:
        limit = MAX_GUIDANCE_BYTES
    elif turn.parent_id:
        limit = MAX_SUBAGENT_ANSWER_BYTES
    else:
        limit = MAX_ANSWER_BYTES
    size = _size(output)
    if size + len(view.output_source and json.dumps(view.output_source)) <= limit:
        return view
    text = output if isinstance(output, str) else json.dumps(output)
    cut = f"{text[: limit // 12]}\n[Cut: the answer takes {size:,} bytes. {_WHOLE_ELSEWHERE}"
    return view.but(output=cut, output_source="")


def is_cut(output: object) -> bool:
    return isinstance(output, str) and output.endswith(_WHOLE_ELSEWHERE)


def _shrunk(value: Any, limit: int) -> Any:
    """Shortens the longest texts and lists first, and keeps the shape."""
    length = limit
    while _size(value) > limit and length:
        value = _cut(value, length)
        length = length * 3 // 4
    return value if _size(value) <= limit else type(value)()


def _cut(value: Any, length: int) -> Any:
    if isinstance(value, dict):
        return {_cut(key, max(length, 64)): _cut(inner, length) for key, inner in list(value.items())[:length]}
    if isinstance(value, list):
        return [_cut(inner, length) for inner in value[:length]]
    return f"{value[:length]}…" if isinstance(value, str) and len(value) > length + 1 else value


def _size(value: Any) -> int:
    return len(json.dumps(value))  # As the SDK writes it, with all that is not ASCII escaped.
