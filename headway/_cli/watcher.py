"""Shows a turn's progress as it happens, and asks for approvals and answers on a terminal."""

import asyncio
import json
import re
import shlex
import sys
from contextlib import suppress

from headway._cli.output import (
    STYLES,
    answer_text,
    decision_text,
    note,
    note_diff,
    say,
    say_json,
    status_lines,
    still_waiting,
)
from headway._cli.prompt import ask, is_a_terminal
from headway._client.connection import Connection
from headway._client.full_values import diff_of
from headway._client.handle import TurnHandle
from headway._types.errors import HeadwayError, UsageError
from headway._types.text import preview
from headway._types.turn import Event, Pending, Status, Turn

TOO_LATE = "That changed nothing: no such call awaits approval."
ANSWERED = "That changed nothing: the turn does not await that answer."
_SOUNDS_LIKE_YES = re.compile(r"(?:y|yes|yeah|yep|ok|okay|sure)\b", re.IGNORECASE)
_NO = re.compile(r"no?(?:$|\s*[,.:;-]\s*)|n\s+", re.IGNORECASE)


class Watcher:
    """Follows one turn in the terminal."""

    def __init__(
        self, connection: Connection, handle: TurnHandle, yes: bool = False, after: int = 0, through_waits: bool = True
    ) -> None:
        """`yes` approves every call, and events up to `after` are skipped.

        With `through_waits` false, a turn that is WAITING counts as settled.
        """
        self._through_waits = through_waits
        self.has_waited = False
        self._connection = connection
        self.handle = handle
        self._yes = yes
        self.last_event = after  # The number of the last event that was shown.
        self._streamed_text = ""
        self._line_open = False

    async def skip_past_events(self) -> None:
        with suppress(HeadwayError):  # If the store cannot be read, there is no live output to skip.
            self.last_event = await (await self.handle._store()).last_record(self.handle.turn_id)

    async def until_settled(self, answers: bool = True) -> Turn:
        """Shows events until the turn ends or needs something that cannot be asked for here.

        `answers` says whether to prompt for the answer to a question.
        """
        try:
            while True:
                turn = await self._follow()
                goes_on = await (self._decide(turn) if turn.pending else self._answer(turn, answers))
                if not goes_on:
                    return turn
        except asyncio.CancelledError:  # Ctrl-C.
            await self._explain_interruption()
            raise

    async def _decide(self, turn: Turn) -> bool:
        """Gets a decision on the first pending call. Gives False if there is no one to ask."""
        call = turn.pending[0]
        if self._yes:
            await self.handle.approve(call.id)
            return True
        if not is_a_terminal():
            for each in turn.pending:
                await self._show_diff(turn, each)
            return False
        if not await self._show_diff(turn, call):
            note(f"{call.tool} {json.dumps(call.arguments, ensure_ascii=False)} {call.reason}".rstrip(), "cyan")
        if call.partial:
            note("That is only a preview, since neither the store nor a worker can be reached.", "yellow")
        note("To refuse with a reason, type the reason.", "dim")
        said = await ask("Run it? [y/N] ")
        if said is None:
            return False
        said = said.strip()
        if said.lower() in ("y", "yes"):
            took_effect = await self.handle.approve(call.id)
        elif _SOUNDS_LIKE_YES.match(said):
            note("Type y alone to run it.", "yellow")
            return True
        else:
            leading_no = _NO.match(said)
            reason = said[leading_no.end() :] if leading_no else said
            took_effect = await self.handle.deny(call.id, reason or None)
        if not took_effect:
            note(TOO_LATE, "yellow")
        return True

    async def _answer(self, turn: Turn, wanted: bool) -> bool:
        """Gets an answer to the turn's question. Gives False if there is no question, or no one to ask."""
        if not (wanted and turn.question and is_a_terminal()):
            return False
        note(turn.question, "cyan")
        if (said := await ask("Answer: ")) and said.strip() and not await self.handle.answer(said):
            note(ANSWERED, "yellow")
        return said is not None

    async def _show_diff(self, turn: Turn, call: Pending) -> bool:
        diff = await diff_of(self._connection, turn, call)
        note_diff(call, diff)
        return bool(diff)

    def conclude(self, turn: Turn, as_json: bool = False) -> None:
        """Prints the answer, unless it has just streamed, and the status of a turn that did not complete."""
        if as_json:
            say_json(turn.model_dump(mode="json"))
        elif turn.output is not None and not (self._streamed_text and self._streamed_text == turn.output):
            say(answer_text(turn))
        if turn.status is not Status.COMPLETED:
            note("\n".join(status_lines(turn)), STYLES.get(turn.status))

    async def say_what_is_outstanding(self, turn: Turn) -> None:
        if turn.status.ended and self._connection.has_store:
            with suppress(HeadwayError):  # The answer has been given, and this is only a reminder.
                outstanding = await self._connection.store.outstanding_in([turn.conversation_id])
                for line in still_waiting(outstanding[turn.conversation_id]):
                    note(line, STYLES[Status.WAITING])

    async def _explain_interruption(self) -> None:
        """After Ctrl-C, says what becomes of the turn and of any write that is still running."""
        turn_id = shlex.quote(self.handle.turn_id)
        runs_the_worker = self._connection.brings_worker
        fate = "is kept, and pauses unless a worker is up" if runs_the_worker else "goes on"
        note(f"\n{turn_id} {fate}. `headway wait {turn_id}` follows it, and `headway cancel {turn_id}` stops it.")
        if runs_the_worker:
            self._connection.workers.hurry()
        grace = self._connection.project.environment.grace_seconds
        then = (
            f"It gets up to {grace:g} s to finish. If that runs out, or you press Ctrl-C again, it is cut off"
            if runs_the_worker
            else "Its worker lets it finish. If you cancel the turn, it is cut off"
        )
        for write in await self._running_writes():
            note(f"{write} is still running, and is not undone. {then}, and may or may not have happened.", "yellow")

    async def _running_writes(self) -> list[str]:
        with suppress(HeadwayError, TimeoutError):  # The warning is not worth delaying Ctrl-C for.
            async with asyncio.timeout(2):
                if self._connection.has_store and (turn := await self._connection.store.turn(self.handle.turn_id)):
                    return [write.preview for write in (await self._connection.store.writes_of(turn))[1]]
        return []

    async def _follow(self) -> Turn:
        try:
            async for event in self.handle.events(self.last_event):
                self.last_event = event.number
                self._show(event)
                self.has_waited = self.has_waited or event.kind == "deferred" or _begins_a_wait(event)
                if _begins_a_wait(event) and not self._through_waits:
                    turn = await self.handle.status()
                    if turn.revision == event.data["revision"]:
                        return turn
        except UsageError as error:
            await self.handle.status()  # This raises NotFound if the real cause is that there is no such turn.
            note(f"No live output: {error}", "dim")
        finally:
            self._end_line()
        return await self.handle.wait()

    def _show(self, event: Event) -> None:
        if event.kind == "text" and _is_on_a_screen():  # Through a pipe, the answer comes once, at the end.
            self._streamed_text += event.data["text"]
            self._line_open = not event.data["text"].endswith("\n")
            note(event.data["text"], end="")
        elif line := _line(event, fragment=bool(self._streamed_text)):
            self._end_line()
            note(line, "dim")
        if event.kind == "request":
            self._streamed_text = ""

    def _end_line(self) -> None:
        if self._line_open:
            note()
        self._line_open = False


def _begins_a_wait(event: Event) -> bool:
    return event.kind == "status" and event.data["status"] == Status.WAITING


def _is_on_a_screen() -> bool:
    return sys.stdout.isatty() and sys.stderr.isatty()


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
            decision = decision_text(data["approved"], data["by"], data["reason"], data["arguments"])
            return f"  {data['tool']} was {decision}"
        case "guidance":
            return f"guidance: {preview(data['text'], 160)}"
        case "summary":
            return f"  the context was compacted ({data['how']})"
        case "status" if data["waiting"]:
            until = data["waiting"].get("until")
            return f"  waiting: {preview(data['waiting']['reason'], 160)}{f' (until {until})' if until else ''}"
    return None
