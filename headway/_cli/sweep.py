"""`resume --all` and `cancel --all`: one signal for every stopped turn that matches."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from headway._cli.output import Exit, note, say, say_json, say_table
from headway._cli.turns import Signal, labels_of
from headway._client.client import Client
from headway._client.connect import open_connection
from headway._setup.project import Project
from headway._types.errors import Conflict, InvalidInput, unknown
from headway._types.turn import STOPPED, StopCode, Turn

_MAX_TURNS = 100_000
_LARGEST_WAVE = 16
_WAVE_SECONDS = 5


@dataclass(frozen=True)
class Filter:
    code: str | None
    agent: str | None
    labels: list[str] | None
    skips_unknown_outcomes: bool = False

    async def stopped_turns(self, client: Client) -> list[Turn]:
        """Gives the stopped turns that match, oldest first."""
        code = self.code and self.code.upper()
        labels = labels_of(self.labels)
        if code and code not in StopCode.__members__:
            raise InvalidInput(unknown("stop code", code, StopCode.__members__))
        found = [
            turn for status in STOPPED for turn in await client.turns(status=status, agent=self.agent, limit=_MAX_TURNS)
        ]
        return [
            turn
            for turn in reversed(found)
            if turn.stop and code in (None, turn.stop.code) and labels.items() <= turn.labels.items()
        ]


async def sweep(project: Project, verb: str, signal: Signal, wanted: Filter, dry_run: bool, as_json: bool) -> int:
    """Sends the signal to every stopped turn that matches. `verb` names it in the summary, as "resumed" does."""
    async with open_connection(project, "cli", False if dry_run else None) as connection:
        client = Client(connection)
        turns = await wanted.stopped_turns(client)
        if wanted.skips_unknown_outcomes:
            turns = _without_unknown_outcomes(turns)
        after = turns if dry_run else await _in_waves(client, turns, signal)
    if as_json:
        say_json([turn.model_dump(mode="json") for turn in after])
    elif dry_run and turns:
        say_table(
            ("turn", "agent", "stop"), ((turn.turn_id, turn.agent, turn.stop and turn.stop.code) for turn in turns)
        )
    else:
        outcomes = "".join(
            f", {count:,} now {status}" for status, count in Counter(turn.status for turn in after).items()
        )
        say(f"{len(after):,} turn(s) {'match' if dry_run else verb}{outcomes}.")
    return Exit.COMPLETED


def _without_unknown_outcomes(turns: Sequence[Turn]) -> list[Turn]:
    """Leaves out the turns with OUTCOME_UNKNOWN, since resuming one says that a person has checked its write."""
    rest = [turn for turn in turns if turn.stop and turn.stop.code is not StopCode.OUTCOME_UNKNOWN]
    if left := len(turns) - len(rest):
        note(f"{left:,} turn(s) with OUTCOME_UNKNOWN are left alone. Check their writes, and then name that --code.")
    return rest


async def _in_waves(client: Client, turns: Sequence[Turn], signal: Signal) -> list[Turn]:
    """Signals the turns a few at a time, so as not to flood a provider that has only just recovered.

    Each wave is twice as large as the last. If a turn finds every provider down again, the next wave is one turn.
    """

    async def signal_and_wait(turn: Turn) -> Turn | None:
        handle = client.turn(turn.turn_id)
        handle._showing(turn)  # The signal is for the stop that was listed, and for no later one.
        if (await client.turn(turn.turn_id).status()).revision == turn.revision:
            with suppress(Conflict):  # The turn has changed just now, which is reported below.
                await signal(handle)
                return await handle.wait()
        note(f"{turn.turn_id} has changed since it was listed, and is left alone.")
        return None

    begun: list[asyncio.Task[Turn | None]] = []
    width = 1
    try:
        while wave := [asyncio.create_task(signal_and_wait(turn)) for turn in turns[len(begun) : len(begun) + width]]:
            begun += wave
            settled, _ = await asyncio.wait(wave, timeout=_WAVE_SECONDS)
            width = 1 if any(_found_no_provider(task.result()) for task in settled) else min(2 * width, _LARGEST_WAVE)
        return [turn for turn in await asyncio.gather(*begun) if turn]
    finally:
        for task in begun:
            task.cancel()


def _found_no_provider(turn: Turn | None) -> bool:
    stop = turn.stop if turn and turn.status in STOPPED else None
    return stop is not None and stop.code is StopCode.PROVIDERS_EXHAUSTED
