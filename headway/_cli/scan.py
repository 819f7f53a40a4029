"""`scan`: prints what the detector makes of each recorded run."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from headway._cli import run_files
from headway._cli.output import Exit, note, say, say_json
from headway._cli.timeline import say_repeats
from headway._inspect import scan as detector
from headway._inspect.scan import Finding
from headway._setup.project import Project
from headway._types.account import Repeats
from headway._types.settings import Thresholds
from headway._types.text import preview

_FORMATS = (
    "OpenAI's and Anthropic's messages, Claude Code, Codex, Gemini CLI, ATIF, OpenTelemetry's GenAI spans, pydantic-ai "
    "and LangChain"
)
_MOST_NAMED = 20


class _Skipped:
    """What could not be read in one file."""

    def __init__(self) -> None:
        self.count = 0
        self.found_a_run = False
        self._first: list[str] = []

    def add(self, place: str, error: Exception) -> None:
        self.count += 1
        if len(self._first) < _MOST_NAMED:
            self._first.append(f"{place}: skipped: {preview(str(error), 300)}")

    def report(self, name: str, was_named: bool) -> None:
        """A file in an unknown format gets one line. So does any file in a folder, which holds other JSON too."""
        if self.count and not self.found_a_run:
            note(f"{self._first[0]}. No run was read from this file. scan reads {_FORMATS}.")
            return
        named = self._first if was_named else self._first[:1]
        for line in named:
            note(line)
        if was_named and self.count > len(named):
            note(f"{name}: skipped {self.count - len(named)} more")


def scan(project: Project, files: list[str], polls: list[str] | None, agent: str | None, as_json: bool) -> int:
    rules = Thresholds.model_validate(project.agent(agent).detector) if agent else Thresholds()
    tools: dict[str, Counter[str]] = defaultdict(Counter)
    totals: Counter[str] = Counter()
    read_already: set[Path] = set()
    for name in (file for given in files for file in run_files.files_in(given)):
        if name not in files and Path(name).resolve() in read_already:
            continue
        skipped = _Skipped()
        try:
            for run_id, found in _findings(name, read_already, rules, polls or (), skipped):
                totals.update(unjudged=int(bool(found.unseen and not found.code)))
                totals.update(runs=1, stopped=int(found.code is not None), estimated=int(found.estimated))
                totals.update(tokens=found.tokens, repeat_tokens=found.repeat_tokens)
                for tool, counts in found.tools.items():
                    tools[tool].update(dict(counts))
                _print(run_id, found, as_json)
        except BrokenPipeError:
            raise
        except (OSError, EOFError, zlib.error) as error:
            note(f"headway: cannot read {name}: {getattr(error, 'strerror', None) or error}")
            totals.update(unreadable=1)
        skipped.report(name, name in files)
        totals.update(skipped=skipped.count)
    if not as_json and totals["runs"]:
        _sum_up(tools, totals)
    if not (totals["runs"] or totals["unreadable"] or totals["skipped"]):
        note("headway: found no run to scan")
    return Exit.USAGE if totals["unreadable"] or not totals["runs"] else Exit.COMPLETED


def _findings(
    name: str, read_already: set[Path], rules: Thresholds, polls: Collection[str], skipped: _Skipped
) -> Iterator[tuple[object, Finding]]:
    for place, run in run_files.runs_in(name, read_already):
        try:
            if isinstance(run, ValueError):
                raise run
            found = detector.scan(run.messages, rules, polls)
        except (ValueError, RecursionError) as error:
            skipped.add(place, error)
            continue
        if run.bad_lines and not found.unseen:
            found.unseen = f"could not read {run.bad_lines} of its lines"
        skipped.found_a_run = True
        yield run.id, found


def _print(run_id: object, found: Finding, as_json: bool) -> None:
    caveat = {"note": found.unseen} if found.unseen and not found.code else {}
    if caveat:
        note(f"{preview(str(run_id))}: not judged: {found.unseen}")
    if as_json:
        names = [
            "warn_after",
            "stop_after",
            "code",
            "reason",
            *(() if found.estimated else ("tokens", "repeat_tokens")),
        ]
        say_json({"id": run_id, **{name: getattr(found, name) for name in names}, **caveat})
    elif found.stop_after is not None:
        say(f"{preview(str(run_id))}: stopped after {found.stop_after + 1} of {found.calls} calls: {found.reason}")


def _sum_up(tools: dict[str, Counter[str]], totals: Counter[str]) -> None:
    if tools:
        say()
        say_repeats({tool: Repeats(**counts) for tool, counts in sorted(tools.items(), key=lambda t: -t[1]["calls"])})
    say(f"\n{totals['stopped']} of {totals['runs']} runs would have been stopped. That counts a run's first denial.")
    if totals["unjudged"]:
        say(f"{totals['unjudged']} of the others could not be judged, for lack of tool calls, results or lines.")
    if unread := totals["skipped"] + totals["unreadable"]:
        say(f"{unread} lines or files could not be read, and are not counted.")
    if tokens := totals["tokens"]:
        spent = totals["repeat_tokens"]
        guessed = totals["estimated"]
        caveat = f" They are estimated for the {guessed} of {totals['runs']} runs that record none." if guessed else ""
        say(f"Repeats cost {spent:,} of {tokens:,} tokens ({spent / tokens:.1%}).{caveat}")
