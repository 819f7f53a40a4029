"""Takes secrets out of text."""

import re
from collections.abc import Collection

MARK = "[redacted]"
SHORTEST_KEY = 8  # Anything shorter is a placeholder, and would match ordinary words.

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


def without_keys(text: str, keys: Collection[str]) -> str:
    for key in keys:
        text = text.replace(key, MARK)
    return text


def without_secrets(text: str) -> str:
    """Also takes out whatever is shaped like a credential. Too eager for text that a model must work with."""
    return _SECRET_SHAPES.sub(lambda found: (found[found.lastgroup] if found.lastgroup else "") + MARK, text)


def safe_to_show(text: str, keys: Collection[str]) -> tuple[str, str]:
    """Splits streaming text in two: what can be shown, and an end that may yet grow into a key."""
    text = without_keys(text, keys)
    held = max((n for key in keys for n in range(1, len(key)) if text.endswith(key[:n])), default=0)
    if not held and text and "\ud800" <= text[-1] <= "\udbff":
        held = 1  # Half of a surrogate pair.
    return text[: len(text) - held], text[len(text) - held :]
