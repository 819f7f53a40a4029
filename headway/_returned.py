"""Turns what a tool has returned into text and files."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial

from pydantic_core import to_jsonable_python

from headway._setup.file import File, check_together
from headway._telemetry.logs import log
from headway._types.errors import InvalidInput
from headway._types.turn import Stop
from headway.policies import wording
from headway.policies.context import large_results

_FILES_DEPTH = 3
_ONLY_AN_ADDRESS = re.compile(r"<.{1,300} at 0x[0-9a-fA-F]+>")


@dataclass(frozen=True)
class Returned:
    """A call whose outcome is known, whether it succeeded or failed."""

    text: str
    failed: bool = False
    stop: Stop | None = None
    masked: bool = False
    files: tuple[File, ...] = ()
    found: tuple[str, ...] = ()  # The tools that `find_tools` has found.
    for_people: str = ""  # Joins the stop's reason, and is kept from the model.
    withheld: bool = False  # The text stands in for the result, whose files must not be shown either.


def returned(value: object, tool: str) -> Returned:
    """Splits a tool's return value into text and files."""
    files: list[File] = []
    named = _with_files_named(value, files)
    if not files:
        return Returned(_as_text(value, tool))
    lines = [_as_text(part, tool) for part in (named if isinstance(named, list) else [named])]
    try:
        check_together(files)
    except InvalidInput as error:  # The call itself succeeded.
        return Returned("\n".join([*lines, f"[No file is shown: {error}.]"]))
    return Returned("\n".join(lines), files=tuple(files))


def _with_files_named(value: object, files: list[File], depth: int = 0) -> object:
    """Moves the files in `value` to `files`, and leaves a line that names each in its place."""
    if isinstance(value, File):
        files.append(value)
        return wording.file_named(value._ref)
    if isinstance(value, dict) and depth < _FILES_DEPTH:
        return {key: _with_files_named(inner, files, depth + 1) for key, inner in value.items()}
    if isinstance(value, list | tuple) and depth < _FILES_DEPTH:
        return [_with_files_named(inner, files, depth + 1) for inner in value]
    return value


def _as_text(value: object, tool: str) -> str:
    """Renders a return value, and never raises. The tool has done its work, so this must not look like its failure."""
    for convert in (partial(_as_data, tool), partial(_described, tool)):
        with suppress(BaseException):  # If one conversion fails, the next is tried.
            return large_results.as_text(convert(value))
    return f"The call succeeded. Its result, a {type(value).__name__}, cannot be shown."


def _as_data(tool: str, value: object) -> object:
    if isinstance(value, str | bytes):
        return value
    return to_jsonable_python(value, bytes_mode="base64", fallback=partial(_described, tool))


def _described(tool: str, value: object) -> str:
    """Gives the text of an object that is not JSON. Python's default text would tell the model nothing."""
    text = str(value)
    if not _ONLY_AN_ADDRESS.fullmatch(text):
        return text
    _warn_once(tool, type(value).__name__)
    return f"[an object of type {type(value).__name__}, which cannot be shown]"


@lru_cache(maxsize=1024)
def _warn_once(tool: str, kind: str) -> None:
    log.warning(
        f"the tool {tool} returned an object of type {kind}, which is not JSON and has no text of its own, "
        "so the model cannot read it; return text, JSON, a dataclass or a pydantic model"
    )
