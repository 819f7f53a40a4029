"""Notices a reply that only looks like an answer, and what a sub-agent's answer leaves out."""

import re
from collections.abc import Collection, Iterable, Sequence

from headway._types.records import Reply
from headway.policies.models import repair

_READ_CHARS = 100_000
_SHORTEST_ECHO = 30
_SHORTEST_FINDING = 120

_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]{1,300}`", re.DOTALL)
_OPENS_A_CALL = re.compile(
    r"<(?:\w{1,20}:)?(?:tool_call|tool_use|function_call|toolcall|tool_code)s?>|<function[= ]|<invoke name="
    r"|\[TOOL_CALLS?\]"
    r"|\[TOOL_REQUEST\]|<\|(?:python_tag|tool_call\w{0,20})\|>|<\uff5c(?:tool\u2581call|DSML)|to=functions\."
)
_CLOSES_A_CALL = (">", "}", "]", ")")
_GOES_ON_AS_PROSE = re.compile(r",? [a-z]{1,20}[ ,.]")
_PROSE_AFTER_MARKUP = re.compile(r">[,.]?\s{1,8}[A-Za-z]{1,20} [^<{}]{0,2000}\Z")
# Each is a whole reply, or its last lines, and gives the tool's name.
_OTHER_FORMS = (
    re.compile(r"(?s)\A\[?(?:print\()?(?:default_api\.)?([\w-]{1,64})\((?:\w{1,64} ?=.*|[{\"'].*|)\)\]?\Z"),
    re.compile(r"(?s)\A<([\w-]{1,64})>\s{0,8}<.*</\1>\Z"),
    re.compile(r"(?m)^Action: ?([\w-]{1,64})\s{1,8}Action Input:[^\n]{0,2000}\Z"),
)
_POINTS_BACK = re.compile(
    r"\b(above|earlier|previous(ly)?|already|as (I )?(said|noted|reported|described))\b", re.IGNORECASE
)


def is_call_as_text(text: str, tools: Collection[str]) -> bool:
    """Says whether a reply ends in the markup of a call to one of its tools.

    A reply that only talks about such markup puts it in code, or goes on with prose after it.
    """
    text = text.strip()[-_READ_CHARS:]
    whole = (
        re.sub(r"\A```\w*\n|\n```\Z", "", text).strip() if text.count("```") == 2 and text.startswith("```") else text
    )
    prose = _CODE.sub("", whole).rstrip()
    opening = next((at for at in _OPENS_A_CALL.finditer(prose) if not _GOES_ON_AS_PROSE.match(prose, at.end())), None)
    if opening and prose.endswith(_CLOSES_A_CALL) and not whole.endswith("`"):
        names = re.findall(r"[\w-]+", prose[opening.start() :])
        return any(name in tools for name in names) and not _PROSE_AFTER_MARKUP.search(prose[-2000:])
    if named := next(filter(None, (form.search(whole) for form in _OTHER_FORMS)), None):
        return named[1] in tools
    announced = re.match(r"(?i)(?:i will|i'll|let me|now)\b[^\n]{0,200}\n+(?:```\w*\n)?", whole)
    value = repair.almost_json(whole[announced.end() :].removesuffix("```") if announced else whole)
    return any(_is_a_call(each, tools) for each in (value if isinstance(value, list) else [value]))


def _is_a_call(value: object, tools: Collection[str]) -> bool:
    match value:
        case {"function": dict(inner)}:
            return _is_a_call(inner, tools)
        case {"name": str(name), **rest} | {"tool": str(name), **rest}:
            return (
                name in tools
                and "description" not in rest
                and bool({"arguments", "parameters", "args", "input"} & set(rest))
            )
    return False


def is_echo(text: str, notices: Iterable[str]) -> bool:
    """Says whether a reply only repeats one of headway's notices, or part of one."""
    said = _plain(text[:5000])
    for notice in map(_plain, notices):
        if len(said) >= _SHORTEST_ECHO and (said in notice or (notice in said and len(said) < len(notice) * 1.2)):
            return True
    return False


def _plain(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower()))


def findings(replies: Sequence[Reply], answer: str) -> list[str]:
    """What a sub-agent said beside its calls, where its answer does not stand alone."""
    said = [reply.text.strip() for reply in replies if reply.calls and reply.text.strip() not in answer]
    if not answer or (len(answer) < 300 and _POINTS_BACK.search(answer)):
        return said
    return [text for text in said if len(text) >= max(_SHORTEST_FINDING, 2 * len(answer))]
