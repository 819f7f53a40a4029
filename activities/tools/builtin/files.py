"""File tools. They stay inside the workspace, through `..` and symbolic links too."""

import mimetypes
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from headway._setup.file import File, media_type_of
from headway._setup.tool import Call, tool
from headway._types.text import unified_diff
from headway.activities.tools.builtin.text_file import TextFile
from headway.policies.context.large_results import MAX_STORED_CHARS

MAX_MATCHES = 1000
MAX_FILES = 50_000
MAX_SCANNED_BYTES = 1 << 30
_OPENING_BYTES = 32 << 10
_SKIPPED = {".git", ".headway", ".venv", "node_modules", "__pycache__"}


@tool(effect="read")
def read_file(
    call: Call, path: Path, start_line: PositiveInt | None = None, end_line: PositiveInt | None = None
) -> str | File:
    """Read a text file, a picture or a PDF. The path is relative to the workspace. Lines count from 1."""
    path = _existing_file(call, path)
    if _is_a_picture_or_pdf(path):
        return File.from_path(path)
    if not (start_line or end_line):
        is_whole = path.stat().st_size <= MAX_STORED_CHARS
        return _read(path) if is_whole else f"[Only its start; give start_line for the rest.]\n{_read(path)}"
    first = start_line or 1
    kept = []
    room = MAX_STORED_CHARS
    total = 0
    for total, line in enumerate(_lines(call, path), 1):
        if first <= total <= (end_line or total) and room > 0:
            kept.append(line)
            room -= len(line) + 1
    if not kept:
        raise ValueError(f"there is no such range: the file has {total} lines")
    return "\n".join([*kept, f"[Lines {first} to {first + len(kept) - 1} of {total}.]"])


@tool(effect="read")
def list_files(call: Call, path: Path = Path()) -> str:
    """List a folder. The path is relative to the workspace."""
    entries = sorted(entry for entry in _inside(call, path).iterdir() if not _is_state(call, entry))
    return "\n".join(f"{entry.name}/" if entry.is_dir() else entry.name for entry in entries) or "No files."


@tool(effect="read")
def search_files(call: Call, pattern: str, path: Path = Path()) -> str:
    """Find the lines that hold a text, in a file or under a folder.

    Args:
        pattern: Plain text, in any letter case. It is not a regular expression.
        path: Relative to the workspace.
    """
    matches: list[str] = []
    skipped: list[str] = []
    for searched, file in enumerate(_walk(call, _inside(call, path))):
        name = file.relative_to(call.workspace)
        try:
            lines = enumerate(_lines(call, file), 1)
            hits = (f"{name}:{n}: {line[:300]}" for n, line in lines if pattern.lower() in line.lower())
            matches += islice(hits, MAX_MATCHES + 1)
        except (OSError, ValueError):
            skipped.append(str(name))
        if len(matches) > MAX_MATCHES or searched >= MAX_FILES or call.cancelled.is_set():
            return "\n".join([*matches[:MAX_MATCHES], "[The search was cut short; narrow it.]"])
    text = "\n".join(matches) or "No matches."
    if skipped:
        examples = ", ".join(skipped[:5])
        text += f"\n[{len(skipped)} file(s) are not text or are over 1 GiB, and were not searched: {examples}]"
    return text


@tool(effect="idempotent", action_type="code_change")
def write_file(call: Call, path: Path, content: str) -> str:
    """Create a file, or replace all of it. The path is relative to the workspace."""
    path = _inside(call, path)
    data = content.encode()
    if path.exists() and _existing_file(call, path).stat().st_size <= MAX_STORED_CHARS:
        with suppress(UnicodeDecodeError):  # If the old file cannot be decoded, the new one is plain UTF-8.
            old = TextFile.of(path.read_bytes())
            if not old.is_binary:
                data = old.replacing(0, len(old.shown), content)
    _write_atomically(call, path, data)
    return f"Wrote {len(content)} characters to {path.relative_to(call.workspace)}."


@tool(action_type="code_change")
def edit_file(call: Call, path: Path, old: str, new: str) -> str:
    """Replace a text that occurs exactly once in a file. The path is relative to the workspace."""
    path = _existing_file(call, path)
    if path.stat().st_size > MAX_STORED_CHARS:
        raise ValueError("the file is too large to edit")
    before = path.read_bytes()
    file = TextFile.of(before)
    shown_old = old.replace("\r\n", "\n")
    shown_new = new.replace("\r\n", "\n")
    start = file.shown.find(shown_old) if old else -1
    if start < 0 or file.shown.find(shown_old, start + 1) >= 0:
        times = max(file.shown.count(shown_old), 2) if start >= 0 else 0
        raise ValueError(f"`old` occurs {times} times in the file, and must occur once")
    only_line_ends = old != new and shown_old == shown_new
    after = file.replacing(start, start + len(shown_old), new if only_line_ends else shown_new, only_line_ends)
    if after == before:
        return "Nothing changed. To change line ends, write them as \\r\\n in `old` or in `new`."
    _write_atomically(call, path, after)
    return f"Edited {path.relative_to(call.workspace)}."


def diff_of(call: Call, tool_name: str, arguments: dict[str, Any]) -> str:
    """What a write or an edit would change, for whoever approves it."""
    try:
        path = _inside(call, Path(arguments["path"]))
        before = _read(path) if path.is_file() else ""
    except (OSError, ValueError):  # The call is shown without a diff, and the tool reports any error when it runs.
        return ""
    after = arguments["content"] if tool_name == "write_file" else before.replace(arguments["old"], arguments["new"], 1)
    return unified_diff(str(path.relative_to(call.workspace)), before, after)


def _inside(call: Call, path: Path) -> Path:
    """Resolves a path, and raises PermissionError if it is outside the workspace or is headway's own state."""
    path = (call.workspace / path).resolve()  # Again, since a link may have changed after the call was signed.
    if not path.is_relative_to(call.workspace):
        raise PermissionError(f"{path} is outside the workspace; give a relative path, such as notes.txt")
    if _is_state(call, path):
        raise PermissionError(f"{path.relative_to(call.workspace)} is headway's own state, which no tool may touch")
    return path


def _is_state(call: Call, path: Path) -> bool:
    return bool(call._own_files and call._own_files.is_state(path, call.workspace))


def _is_searched(call: Call, file: Path) -> bool:
    """Says whether a folder's search covers a file. A secret file is searched only by name, which needs approval."""
    if not file.is_file():
        return False
    real = file.resolve()
    if not real.is_relative_to(call.workspace) or _is_state(call, real):
        return False
    return not (call._guards_secrets and any(call._own_files.is_secret(each, call.workspace) for each in {file, real}))


def _existing_file(call: Call, path: Path) -> Path:
    path = _inside(call, path)
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise FileNotFoundError(f"{path.relative_to(call.workspace)} {problem}")
    return path


def _read(path: Path) -> str:
    with path.open("rb") as binary:
        file = TextFile.of(binary.read(MAX_STORED_CHARS + 4))
    if file.is_binary:
        raise ValueError(f"{path.name} is a binary file of {path.stat().st_size:,} bytes")
    return file.shown


def _lines(call: Call, path: Path) -> Iterator[str]:
    with path.open("rb") as binary:
        opening = TextFile.of(binary.read(_OPENING_BYTES))
    if opening.is_binary or path.stat().st_size > MAX_SCANNED_BYTES:
        kind = "binary file" if opening.is_binary else "file"
        raise ValueError(f"{path.name} is a {kind} of {path.stat().st_size:,} bytes")
    with path.open(encoding=opening.encoding, errors="replace") as text:
        for number, line in enumerate(iter(partial(text.readline, MAX_STORED_CHARS), "")):
            if call.cancelled.is_set():
                raise TimeoutError("the call was cancelled")
            yield line.removesuffix("\n") if number else line.removesuffix("\n").removeprefix("\ufeff")


def _is_a_picture_or_pdf(path: Path) -> bool:
    """Goes by the file's signature. Some signatures are plain letters, so a text needs the matching extension too."""
    with path.open("rb") as binary:
        opening = binary.read(_OPENING_BYTES)
    media_type = media_type_of(opening[:100])
    is_prose = opening[:4].isascii() and b"\0" not in opening and b"endobj" not in opening
    return media_type is not None and (media_type == mimetypes.guess_type(path)[0] or not is_prose)


def _write_atomically(call: Call, path: Path, content: bytes) -> None:
    """Replaces a file so that a crash leaves the old one or the new one, and never half of either."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".headway-{call.key}")
    draft.unlink(missing_ok=True)
    draft.write_bytes(content)
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)


def _walk(call: Call, top: Path) -> Iterator[Path]:
    if not top.is_dir():
        yield _existing_file(call, top)
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(set(folders) - _SKIPPED)
        files = (Path(folder, name) for name in sorted(names))
        yield from (file for file in files if _is_searched(call, file))
