"""Gives headway what another framework's tool has returned or raised."""

import base64

import headway


class ToolError(Exception):
    """A failure, in the words that the tool's own error handler chose.

    Raise it `from` the original error, because headway reads an error's causes to tell whether an answer was lost.
    """


def file_or_note(data: bytes | str, media_type: str = "", name: str = "") -> headway.File | str:
    """Takes bytes, base64 or a URL. The tool has done its work, so a file that cannot be shown is no failure."""
    if isinstance(data, str) and data.startswith(("http://", "https://")):
        return f"[A file at {data}]"
    try:
        content = base64.b64decode(data.rpartition("base64,")[2]) if isinstance(data, str) else data
        return headway.File(content, media_type, name)
    except ValueError as error:
        return f"[A file is not shown: {error}.]"


def joined(parts: list[object]) -> object:
    """Gives a result that is made of several parts: as one text if it has no file."""
    if all(isinstance(part, str) for part in parts):
        return "\n".join(map(str, parts))
    return parts[0] if len(parts) == 1 else parts
