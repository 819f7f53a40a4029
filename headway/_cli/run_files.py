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

from headway._inspect import native
from headway._setup.encoding import decoded

MAX_RUN_CHARS = 256 << 20
_MAX_CONTINUATIONS = 100
_MALFORMED = (AttributeError, LookupError, TypeError, RecursionError)


@dataclass(frozen=True)
class Run:
    id: object
    messages: list[Any]


def files_in(name: str) -> list[str]:
    if name == "-" or not Path(name).is_dir():
        return [name]
    found = (
        path for path in Path(name).rglob("*") if path.name.lower().removesuffix(".gz").endswith((".json", ".jsonl"))
    )
    # By length, so that a trajectory comes before its continuations.
    return [str(path) for path in sorted(found, key=lambda path: (path.parent, len(path.name), path)) if path.is_file()]


def runs_in(name: str, read_already: set[Path]) -> Iterator[tuple[str, Run | ValueError]]:
    """Each run with its place in the file, or in its stead what is wrong there."""
    log, loose = None, []
    for place, value in _values(name):
        try:
            if isinstance(value, ValueError):
                yield place, value
            elif (log and isinstance(value, dict) and not _is_run(value)) or native.SessionLog.takes(value):
                (log := log or native.SessionLog()).add(value)
            elif isinstance(value, dict) and not _is_run(value) and native.as_chat([value]) != [value]:
                loose.append(value)  # A message on each line.
            else:
                yield from ((place, run) for run in _runs_of(value, place, Path(name), read_already))
        except ValueError as error:
            yield place, error
        except _MALFORMED as error:
            yield place, ValueError(f"it is not as its format has it ({type(error).__name__}: {error})")
    runs = {
        agent: messages for agent, messages in (log.runs if log else {"": native.as_chat(loose)}).items() if messages
    }
    for agent, messages in runs.items():
        yield name, Run(f"{name}#{agent}" if agent and len(runs) > 1 else name, messages)


def _runs_of(value: Any, place: str, path: Path, read_already: set[Path]) -> Iterator[Run]:
    if native.is_atif(value):
        messages = [
            message for part in _with_continuations(value, path, read_already) for message in native.of_atif(part)
        ]
        yield Run(value.get("session_id") or place, messages)
        for number, inner in enumerate(value.get("subagent_trajectories") or ()):
            yield from _runs_of(inner, f"{place}#{number}", path, read_already)
        return
    fields = {key.lower(): each for key, each in value.items()} if isinstance(value, dict) else {"messages": value}
    if not isinstance(fields.get("messages"), list):
        raise ValueError('a run is an object with a list of "messages", or a transcript in a format that scan knows')
    yield Run(fields.get("id", place), native.as_chat(fields["messages"]))


def _with_continuations(trajectory: Any, path: Path, read_already: set[Path]) -> Iterator[Any]:
    for _ in range(_MAX_CONTINUATIONS):
        yield trajectory
        path = path.with_name(Path(trajectory.get("continued_trajectory_ref") or path).name)
        if not trajectory.get("continued_trajectory_ref") or not os.path.isfile(path) or path.resolve() in read_already:
            return
        read_already.add(path.resolve())
        if not native.is_atif(trajectory := next(_values(str(path)), ("", None))[1]):
            return


def _values(name: str) -> Iterator[tuple[str, Any]]:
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
    """JSON that spans lines. If it proves not to be, its lines are read one by one after all."""
    size = 0
    for line in rest:
        head.append(line)
        if (size := size + len(line[1])) > MAX_RUN_CHARS:
            return head, rest
    whole = "".join(text for _, text in head)
    lines_after_all = isinstance(_parsed(whole), ValueError) and any(_stands_alone(_parsed(text)) for _, text in head)
    return (head if lines_after_all else [(head[0][0], whole)]), rest


def _lines(text: IO[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_RUN_CHARS), ""), 1):
        if (line := line.lstrip("\ufeff")).strip():  # Files that were joined have marks in the middle.
            yield number, line


def _parsed(text: str) -> Any:
    if len(text) >= MAX_RUN_CHARS:
        return ValueError(f"it is over the limit of {MAX_RUN_CHARS >> 20} MiB for one run")
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        return ValueError(f"not valid JSON: {error}")


def _is_run(value: Any) -> bool:
    return native.is_atif(value) or (isinstance(value, dict) and any(key.lower() == "messages" for key in value))


def _stands_alone(value: Any) -> bool:
    return _is_run(value) or native.SessionLog.takes(value)
