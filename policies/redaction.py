"""Takes secrets out of text."""

import json
import re
from collections.abc import Collection

from headway.policies.turn import tokens

MARK = "[redacted]"
_SHORTEST_KEY = 8
_SHORTEST_WORD = 12
_PLACEHOLDER_WORDS = re.compile(
    r"(?>(?:sk|lm|studio|llama|ollama|cpp|vllm|local|host|none|not?|required|needed|need|used|unused|empty|dummy|fake"
    r"|placeholder|your|my|api|key|token|here|change|me|any|thing|ignored|x|[-_. <>])+)",
    re.IGNORECASE,
)

_PROSE_FIELDS = {"text", "note", "reason", "evidence", "problem", "message", "error", "by", "question", "labels"}
_EXACT_FIELDS = {"arguments", "source", "native"}  # A call runs as it was stored, and a provider signs its items.

_SOME_LINES = re.compile(r"(?s).{1,20000}[^\n]{0,20000}")

# Narrow enough for an error that a model must work with: it leaves hashes, ids and prose alone.
_CREDENTIALS = re.compile(
    r"""
      (?P<login>://[^\s/:]{0,200}+:)(?!(?:80|443|[3-9]\d{3,4})[/?])[^\s"']{1,200}(?=@)
    | (?P<user>https?://)[\w-]{16,200}+(?=@)
    | (?P<dsn>\w:)[^\s:@]{1,200}+(?=@(?:tcp|unix)\()
    | (?P<header>authorization["']?[:=]\ ?["']?(?:[a-z]{3,10}\ )?|\bbearer\ (?=\S{0,200}?\d))[\w.~+/=-]{8,}
    | (?P<quoted>(?:api[_-]?key|token|secret|passw(?:or)?d|pwd|cookie)["']?[ \t]{0,8}[:=][ \t]{0,8}["'])
      (?<!unexpected\ token:\ ["'])[^"'\s]{4,}+(?=["'])
    | (?P<assigned>(?:(?:api|access|account|secret|private)[_-]?key|(?<!page_)(?<!next_)token|secret|passw(?:or)?d|pwd
                    |signature|credential|[?&]sig|[?&;]key)=)(?![a-z_.]{0,40}(?:token|password|secret|key)\b)[^\s"',;&)]++
    | (?P<labelled>(?:api[_-]?key|passw(?:or)?d):\ ?)[^\s"',;&]{8,}+(?!\ [a-z]+\b(?![:=]))
    | \b(?:sk|rk|gsk|xai|gh[pousr]|github_pat|glpat|xox[a-z]|hf)[-_](?=[\w-]{0,200}\d)[\w-]{16,}
    | \b(?-i:AKIA|ASIA|AIza)[\w-]{16,}
    | \beyJ[\w-]{8,400}+\.[\w-]{8,}+\.[\w-]*
    | -----BEGIN\ [A-Z\ ]*PRIVATE\ KEY-----[^-]*
    """,
    re.VERBOSE | re.IGNORECASE,
)

_SECRET_SHAPES = re.compile(
    r"""
      (?P<name>\b(?:(?:proxy-)?authorization|(?:set-)?cookie)\\?["']?[ \t]*[:=][ \t]*)[^\n]+
    | (?P<field>(?:api[_-]?key|token|secret|passw(?:or)?d)\\?["']?[ \t]*[:=][ \t]*\\?["']?)[^\s"',;&]{6,}
    | (?P<url>https?://[^\s?"'<>]{1,2000}\?)(?=[^\s"'<>]{0,4000}?(?:sig|signature|token|key|credential)=)[^\s"'<>]+
    | (?P<login>://)[^\s/:@]{1,200}:[^\s/@]{1,200}(?=@)
    | \b(?:bearer|basic)\ [\w.~+/=-]{12,}
    | \b(?:sk|pk|rk|gsk|xai|gh[pousr]|github_pat|glpat|xox[a-z]|hf)[-_][\w*.-]{10,}
    | \b(?:AKIA|ASIA|AIza)[\w-]{12,}
    | \beyJ[\w-]{8,400}+\.[\w-]{8,}+\.[\w-]*
    | \b[\w-]{2,12}\*{3,}[\w-]{2,}
    | \b(?=[a-z0-9]{0,64}\d)[a-z0-9]{32,}\b
    | -----BEGIN\ [A-Z\ ]*PRIVATE\ KEY-----[^-]*
    """,
    re.VERBOSE | re.IGNORECASE,
)


def is_placeholder(key: str) -> bool:
    """Says whether a key is only a word, as people set for local servers. Masking it would change ordinary text."""
    is_a_word = key.isalpha() and key.islower() and len(key) < _SHORTEST_WORD
    return len(key) < _SHORTEST_KEY or is_a_word or _PLACEHOLDER_WORDS.fullmatch(key) is not None


def without_credentials(error: str) -> str:
    """Masks what is plainly a credential in an error's text.

    It searches a slice at a time, because no other thread can run during a regular expression's search.
    """
    return "".join(_CREDENTIALS.sub(_masked, lines) for lines in _SOME_LINES.findall(error))


def _masked(found: re.Match[str]) -> str:
    return (found[found.lastgroup] if found.lastgroup else "") + MARK


def without_keys(text: str, keys: Collection[str]) -> str:
    """Masks these keys, and every call's token. A token is known by its shape, so any turn's is masked."""
    for key in keys:
        text = text.replace(key, MARK)
    return tokens.SHAPE.sub(MARK, text)


def as_json_without_keys(json_text: str, keys: Collection[str]) -> str:
    """The gate through which a worker's data enters the store and Temporal's history.

    It masks the keys in every field that holds prose. Code that cuts, digests or seals a text, or shows it to a hook or
    a model, must mask it first, since no gate can recognise half of a key.
    """
    if not any(json.dumps(key, ensure_ascii=False)[1:-1] in json_text for key in (*keys, tokens.PREFIX)):
        return json_text
    return json.dumps(
        _prose_without_keys(json.loads(json_text), keys, False), ensure_ascii=False, separators=(",", ":")
    )


def _prose_without_keys(value: object, keys: Collection[str], is_prose: bool) -> object:
    if isinstance(value, dict):
        return {
            name: inner
            if name in _EXACT_FIELDS
            else _prose_without_keys(inner, keys, is_prose or name in _PROSE_FIELDS)
            for name, inner in value.items()
        }
    if isinstance(value, list):
        return [_prose_without_keys(inner, keys, is_prose) for inner in value]
    return without_keys(value, keys) if is_prose and isinstance(value, str) else value


def without_secrets(text: str) -> str:
    """Also takes out whatever is shaped like a credential. Too eager for text that a model must work with."""
    return _SECRET_SHAPES.sub(_masked, _CREDENTIALS.sub(_masked, text))


def without_words_of(source: str, error: str) -> str:
    """For an error that may quote a text which no one has checked. Its shortest words stay."""
    return re.sub(r"[^\W\d]{3,}|\d+", lambda word: "…" if word[0] in source else word[0], error) if source else error


def safe_to_show(text: str, keys: Collection[str]) -> tuple[str, str]:
    """Splits streaming text in two: what can be shown, and an end that may yet grow into a key."""
    text = without_keys(text, keys)
    held = max((n for key in keys for n in range(1, len(key)) if text.endswith(key[:n])), default=0)
    if not held and text and "\ud800" <= text[-1] <= "\udbff":
        held = 1  # Half of a surrogate pair.
    return text[: len(text) - held], text[len(text) - held :]
