"""The commands that start, signal and wait for a turn."""

import json
import shlex
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headway._cli.output import Exit, exit_status, note, say, say_json
from headway._cli.watcher import ANSWERED, TOO_LATE, Watcher
from headway._client import completing
from headway._client.client import Client
from headway._client.connect import open_connection
from headway._client.handle import TurnHandle
from headway._setup.encoding import decoded
from headway._setup.file import File
from headway._setup.project import Project
from headway._types.errors import InvalidInput
from headway._types.requests import MAX_MESSAGE_BYTES
from headway._types.settings import IfBusy
from headway._types.turn import STOPPED, Status
from headway.policies.context.large_results import MAX_STORED_CHARS

Signal = Callable[[TurnHandle], Awaitable[object]]


@dataclass(frozen=True)
class GivenMessage:
    """A message as the command line gives it."""

    text: str
    agent: str
    models: Sequence[str]
    conversation: str | None
    message_id: str | None
    context: str | None
    files: Sequence[Path]
    labels: list[str] | None
    budget: str | None
    limits: list[str] | None
    if_busy: IfBusy
    owner: str | None

    def read(self, project: Project) -> Callable[[Client], Awaitable[TurnHandle]]:
        """Reads and checks the message before any server is started. Gives a function that sends it."""
        text = (
            decoded(sys.stdin.buffer, errors="replace").read(MAX_MESSAGE_BYTES + 1) if self.text == "-" else self.text
        )
        context = _json("--context", self.context)
        files = [File.from_path(path) for path in self.files]
        labels = labels_of(self.labels)
        limits = self._limits(project)
        return lambda client: client.start(
            self.agent,
            text,
            conversation=self.conversation,
            message_id=self.message_id,
            owner=self.owner,
            context=context,
            models=self.models,
            files=files,
            labels=labels,
            budget=self.budget,
            limits=limits,
            if_busy=self.if_busy,
        )

    def _limits(self, project: Project) -> dict[str, float]:
        advice = f"a turn can only tighten its agent's limits, which are under [agents.{self.agent}.limits]"
        own = dict(project.agents[self.agent].limits) if self.agent in project.agents else {}
        limits = {}
        for name, limit in limits_of(self.limits).items():
            if limit is None:
                raise InvalidInput(f"--limit {name} needs a number here: {advice}")
            if (now := own.get(name)) is not None and limit > now:
                note(f"{name} stays at {now}: {advice}", "yellow")
            limits[name] = limit
        return limits


async def run(project: Project, message: GivenMessage, yes: bool, as_json: bool) -> int:
    send = message.read(project)
    async with open_connection(project, "cli", None) as connection:
        handle = await send(Client(connection))
        note(handle.turn_id, "dim")
        return await _follow_and_report(Watcher(connection, handle, yes), as_json)


async def start(project: Project, message: GivenMessage, as_json: bool) -> int:
    send = message.read(project)
    async with open_connection(project, "cli", False) as connection:
        handle = await send(Client(connection))
        if as_json:
            say_json((await handle.status()).model_dump(mode="json"))
        else:
            say(handle.turn_id)
        if connection.server:
            note(f"The turn is recorded. It runs under `headway wait {shlex.quote(handle.turn_id)}` or `headway dev`.")
        return Exit.COMPLETED


async def follow(
    project: Project, turn_id: str, signal: Signal | None, as_json: bool, yes: bool = False, too_late: str = TOO_LATE
) -> int:
    """Sends the signal, if there is one, and follows the turn. `too_late` is printed if the signal changed nothing."""
    async with open_connection(project, "cli", None) as connection:
        handle = Client(connection).turn(turn_id)
        watcher = Watcher(connection, handle, yes)
        if signal:
            await watcher.skip_past_events()
            if isinstance(outcome := await signal(handle), TurnHandle):
                watcher.handle = outcome
            elif outcome is False:
                note(too_late, "yellow")
        return await _follow_and_report(watcher, as_json)


async def answer(project: Project, turn_id: str, text: str, as_json: bool, yes: bool) -> int:
    return await follow(project, turn_id, lambda turn: turn.answer(text), as_json, yes, ANSWERED)


async def complete(project: Project, token: str, result: str, failed: bool, as_json: bool) -> int:
    if result == "-":
        result = decoded(sys.stdin.buffer, errors="replace").read(MAX_STORED_CHARS + 1)
    async with open_connection(project, "cli", False) as connection:
        took_effect = await Client(connection).complete(token, result, failed=failed)
        if as_json:
            say_json({"took_effect": took_effect})
        if not took_effect:
            note("That changed nothing: the call has its result already, has timed out, or is withdrawn.", "yellow")
            return Exit.FAILED
        note("The result is stored.")
        if connection.server and (turn_id := await completing.turn_that_takes(connection, token)):
            note(f"The agent takes it under `headway wait {shlex.quote(turn_id)}` or `headway dev`.")
        return Exit.COMPLETED


def resuming(
    guidance: str | None, model: str | None, limits: list[str] | None, refresh: bool, as_listed: bool
) -> Signal:
    """Gives the `resume` signal. With `as_listed`, it applies only to the stop that the handle has already shown."""
    granted = limits_of(limits) or None

    async def resume(handle: TurnHandle) -> None:
        turn = None if as_listed else await handle.status()
        if turn and turn.status in (Status.RUNNING, Status.WAITING) and turn.waiting and turn.waiting.until:
            note(f"That changes nothing while it waits. Stop it first: headway escalate {turn.turn_id}")
        elif turn and turn.status not in STOPPED and not turn.status.ended:
            note(f"That changes nothing: the turn is {turn.status}, and only a stopped turn can be resumed.", "yellow")
        await handle.resume(guidance, model=model, limits=granted, refresh=refresh)

    return resume


def cancelling(reason: str | None, as_listed: bool) -> Signal:
    return lambda turn: turn._cancel_as_shown(reason) if as_listed else turn.cancel(reason)


def approving(call_id: str | None, arguments: str | None, by: str | None, reason: str | None) -> Signal:
    edited = _json("--arguments", arguments)
    if arguments is not None and not isinstance(edited, dict):
        raise InvalidInput("--arguments must be a JSON object")
    return lambda turn: turn.approve(call_id, arguments=edited, by=by, reason=reason)


def _json(option: str, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise InvalidInput(f"{option} is not JSON: {error}") from None


async def compact(
    project: Project, conversation: str, clear: bool, agent: str, models: list[str] | None, as_json: bool
) -> int:
    async with open_connection(project, "cli", None) as connection:
        client = Client(connection)
        turn = await (client.clear if clear else client.compact)(agent, conversation, models=models or ())
        Watcher(connection, client.turn(turn.turn_id)).conclude(turn, as_json)
        if turn.status is Status.COMPLETED:
            compacted = "compacted" if turn.usage.compactions else "small already"
            note(f"The context was {'cleared' if clear else compacted}.")
        return exit_status(turn)


async def _follow_and_report(watcher: Watcher, as_json: bool) -> int:
    turn = await watcher.until_settled()
    watcher.conclude(turn, as_json)
    await watcher.say_what_is_outstanding(turn)
    return exit_status(turn)


def labels_of(options: list[str] | None) -> dict[str, str]:
    if wrong := next((option for option in options or () if "=" not in option), None):
        raise InvalidInput(f"--label takes K=V, such as tenant=acme, and not {wrong!r}")
    return dict(option.partition("=")[::2] for option in options or ())


def limits_of(options: list[str] | None) -> dict[str, float | None]:
    return dict(map(_limit, options or ()))


def _limit(setting: str) -> tuple[str, float | None]:
    name, _, value = (part.strip() for part in setting.partition("="))
    try:
        return name, None if value.lower() == "none" else float(value)
    except ValueError:
        raise InvalidInput(f"--limit takes NAME=N, such as max_steps=100, and not {setting!r}") from None
