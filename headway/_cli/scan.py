"""`scan`: reads recorded runs one at a time, and prints what the detector makes of each."""

import gzip
import itertools
import json
import sys
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

from headway._cli.output import Exit, note, say, say_json
from headway._cli.timeline import say_repeats
from headway._inspect import scan as detector
from headway._setup.encoding import decoded
from headway._setup.project import Project
from headway._types.account import Repeats
from headway._types.settings import Thresholds
from headway._types.text import preview

MAX_RUN_CHARS = 256 << 20


def scan(project: Project, files: list[str], polls: list[str] | None, agent: str | None, as_json: bool) -> int:
    rules = Thresholds.model_validate(project.agent(agent).detector) if agent else Thresholds()
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    runs = stopped = 0
    unreadable = False
    for name in files:
        try:
            for place, run in _runs(name):
                try:
                    run_id, messages = _id_and_messages(run, place)
                    found = detector.scan(messages, rules, polls or ())
                except (ValueError, RecursionError) as error:
                    note(f"{place}: skipped: {error}")
                    continue
                runs, stopped = runs + 1, stopped + (found.code is not None)
                for tool, counts in found.tools.items():
                    totals[tool].update(dict(counts))
                _print(run_id, found, as_json)
        except BrokenPipeError:
            raise
        except (OSError, EOFError, zlib.error) as error:
            note(f"headway: cannot read {name}: {getattr(error, 'strerror', None) or error}")
            unreadable = True
    if totals and not as_json:
        say()
        say_repeats({tool: Repeats(**counts) for tool, counts in sorted(totals.items(), key=lambda t: -t[1]["calls"])})
    if not as_json:
        say(f"\n{stopped} of {runs} runs would have been stopped.")
    if not runs and not unreadable:
        note("headway: found no run to scan")
    return Exit.USAGE if unreadable or not runs else Exit.COMPLETED


def _print(run_id: object, found: detector.Finding, as_json: bool) -> None:
    if as_json:
        say_json(
            {"id": run_id, **{name: getattr(found, name) for name in ("warn_after", "stop_after", "code", "reason")}}
        )
    elif found.stop_after is not None:
        say(f"{preview(str(run_id))}: stopped after {found.stop_after + 1} of {found.calls} calls: {found.reason}")


def _id_and_messages(run: Any, place: str) -> tuple[object, list[Any]]:
    if isinstance(run, ValueError):
        raise run
    if isinstance(run, list):
        return place, run
    fields = {key.lower(): value for key, value in run.items()} if isinstance(run, dict) else {}
    if not isinstance(fields.get("messages"), list):
        raise ValueError('a run is an object with a list of "messages"')
    return fields.get("id", place), fields["messages"]


def _runs(name: str) -> Iterator[tuple[str, Any]]:
    """Each run with its place in the file, or in its stead the error that reading it gave."""
    with ExitStack() as stack:
        binary: Any = sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb"))
        if binary.peek(2).startswith(b"\x1f\x8b"):
            binary = stack.enter_context(gzip.open(binary))
        lines = _lines(decoded(binary, errors="replace"))
        head = list(itertools.islice(lines, 2))
        if head and isinstance(_parsed(head[0][1]), ValueError) and not _is_run(_parsed(head[-1][1])):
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
    lines_after_all = isinstance(_parsed(whole), ValueError) and any(_is_run(_parsed(text)) for _, text in head)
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
    return isinstance(value, dict) and any(key.lower() == "messages" for key in value)
