"""A bug report about a turn, with whatever looks like a secret taken out."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headway._types.account import Account
from headway._types.records import Body, Reply, Result
from headway._types.text import code_span, preview
from headway.policies.redaction import without_keys, without_secrets

_EXCERPT_LINES = 8
_EXCERPT_CHARS = 300


def report(account: Account, bodies: Sequence[Body], origin: dict[str, str], keys: Sequence[str]) -> dict[str, Any]:
    def safe(text: str) -> str:
        """Masks a text. This comes before any preview is cut, since half of a secret would not be recognised."""
        return without_secrets(without_keys(text[:20_000], keys))

    last = account.requests[-1] if account.requests else None
    of_request = last.model_dump(mode="json") if last else {}
    lines = [("user", account.message), *list(_lines(bodies))[-_EXCERPT_LINES:]]
    facts = {
        **{name: of_request.get(name) for name in ("model", "provider")},
        "headway_version": origin.get("version"),
        "surface": origin.get("surface"),
        "ran_on": origin.get("platform"),
        "status": account.status.value,
        "stop": account.stop and account.stop.model_dump(mode="json"),
        "repeated": [repetition.model_dump() for repetition in account.repeated],
        "excerpt": [{"role": role, "text": preview(safe(text), _EXCERPT_CHARS)} for role, text in lines],
        "ids": {name: getattr(account, name) for name in ("turn_id", "conversation_id", "message_id")},
        "request_id": of_request.get("id"),
        **{
            name: of_request.get(name)
            for name in ("input_tokens", "output_tokens", "reasoning_setting", "finish_reason")
        },
        "compactions": [row.model_dump() for row in account.compactions[-3:]],
        "usage": account.usage.model_dump(),
        "comparisons": account.diagnosis and account.diagnosis.model_dump(exclude={"kind"}),
    }
    return {name: value if name == "ids" else _each_text(value, safe) for name, value in facts.items()}


def markdown(facts: dict[str, Any]) -> str:
    return "\n".join(["# headway turn report", "", *_bullets(facts, "")])


def _lines(bodies: Sequence[Body]) -> Iterator[tuple[str, str]]:
    for body in bodies:
        if isinstance(body, Reply):
            yield "assistant", " ".join([body.text, *(f"{call.name}({call.written})" for call in body.calls)]).strip()
        elif isinstance(body, Result):
            yield "tool", body.text


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(inner, change) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_each_text(inner, change) for inner in value]
    return change(value) if isinstance(value, str) else value


def _bullets(facts: dict[str, Any], indent: str) -> Iterator[str]:
    for name, value in facts.items():
        label = f"{indent}- **{name.replace('_', ' ')}:**"
        if isinstance(value, dict):
            yield label
            yield from _bullets(value, indent + "  ")
        elif value and isinstance(value, list):
            yield label
            for item in value:
                parts = item.items() if isinstance(item, dict) else [(name, item)]
                yield f"{indent}  - " + " ".join(_shown(_in_words(*part)) for part in parts)
        else:
            yield f"{label} {'none' if value in (None, []) else _shown(value)}"


def _in_words(name: str, value: object) -> object:
    return (name if value else f"not {name}") if isinstance(value, bool) else value


def _shown(value: object) -> str:
    return code_span(str(round(value, 6) if isinstance(value, float) else value), 400)
