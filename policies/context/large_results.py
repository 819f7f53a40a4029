"""Shows a large result one window at a time."""

import json
from typing import Any

from headway._types.text import well_formed
from headway.policies.control_tools import READ_RESULT

MAX_STORED_CHARS = 16 << 20


def as_text(value: Any) -> str:
    """`value` is text, bytes or JSON data. A list gets a line for each record, so that it can be cut between them."""
    if isinstance(value, bytes):
        binary = b"\0" in value[:8192]
        value = f"[binary data, {len(value):,} bytes]" if binary else value.decode(errors="replace")
    elif isinstance(value, list) and value:
        value = "[\n" + ",\n".join(json.dumps(record, ensure_ascii=False) for record in value) + "\n]"
    elif isinstance(value, dict):
        value = "{" + ", ".join(f"{json.dumps(str(key))}: {_member(inner)}" for key, inner in value.items()) + "}"
    elif not isinstance(value, str):
        value = "" if value is None else json.dumps(value)
    text: str = value
    if len(text) > MAX_STORED_CHARS:
        note = f"[Cut: the result had {len(text):,} characters, and only the first {MAX_STORED_CHARS:,} are kept.]"
        text = f"{note}\n{text[:MAX_STORED_CHARS]}"
    return well_formed(text)


def window(text: str, result_id: str, offset: int, chars: int, can_read_on: bool = True) -> str:
    """The part from `offset`, ending at a line's end where there is one."""
    if offset == 0 and len(text) <= chars:
        return text
    end = min(len(text), offset + chars)
    if end < len(text) and (line_end := text.rfind("\n", offset, end)) > offset + 1:
        end = line_end + 1
    lines = text.count("\n") + 1
    total = f"{lines - 2} records" if text.startswith("[\n") and text.endswith("\n]") else f"{lines} lines"
    more = f" For more, call {READ_RESULT}(id={result_id!r}, offset={end})." if can_read_on and end < len(text) else ""
    return f"{text[offset:end]}\n[Characters {offset} to {end} of {len(text)}; {total} in all.{more}]"


def _member(value: Any) -> str:
    return as_text(value) if isinstance(value, list) else json.dumps(value, ensure_ascii=False)
