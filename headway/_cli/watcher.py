"""Shows a turn's progress as it happens, and asks for approvals on a terminal."""

import json
import shlex
import sys
from contextlib import suppress

from headway._cli.output import STYLES, answer_text, decided, note, note_diff, say, say_json, standing
from headway._cli.prompt import confirm
from headway._client.connection import Connection
from headway._client.handle import TurnHandle
from headway._client.whole import diff_of
from headway._types.errors import HeadwayError, UsageError
from headway._types.text import preview
from headway._types.turn import Event, Pending, Status, Turn

TOO_LATE = "That changed nothing: the call no longer awaits approval."


class Watcher:
    def __init__(self, connection: Connection, handle: TurnHandle, yes: bool = False) -> None:
        self._connection = connection
        self._handle = handle
        self._yes = yes
        self._seen = 0
        self._streamed = ""
        self._line_open = False

    async def skip_the_past(self) -> None:
        with suppress(HeadwayError):
            self._seen = await (await self._handle._store()).last_record(self._handle.turn_id)

    async def until_settled(self) -> Turn:
        while (turn := await self._follow()).pending:
            call = turn.pending[0]
            if self._yes:
                await self._handle.approve(call.id)
                continue
            if not (sys.stdin.isatty() and sys.stderr.isatty()):
                for each in turn.pending:
                    await self._show_diff(turn, each)
                break
            if not await self._show_diff(turn, call):
                note(f"{call.tool} {json.dumps(call.arguments, ensure_ascii=False)}", "cyan")
            if call.partial:
                note("That is only a preview, since neither the store nor a worker can be reached.", "yellow")
            if (answer := await confirm("Run it? [y/N] ")) is None:
                break
            decide = self._handle.approve if answer else self._handle.deny
            if not await decide(call.id):
                note(TOO_LATE, "yellow")
        return turn

    async def _show_diff(self, turn: Turn, call: Pending) -> bool:
        diff = await diff_of(self._connection, turn, call)
        note_diff(call, diff)
        return bool(diff)

    def conclude(self, turn: Turn, as_json: bool = False) -> None:
        if as_json:
            say_json(turn.model_dump(mode="json"))
        elif turn.output is not None:
            on_screen = sys.stdout.isatty() and sys.stderr.isatty() and self._streamed == turn.output
            if not on_screen:
                say(answer_text(turn))
        if turn.status is not Status.COMPLETED:
            note("\n".join(standing(turn)), STYLES.get(turn.status))

    def say_what_becomes_of_it(self) -> None:
        turn_id = shlex.quote(self._handle.turn_id)
        fate = "is kept, and pauses unless a worker is up" if self._connection.brings_worker else "goes on"
        note(f"\n{turn_id} {fate}. `headway wait {turn_id}` follows it, and `headway cancel {turn_id}` stops it.")
        if self._connection.brings_worker:
            self._connection.workers.hurry()

    async def _follow(self) -> Turn:
        try:
            async for event in self._handle.events(self._seen):
                self._seen = event.number
                self._show(event)
        except UsageError as error:
            await self._handle.status()  # Raises in turn, if the trouble is that there is no such turn.
            note(f"No live output: {error}", "dim")
        finally:
            self._end_line()
        return await self._handle.wait()

    def _show(self, event: Event) -> None:
        if event.kind == "text":
            self._streamed += event.data["text"]
            self._line_open = not event.data["text"].endswith("\n")
            note(event.data["text"], end="")
        elif line := _line(event, fragment=bool(self._streamed)):
            self._end_line()
            note(line, "dim")
        if event.kind == "request":
            self._streamed = ""

    def _end_line(self) -> None:
        if self._line_open:
            note()
        self._line_open = False


def _line(event: Event, fragment: bool) -> str | None:
    data = event.data
    match event.kind:
        case "request":
            return f"step {data['step']}: {data['model']}"
        case "response" if data["outcome"] != "replied":
            discarded = "; the text above is discarded" if fragment else ""
            return f"  {data['error_class'] or data['outcome']}: {data['error'] or data['finish_reason']}{discarded}"
        case "call":
            return f"  → {data['preview']}"
        case "progress":
            last_line = data["text"].rstrip().rpartition("\n")[2]
            return f"  … {preview(last_line, 100)}"
        case "result":
            mark = "✗" if data["failed"] else "↺" if data["same_as"] else "←"
            return f"  {mark} {data['tool']}: {preview(data['text'], 100)}"
        case "late_result":
            return f"  {'✗' if data['failed'] else '←'} {data['tool']}, late: {preview(data['text'], 100)}"
        case "decision":
            return f"  {data['tool']} was {decided(data['approved'], data['by'], data['reason'], data['arguments'])}"
        case "guidance":
            return f"guidance: {preview(data['text'], 160)}"
        case "summary":
            return f"  the context was compacted ({data['how']})"
        case "status" if data["waiting"]:
            until = data["waiting"].get("until")
            return f"  waiting: {preview(data['waiting']['reason'], 160)}{f' (until {until})' if until else ''}"
    return None
