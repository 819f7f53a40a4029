"""Finds the recorded runs in files and folders, however they were saved."""

import gzip
import itertools
import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from headway._inspect import atif, native
from headway._inspect.gemini_chats import ChatLog
from headway._inspect.genai_spans import SpanLog
from headway._setup.encoding import decoded
from headway._types.errors import describe_error

MAX_RUN_CHARS = 256 << 20
_MAX_CONTINUATIONS = 100
_MALFORMED = (AttributeError, LookupError, TypeError, RecursionError)
_Log = native.SessionLog | ChatLog | SpanLog


@dataclass(frozen=True)
class RecordedRun:
    id: object
    messages: list[Any]
    bad_lines: int = 0  # The lines of its log that could not be read.


def files_in(name: str) -> list[str]:
    """Gives the JSON files under a folder, or just `name` if it is not a folder."""
    if name == "-" or not Path(name).is_dir():
        return [name]
    found = (
        path for path in Path(name).rglob("*") if path.name.lower().removesuffix(".gz").endswith((".json", ".jsonl"))
    )
    # By length, so that a trajectory comes before its continuations.
    return [str(path) for path in sorted(found, key=lambda path: (path.parent, len(path.name), path)) if path.is_file()]


def runs_in(name: str, read_already: set[Path]) -> Iterator[tuple[str, RecordedRun | ValueError]]:
    """Yields each run in a file with its place there. For a part that cannot be read, it yields the error instead."""
    logs: list[_Log] = []
    loose: list[Any] = []  # Messages that have a line each.
    bad_lines = 0
    for place, value in _values(name):
        try:
            if isinstance(value, ValueError):
                raise value
            if log := _log_for(value, logs):
                log.add(value)
            elif isinstance(value, dict) and not _is_run(value) and native.as_chat([value]) != [value]:
                loose += native.as_chat([value])
            else:
                yield from ((place, run) for run in _runs_of(value, place, Path(name), read_already))
        except (ValueError, *_MALFORMED) as error:
            bad_lines += 1
            yield place, _explained(error)
    runs = [("", loose)] if loose else []
    for log in logs:
        try:
            runs += [(agent, messages) for agent, messages in log.runs.items() if messages] or [("", [])]
        except (ValueError, *_MALFORMED) as error:
            yield name, _explained(error)
    for agent, messages in runs:
        yield name, RecordedRun(f"{name}#{agent}" if agent and len(runs) > 1 else name, messages, bad_lines)


def _log_for(value: Any, logs: list[_Log]) -> _Log | None:
    """Gives the log that a value is a line of, and starts one if the value opens it."""
    is_a_line = isinstance(value, dict) and not _is_run(value)
    if ChatLog.takes(value) and (not is_a_line or not logs):  # A chat in one object is a log of its own.
        logs.append(ChatLog())
    elif not logs and (kind := next((kind for kind in (SpanLog, native.SessionLog) if kind.takes(value)), None)):
        logs.append(kind())
    elif not logs or not (is_a_line or logs[-1].takes(value)):
        return None
    return logs[-1]


def _explained(error: Exception) -> ValueError:
    if isinstance(error, ValueError):
        return error
    return ValueError(f"it is not as its format has it ({describe_error(error)})")


def _runs_of(value: Any, place: str, path: Path, read_already: set[Path]) -> Iterator[RecordedRun]:
    if atif.is_trajectory(value):
        messages = [
            message for part in _with_continuations(value, path, read_already) for message in atif.messages_of(part)
        ]
        yield RecordedRun(value.get("session_id") or place, messages)
        for number, inner in enumerate(value.get("subagent_trajectories") or ()):
            yield from _runs_of(inner, f"{place}#{number}", path, read_already)
        return
    fields = {key.lower(): each for key, each in value.items()} if isinstance(value, dict) else {"messages": value}
    if not isinstance(fields.get("messages"), list):
        raise ValueError("it is not a run in a format that scan knows")
    yield RecordedRun(fields.get("id", place), native.as_chat(fields["messages"]))


def _with_continuations(trajectory: Any, path: Path, read_already: set[Path]) -> Iterator[Any]:
    """Yields an ATIF trajectory, and then those in the files that continue it."""
    for _ in range(_MAX_CONTINUATIONS):
        yield trajectory
        path = path.with_name(Path(trajectory.get("continued_trajectory_ref") or path).name)
        if not trajectory.get("continued_trajectory_ref") or not os.path.isfile(path) or path.resolve() in read_already:
            return
        read_already.add(path.resolve())
        _, trajectory = next(_values(str(path)), ("", None))
        if not atif.is_trajectory(trajectory):
            return


def _values(name: str) -> Iterator[tuple[str, Any]]:
    """Yields each JSON value in a file with its place there, or a ValueError for one that does not parse."""
    with ExitStack() as stack:
        binary: Any = sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb"))
        if binary.peek(2).startswith(b"\x1f\x8b"):
            binary = stack.enter_context(gzip.open(binary))
        lines = _lines(decoded(binary, errors="replace"))
        head = list(itertools.islice(lines, 2))
        if head and isinstance(_parsed(head[0][1]), ValueError) and not _stands_alone(_parsed(head[-1][1])):
            head, lines = _as_one_document(head, lines)
        for number, text in itertools.chain(head, lines):
            value = _parsed(text)
            if isinstance(value, list) and any(map(_is_run, value)):
                yield from ((f"{name}:{number}[{index}]", run) for index, run in enumerate(value))
            else:
                yield f"{name}:{number}", value


def _as_one_document(
    head: list[tuple[int, str]], rest: Iterator[tuple[int, str]]
) -> tuple[list[tuple[int, str]], Iterator[tuple[int, str]]]:
    """Joins the lines of JSON that spans several. If they prove to be JSON Lines after all, they stay apart."""
    size = 0
    for line in rest:
        head.append(line)
        size += len(line[1])
        if size > MAX_RUN_CHARS:
            return head, rest
    whole = "".join(text for _, text in head)
    if documents := _indented_documents(head):
        return documents, rest
    lines_after_all = isinstance(_parsed(whole), ValueError) and any(_stands_alone(_parsed(text)) for _, text in head)
    return (head if lines_after_all else [(head[0][0], whole)]), rest


def _indented_documents(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Splits indented objects that follow one another, as a console exporter prints spans. Gives [] for other text."""
    starts = [place for place, (_, text) in enumerate(lines) if text.rstrip() == "{"]
    ends = [*starts[1:], len(lines)]
    if len(starts) < 2 or starts[0] != 0:
        return []
    documents = [(lines[a][0], "".join(text for _, text in lines[a:b])) for a, b in zip(starts, ends, strict=True)]
    return documents if isinstance(_parsed(documents[0][1]), dict) else []


def _lines(text: IO[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_RUN_CHARS), ""), 1):
        line = line.lstrip("\ufeff")  # Files that were joined have byte-order marks in the middle.
        if line.strip():
            yield number, line


def _parsed(text: str) -> Any:
    if len(text) >= MAX_RUN_CHARS:
        return ValueError(f"it is over the limit of {MAX_RUN_CHARS >> 20} MiB for one run")
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        return ValueError(f"not valid JSON: {error}")


def _is_run(value: Any) -> bool:
    return atif.is_trajectory(value) or (isinstance(value, dict) and any(key.lower() == "messages" for key in value))


def _stands_alone(value: Any) -> bool:
    return _is_run(value) or any(kind.takes(value) for kind in (native.SessionLog, ChatLog, SpanLog))
