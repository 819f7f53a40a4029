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


def scan(project: Project, files: list[str], polls: list[str] | None, agent: str | None, as_json: bool) -> int:
    rules = Thresholds.model_validate(project.agent(agent).detector) if agent else Thresholds()
    tools: dict[str, Counter[str]] = defaultdict(Counter)
    totals: Counter[str] = Counter()
    read_already: set[Path] = set()
    for name in (file for given in files for file in run_files.files_in(given)):
        if name not in files and Path(name).resolve() in read_already:
            continue
        try:
            for run_id, found in _findings(name, name in files, read_already, rules, polls or ()):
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
    if not as_json:
        _sum_up(tools, totals)
    if not totals["runs"] and not totals["unreadable"]:
        note("headway: found no run to scan")
    return Exit.USAGE if totals["unreadable"] or not totals["runs"] else Exit.COMPLETED


def _findings(
    name: str, was_named: bool, read_already: set[Path], rules: Thresholds, polls: Collection[str]
) -> Iterator[tuple[object, Finding]]:
    """A folder holds other JSON too, so only the first trouble in each of its files is named."""
    skipped = 0
    for place, run in run_files.runs_in(name, read_already):
        try:
            if isinstance(run, ValueError):
                raise run
            found = detector.scan(run.messages, rules, polls)
        except (ValueError, RecursionError) as error:
            if was_named or not skipped:
                note(f"{place}: skipped: {error}")
            skipped += 1
        else:
            yield run.id, found


def _print(run_id: object, found: Finding, as_json: bool) -> None:
    if as_json:
        names = [
            "warn_after",
            "stop_after",
            "code",
            "reason",
            *(() if found.estimated else ("tokens", "repeat_tokens")),
        ]
        say_json({"id": run_id, **{name: getattr(found, name) for name in names}})
    elif found.stop_after is not None:
        say(f"{preview(str(run_id))}: stopped after {found.stop_after + 1} of {found.calls} calls: {found.reason}")


def _sum_up(tools: dict[str, Counter[str]], totals: Counter[str]) -> None:
    if tools:
        say()
        say_repeats({tool: Repeats(**counts) for tool, counts in sorted(tools.items(), key=lambda t: -t[1]["calls"])})
    say(f"\n{totals['stopped']} of {totals['runs']} runs would have been stopped. That counts a run's first denial.")
    if tokens := totals["tokens"]:
        spent, guessed = totals["repeat_tokens"], totals["estimated"]
        caveat = f" They are estimated for the {guessed} of {totals['runs']} runs that record none." if guessed else ""
        say(f"Repeats cost {spent:,} of {tokens:,} tokens ({spent / tokens:.1%}).{caveat}")
