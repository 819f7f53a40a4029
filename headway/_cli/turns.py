"""The commands that start, signal and wait for a turn."""

import asyncio
import json
import shlex
import sys
from typing import Any

from headway._cli.output import Exit, exit_status, note, say, say_json
from headway._cli.watcher import Watcher
from headway._client.client import Client
from headway._client.connect import open_connection
from headway._setup.encoding import decoded
from headway._setup.project import Project
from headway._types.errors import UsageError
from headway._types.requests import MAX_MESSAGE_BYTES
from headway._types.turn import Status


async def start(
    project: Project,
    message: str,
    agent: str,
    models: list[str] | None,
    conversation: str | None,
    message_id: str | None,
    context: str | None,
    yes: bool,
    as_json: bool,
    wait: bool,
) -> int:
    if message == "-":
        message = decoded(sys.stdin.buffer, errors="replace").read(MAX_MESSAGE_BYTES + 1)
    try:
        parsed = None if context is None else json.loads(context)
    except ValueError as error:
        raise UsageError(f"--context is not JSON: {error}") from None
    async with open_connection(project, "cli", None if wait else False) as connection:
        handle = await Client(connection).start(
            agent, message, conversation=conversation, message_id=message_id, context=parsed, models=models or ()
        )
        if wait:
            note(handle.turn_id, "dim")
            return await _see_through(Watcher(connection, handle, yes), as_json)
        say_json((await handle.status()).model_dump(mode="json")) if as_json else say(handle.turn_id)
        if connection.server:
            note(f"The turn is recorded. It runs under `headway wait {shlex.quote(handle.turn_id)}` or `headway dev`.")
        return Exit.COMPLETED


async def signal(
    project: Project, turn_id: str, name: str | None, as_json: bool, yes: bool = False, **payload: Any
) -> int:
    async with open_connection(project, "cli", None) as connection:
        handle = Client(connection).turn(turn_id)
        watcher = Watcher(connection, handle, yes)
        if name:
            await watcher.skip_the_past()
            await getattr(handle, name)(**payload)
        return await _see_through(watcher, as_json)


async def resume(project: Project, limits: list[str] | None, **options: Any) -> int:
    return await signal(project, name="resume", limits=dict(map(_limit, limits)) if limits else None, **options)


async def compact(
    project: Project, conversation: str, clear: bool, agent: str, models: list[str] | None, as_json: bool
) -> int:
    async with open_connection(project, "cli", None) as connection:
        client = Client(connection)
        turn = await (client.clear if clear else client.compact)(agent, conversation, models=models or ())
        Watcher(connection, client.turn(turn.turn_id)).conclude(turn, as_json)
        if turn.status is Status.COMPLETED:
            note(
                f"The context was {'cleared' if clear else 'compacted' if turn.usage.compactions else 'small already'}."
            )
        return exit_status(turn)


async def _see_through(watcher: Watcher, as_json: bool) -> int:
    try:
        turn = await watcher.until_settled()
    except asyncio.CancelledError:  # Ctrl-C.
        watcher.say_what_becomes_of_it()
        raise
    watcher.conclude(turn, as_json)
    return exit_status(turn)


def _limit(setting: str) -> tuple[str, float | None]:
    name, _, value = (part.strip() for part in setting.partition("="))
    try:
        return name, None if value.lower() == "none" else float(value)
    except ValueError:
        raise UsageError(f"--limit takes NAME=N, such as max_steps=100, and not {setting!r}") from None
