"""Makes text from users, models and tools safe to store and show, so that nothing interprets it."""

import difflib
import hashlib
import json
import re
from datetime import UTC, datetime

# Control codes other than tab and newline, and the marks that reorder what a person sees.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MAX_LINE_PAIRS = 100_000_000
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON can carry and UTF-8 cannot."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def printable(text: str) -> str:
    """Escape the control codes that a terminal would obey."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], well_formed(text).replace("\r\n", "\n"))


def preview(text: str, length: int = 120) -> str:
    """One printable line of at most `length` characters."""
    line = printable(" ".join(text[: length * 8].split()))
    return line if len(line) <= length and len(text) <= length * 8 else line[: length - 1] + "…"


def clip(text: str, length: int) -> str:
    """Cut out the middle of a long text. Output tends to open with what it is, and close with how it went."""
    if len(text) <= length:
        return text
    half = length // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half} characters left out …]\n{text[len(text) - half :]}"


def unified_diff(name: str, before: str, after: str) -> str:
    """The diff of two texts. It is empty if they are so long that comparing them would take too long."""
    old = before.split("\n") if before else []
    new = after.split("\n") if after else []
    if len(old) * len(new) > _MAX_LINE_PAIRS:
        return ""
    return "\n".join(difflib.unified_diff(old, new, name, name, lineterm=""))


def code_span(text: str, length: int = 120) -> str:
    """Markdown that shows the text and interprets none of it."""
    return "`" + (preview(text, length).replace("`", "'") or " ") + "`"


def as_tool_name(text: str) -> str:
    """The characters and the length that providers accept in a tool's name."""
    return _NOT_IN_A_NAME.sub("_", text)[:64]


def instant(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")


def digest(*parts: object, length: int = 12) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:length]
