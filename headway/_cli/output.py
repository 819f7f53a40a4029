"""Printing. Results go to standard output, and all else to standard error. No text is ever markup."""

import json
import shlex
import sys
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import IO

from headway._types.text import preview, printable
from headway._types.turn import OutstandingCall, Pending, Status, Turn, Waiting
from headway.policies.turn.escalation import next_signal


class Exit(IntEnum):
    COMPLETED = 0
    FAILED = 1
    USAGE = 2
    NEEDS_PERSON = 3
    CANCELLED = 4
    INTERRUPTED = 130


_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
_NEVER_WRAPS = 10_000
STYLES = {
    Status.COMPLETED: "green",
    Status.FAILED: "red",
    Status.BLOCKED: "yellow",
    Status.ESCALATED: "magenta",
    Status.WAITING: "blue",
    Status.AWAITING_APPROVAL: "cyan",
    Status.AWAITING_INPUT: "cyan",
}


def say(text: str = "", style: str | None = None) -> None:
    """Prints a line of the result, on standard output."""
    _write(sys.stdout, f"{text}\n", style)


def note(text: str = "", style: str | None = None, end: str = "\n") -> None:
    """Prints a remark for a person, on standard error."""
    _write(sys.stderr, text + end, style)


def say_json(value: object) -> None:
    print(json.dumps(value), flush=True)


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(Text(printable(name))) for name in header), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable("-" if cell is None else str(cell))) for cell in row))
    for line in Console(width=_NEVER_WRAPS).render_lines(table, pad=False):  # An id must stay whole, to be copied.
        say("".join(segment.text for segment in line).rstrip())


def note_diff(call: Pending, diff: str) -> None:
    if diff:
        note(f"{call.id}: {call.tool}", "cyan")
        for line in diff.split("\n"):
            note(line, _DIFF_STYLES.get(line[:1]))


def decision_text(approved: bool, by: str | None, reason: str | None, arguments: object) -> str:
    who = f" by {by}" if by else ""
    edited = f", as {preview(json.dumps(arguments, ensure_ascii=False), 200)}" if arguments is not None else ""
    why = f": {reason}" if reason else ""
    return f"{'approved' if approved else 'denied'}{who}{edited}{why}"


def waiting_text(waiting: Waiting, length: int | None = None) -> str:
    """Says what a turn waits for, and until when. With `length`, the reason is shortened to one line."""
    until = f" until {waiting.until}" if waiting.until else ""
    return f"waiting{until}: {waiting.reason if length is None else preview(waiting.reason, length)}"


def note_next_page(found: int, limit: int, page: int) -> None:
    """A listing asks for one row more than its limit, to learn whether another page follows."""
    if found > limit:
        note(f"There are more: pass --page {page + 1}.")


def answer_text(turn: Turn) -> str:
    output = turn.model_dump(mode="json")["output"]
    return output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)


def status_lines(turn: Turn) -> list[str]:
    """Gives the lines that say where a turn stands, and what to do next."""
    lines = [f"{turn.turn_id} is {turn.status}" + (f" with {turn.stop.code}: {turn.stop.reason}" if turn.stop else "")]
    lines += [f"  {line}" for line in (turn.stop.evidence if turn.stop else ()) if line not in lines[0]]
    if turn.waiting:
        lines.append(f"  {waiting_text(turn.waiting)}")
    for call in turn.pending:
        reason = f" ({call.reason})" if call.reason else ""
        lines.append(f"  {call.id}: {call.tool} {json.dumps(call.arguments, ensure_ascii=False)}{reason}")
    lines += [f"  {call.id} is not approved: {call.problem}" for call in turn.pending if call.problem]
    lines += [f"  {turn.question}"] if turn.question else []
    if signal := next_signal(turn):
        lines.append(f"Next: {_command(turn.turn_id, *signal)}")
    return lines


def still_waiting(calls: Iterable[OutstandingCall]) -> list[str]:
    return [f"The conversation still waits, until {call.until}: {call.reason}" for call in calls]


def exit_status(turn: Turn) -> Exit:
    return Exit.NEEDS_PERSON if turn.status.needs_person else Exit[turn.status.name]


def _command(turn_id: str, signal: str, payload: dict[str, object]) -> str:
    """Writes a signal and its example payload as a command line."""
    words = ["headway", signal, turn_id]
    for name, value in payload.items():
        if isinstance(value, dict):
            words += [word for limit, n in value.items() for word in ("--limit", f"{limit}={str(n).lower()}")]
        else:
            words += ["--model", str(value)] if name == "model" else [str(value)]
    return shlex.join(words)


def _write(stream: IO[str], text: str, style: str | None) -> None:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    text = printable(text).encode(encoding, "backslashreplace").decode(encoding)
    if style and stream.isatty():
        from rich.console import Console
        from rich.text import Text

        Console(file=stream, soft_wrap=True).print(Text(text, style=style), end="")
    else:
        stream.write(text)
    stream.flush()
