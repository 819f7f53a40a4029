"""File tools. They stay inside the workspace, through `..` and symbolic links too."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headway._setup.encoding import decoded
from headway._setup.tool import Call, tool
from headway._types.text import unified_diff
from headway.policies.context.large_results import MAX_STORED_CHARS

MAX_MATCHES = 1000
MAX_FILES = 50_000
_SKIPPED = {".git", ".headway", ".venv", "node_modules", "__pycache__"}


@tool(effect="read")
def read_file(call: Call, path: Path) -> str:
    """Read a text file. The path is relative to the workspace."""
    return _read(_file(call, path))


@tool(effect="read")
def list_files(call: Call, path: Path = Path()) -> str:
    """List a folder. The path is relative to the workspace."""
    entries = sorted(entry for entry in _inside(call, path).iterdir() if not _is_state(call, entry))
    return "\n".join(entry.name + "/" * entry.is_dir() for entry in entries) or "No files."


@tool(effect="read")
def search_files(call: Call, pattern: str, path: Path = Path()) -> str:
    """Find the lines that hold a text, in a file or under a folder.

    Args:
        pattern: Plain text, in any letter case. It is not a regular expression.
        path: Relative to the workspace.
    """
    matches = []
    for searched, file in enumerate(_walk(call, _inside(call, path))):
        try:
            lines = _read(file).split("\n")
        except (OSError, ValueError):
            continue
        name = file.relative_to(call.workspace)
        matches += [f"{name}:{n}: {line[:300]}" for n, line in enumerate(lines, 1) if pattern.lower() in line.lower()]
        if len(matches) > MAX_MATCHES or searched >= MAX_FILES or call.cancelled.is_set():
            return "\n".join([*matches[:MAX_MATCHES], "[The search was cut short; narrow it.]"])
    return "\n".join(matches) or "No matches."


@tool(effect="idempotent", action_type="code_change")
def write_file(call: Call, path: Path, content: str) -> str:
    """Create a file, or replace all of it. The path is relative to the workspace."""
    path = _inside(call, path)
    if path.exists():
        _file(call, path)
    _replace(call, path, content.encode())
    return f"Wrote {len(content)} characters to {path.relative_to(call.workspace)}."


@tool(action_type="code_change")
def edit_file(call: Call, path: Path, old: str, new: str) -> str:
    """Replace a text that occurs exactly once in a file. The path is relative to the workspace."""
    path = _file(call, path)
    if path.stat().st_size > MAX_STORED_CHARS:
        raise ValueError("the file is too large to edit")
    text = path.read_bytes().decode(errors="surrogateescape")  # Whatever is not edited stays byte for byte.
    if "\r\n" in text and "\r" not in old + new:
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
    if not old or text.count(old) != 1:
        raise ValueError(f"`old` occurs {text.count(old) if old else 0} times in the file, and must occur once")
    _replace(call, path, text.replace(old, new).encode(errors="surrogateescape"))
    return f"Edited {path.relative_to(call.workspace)}."


def diff_of(call: Call, tool_name: str, arguments: dict[str, Any]) -> str:
    """What a write or an edit would change, for whoever approves it."""
    try:
        path = _inside(call, Path(arguments["path"]))
        before = _read(path) if path.is_file() else ""
    except (OSError, ValueError):
        return ""
    after = arguments["content"] if tool_name == "write_file" else before.replace(arguments["old"], arguments["new"], 1)
    return unified_diff(str(path.relative_to(call.workspace)), before, after)


def _inside(call: Call, path: Path) -> Path:
    path = (call.workspace / path).resolve()  # Again, since a link may have changed after the call was signed.
    if not path.is_relative_to(call.workspace):
        raise PermissionError(f"{path} is outside the workspace; give a relative path, such as notes.txt")
    if _is_state(call, path):
        raise PermissionError(f"{path.relative_to(call.workspace)} is headway's own state, which no tool may touch")
    return path


def _is_state(call: Call, path: Path) -> bool:
    return bool(call._own_files and call._own_files.is_state(path, call.workspace))


def _is_searched(call: Call, file: Path) -> bool:
    """A secret file is searched only when it is named, since that needs approval."""
    if not (file.is_file() and (real := file.resolve()).is_relative_to(call.workspace)) or _is_state(call, real):
        return False
    return not (call._guards_secrets and any(call._own_files.is_secret(each, call.workspace) for each in {file, real}))


def _file(call: Call, path: Path) -> Path:
    if not (path := _inside(call, path)).is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise FileNotFoundError(f"{path.relative_to(call.workspace)} {problem}")
    return path


def _read(path: Path) -> str:
    with path.open("rb") as binary:
        text = decoded(binary, errors="replace").read(MAX_STORED_CHARS + 1)
    if "\0" in text[:8192]:
        raise ValueError(f"{path.name} is a binary file of {path.stat().st_size:,} bytes")
    return text


def _replace(call: Call, path: Path, content: bytes) -> None:
    """A crash leaves the old file or the new one, and never half of either."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".headway-{call.key}")
    draft.unlink(missing_ok=True)
    draft.write_bytes(content)
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)


def _walk(call: Call, top: Path) -> Iterator[Path]:
    if not top.is_dir():
        yield _file(call, top)
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(set(folders) - _SKIPPED)
        files = (Path(folder, name) for name in sorted(names))
        yield from (file for file in files if _is_searched(call, file))
