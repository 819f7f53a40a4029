"""Judges a whole reply: can it be used, was it cut off, or did it go wrong?"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, Literal

from headway._types.completion import Completion, RawCall
from headway._types.failure import ErrorClass, Failure
from headway._types.operations import Degenerated, Failed, Replied, TruncatedEarly
from headway._types.records import Reply
from headway._types.text import preview, well_formed
from headway._types.turn import Stop, StopCode
from headway.policies import wording
from headway.policies.context.sizing import tokens
from headway.policies.detector.repetition import repeating_tail
from headway.policies.models import repair
from headway.policies.turn.limits import MAX_CONTINUATIONS, MAX_CORRECTIONS

MAX_NESTING = 64
_FEW_TOKENS = 8
_HIDDEN_REASONING_TOKENS = 64  # With this many billed, the limit went on thinking that was not shown.
_FENCE_OPENS = re.compile(r"```(?i:json)?[^\S\n]*+\n")
_LEAD_IN = re.compile(r"[^{\[]{1,200}:\s{0,8}(?=[{\[])")
_FENCE_CLOSES = re.compile(r"\n[^\S\n]*+```")


def judge(
    completion: Completion, output_tokens: int | None, after_results: bool = False, may_grow: bool = True
) -> Replied | Failed | Degenerated | TruncatedEarly:
    """`may_grow` says whether the next request can have a larger output limit."""
    calls = completion.calls
    if completion.finish == "length" and not (calls and all(map(_whole, calls))):
        parts = {
            "text": completion.text,
            "reasoning": completion.thoughts,
            "tool arguments": "".join(call.arguments for call in calls),
        }
        for where, text in parts.items():
            if passage := repeating_tail(text):
                return Degenerated(where=where, excerpt=preview(passage, 80))
        written = tokens("".join(parts.values()))
        if written < _FEW_TOKENS and (output_tokens or 0) < _HIDDEN_REASONING_TOKENS:
            return TruncatedEarly(tokens=written)
        if not calls and not completion.text.strip():
            thought = output_tokens or written
            return Replied(cut="text", slip="thinking") if may_grow else TruncatedEarly(tokens=thought, thinking=True)
        cut: Literal["text", "call"] = "call" if calls else "text"
        return Replied(cut=cut)
    if completion.finish == "pause" and not calls:
        return Replied(cut="text", slip="pause")
    if not (calls or completion.text.strip() or after_results):  # After results it means that all is done.
        return Failed(failure=Failure(error_class=ErrorClass.TRANSIENT, message="the reply was empty", own=True))
    return Replied()


def judge_summary(completion: Completion, output_tokens: int | None) -> Replied | Failed | Degenerated | TruncatedEarly:
    """Judges a reply to a request for a summary. One that was cut off is unusable, since it replaces the history."""
    verdict = judge(replace(completion, calls=()), output_tokens, may_grow=False)
    return TruncatedEarly(tokens=tokens(completion.text)) if isinstance(verdict, Replied) and verdict.cut else verdict


def remedy(reply: Replied, continuations: int, corrections: int) -> str | Stop:
    """What to tell a model whose reply was cut off or does not fit, until that has happened too often."""
    if reply.stop:
        return reply.stop
    if reply.slip == "refused":
        reason = f"a hook refused the answer, and the model has had {corrections} tries: {preview(reply.invalid, 500)}"
        return reply.invalid if corrections <= MAX_CORRECTIONS else Stop(code=StopCode.HOOK_BLOCKED, reason=reason)
    if reply.cut and continuations > MAX_CONTINUATIONS:
        reason = f"the output limit cut the reply off {continuations} times running; ask for less, or raise the limit"
        return Stop(code=StopCode.OUTPUT_TRUNCATED, reason=reason)
    if reply.cut:
        return wording.SLIPS.get(reply.slip or "") or wording.CONTINUE[reply.cut]
    if corrections > MAX_CORRECTIONS:
        what = "there was no answer" if reply.slip else "the answer did not fit its type"
        reason = f"{what} in {corrections} tries: {reply.invalid}"
        return Stop(code=StopCode.DEGENERATE_OUTPUT, reason=reason)
    return wording.SLIPS[reply.slip] if reply.slip else wording.correct_answer(reply.invalid)


def answer(replies: Sequence[Reply]) -> str:
    """The last reply's text, joined to the parts before it that were cut off. If it is empty, what was said last."""
    earlier = takewhile(lambda reply: reply.answer.cut == "text", reversed(replies[:-1]))
    text = "".join(reply.text for reply in reversed([replies[-1], *earlier]))
    return text if text.strip() else next((r.text for r in reversed(replies) if r.calls and r.text.strip()), "")


def arguments_of(call: RawCall) -> dict[str, Any]:
    """Parses a call's arguments. Raises ValueError, whose message is for the model."""
    try:
        arguments = json.loads(call.arguments.strip() or "{}", parse_constant=_refuse, parse_float=_finite)
    except RecursionError:
        raise ValueError(f"the arguments are nested more than {MAX_NESTING} deep") from None
    except ValueError as error:
        if (arguments := repair.almost_json(call.arguments)) is None:
            raise ValueError(f"the arguments are not valid JSON: {error}") from None
    if isinstance(arguments, str) and arguments.lstrip().startswith("{"):  # Encoded twice.
        return arguments_of(replace(call, arguments=arguments))
    if not isinstance(arguments, dict | None):
        raise ValueError("the arguments must be a JSON object")
    result: dict[str, Any] = _tidy(arguments or {}, 0)
    return result


def unfenced(text: str) -> str:
    """Gives the JSON in an answer, without a code fence around it or a few words before it."""
    if text.lstrip().startswith(("{", "[", '"')):
        return text
    if not (opening := _FENCE_OPENS.search(text)):
        return text[lead_in.end() :] if (lead_in := _LEAD_IN.match(text)) else text
    end = max((closing.start() for closing in _FENCE_CLOSES.finditer(text, opening.end())), default=None)
    return text if end is None else text[opening.end() : end]


def _whole(call: RawCall) -> bool:
    try:
        arguments_of(call)
    except ValueError:
        return False
    return bool(call.arguments.strip())  # A stream cut after the name looks like a call with no arguments.


def _refuse(constant: str) -> float:
    raise ValueError(f"{constant} is not a number")


def _finite(literal: str) -> float:
    return number if abs(number := float(literal)) != float("inf") else _refuse(literal)


def _tidy(value: Any, depth: int) -> Any:
    if depth > MAX_NESTING:
        raise ValueError(f"the arguments are nested more than {MAX_NESTING} deep")
    if isinstance(value, dict):
        return {well_formed(key): _tidy(inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, list):
        return [_tidy(inner, depth + 1) for inner in value]
    return well_formed(value) if isinstance(value, str) else value
