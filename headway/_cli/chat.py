"""A conversation in the terminal."""

import asyncio
import shlex
import uuid
from contextlib import aclosing
from dataclasses import dataclass

from headway._cli.output import Exit, note, say, status_lines
from headway._cli.prompt import is_a_terminal, read_line
from headway._cli.watcher import Watcher
from headway._client.client import Client
from headway._client.connect import open_connection
from headway._client.connection import Connection
from headway._client.handle import TurnHandle
from headway._client.inspection import measure_context
from headway._setup.project import Project
from headway._types.errors import Conflict, InvalidInput, UsageError, unknown
from headway._types.turn import STOPPED, Status
from headway.policies.turn.escalation import next_signal

COMMANDS = {
    "/model": "show the chain, or set it: /model PROVIDER/MODEL…",
    "/resume": "let a stopped turn go on: /resume [GUIDANCE]",
    "/context": "show what the next request holds",
    "/compact": "summarise all but the latest messages",
    "/clear": "empty the context, and stay in this conversation",
    "/new": "begin another conversation",
    "/help": "show this",
    "/quit": "leave, as Ctrl-D does",
}


async def chat(project: Project, agent: str, models: list[str] | None, conversation: str | None, yes: bool) -> int:
    async with open_connection(project, "chat", None) as connection:
        connection.check(agent, models or ())
        session = _Chat(connection, agent, models or [], conversation or _new_id(), yes)
        note(f"Conversation {session.conversation}. /help lists the commands.", "dim")
        try:
            await session.listen()
        finally:
            if session.question_watcher:
                note(f"The question stays open, for headway chat --conversation {shlex.quote(session.conversation)}")
    return Exit.COMPLETED


@dataclass
class _Chat:
    connection: Connection
    agent: str
    models: list[str]
    conversation: str
    yes: bool
    question_watcher: Watcher | None = None  # Watches the turn whose question is open.
    last_event: int = 0  # The number of the last event that was shown.
    may_wake: bool = False  # A turn has waited, so a wake-up or a result may make the agent speak by itself.

    async def listen(self) -> None:
        while (line := await self._next_line()) is not None and line.strip() not in ("/quit", "/exit"):
            try:
                if line.startswith("/") and "/" not in line.split()[0][1:]:  # A path is a message.
                    await self.run_command(*line.split())
                elif line.strip():
                    await self.send(line)
            except UsageError as error:
                note(str(error), "red")

    async def _next_line(self) -> str | None:
        """Reads a line. If the agent goes on by itself meanwhile, that is shown first, and nothing typed is lost."""
        while self.may_wake:
            typing = asyncio.create_task(read_line("> "))
            waking = asyncio.create_task(self._until_a_turn_goes_on())
            try:
                await asyncio.wait([typing, waking], return_when=asyncio.FIRST_COMPLETED)
                if typing.done():
                    return typing.result()
            finally:
                typing.cancel()
                waking.cancel()
                await asyncio.wait([typing, waking])
            await self._follow(self._watcher(Client(self.connection).turn(waking.result())))
        return await read_line("> ")

    async def _until_a_turn_goes_on(self) -> str:
        """Waits until a turn of the conversation starts running by itself, and gives that turn's id."""
        async with aclosing(Client(self.connection).events(self.conversation, self.last_event)) as events:
            going_on = (
                each async for each in events if each.kind == "status" and each.data["status"] == Status.RUNNING
            )
            return (await anext(going_on)).turn_id

    def _watcher(self, handle: TurnHandle) -> Watcher:
        """With no terminal, no one can type during a wait, so the turn is followed through it."""
        return Watcher(self.connection, handle, self.yes, self.last_event, through_waits=not is_a_terminal())

    async def send(self, message: str) -> None:
        if self.question_watcher and await self.question_watcher.handle.answer(message):
            return await self._follow(self.question_watcher)
        handle = await Client(self.connection).start(
            self.agent, message, conversation=self.conversation, models=self.models
        )
        return await self._follow(self._watcher(handle))

    async def _resume(self, guidance: str) -> None:
        """Resumes the conversation's stopped turn, with the first model that /model has set, if any."""
        client = Client(self.connection)
        stopped = [turn for turn in await client.turns(conversation=self.conversation) if turn.status in STOPPED]
        if not stopped:
            raise Conflict("no turn of this conversation has stopped, so there is nothing to resume")
        watcher = self._watcher(client.turn(stopped[0].turn_id))
        await watcher.skip_past_events()
        _, example = next_signal(stopped[0]) or ("", {})
        limits = example.get("limits")
        if isinstance(limits, dict):
            note(f"It goes on with {', '.join(f'{name}={limit}' for name, limit in limits.items())}.")
        model = next(iter(self.models), None)
        await watcher.handle.resume(guidance or None, model=model, limits=limits if isinstance(limits, dict) else None)
        await self._follow(watcher)

    async def _follow(self, watcher: Watcher) -> None:
        """Shows a turn until it settles, and then says what the user can do next."""
        self.question_watcher = None
        turn = await watcher.until_settled(answers=False)
        handle = watcher.handle
        self.question_watcher = watcher if turn.status is Status.AWAITING_INPUT else None
        self.last_event = watcher.last_event
        self.may_wake = self.may_wake or (watcher.has_waited and is_a_terminal())
        if turn.status is Status.WAITING:
            note("You can write meanwhile.", "dim")
        elif turn.pending:  # Later messages would queue behind it for ever.
            await handle.cancel()
            await handle.wait()
            note(f"The turn was cancelled, since no one approved {turn.pending[0].tool}. With no terminal, pass --yes.")
        elif self.question_watcher:
            say(str(turn.question), "cyan")
        else:
            watcher.conclude(turn)
        if turn.status in STOPPED:
            note("Here, /resume lets it go on, and a new message ends it.", "dim")

    async def run_command(self, command: str, *words: str) -> None:
        client = Client(self.connection)
        match command:
            case "/model":
                self.connection.check(self.agent, words or self.models)
                self.models = list(words) or self.models
                own = self.connection.project.agents.get(self.agent)
                note(" → ".join(self.models or (own.models if own else ())) or "The worker's chain.")
            case "/resume":
                await self._resume(" ".join(words))
            case "/context":
                measured = await measure_context(self.connection, self.conversation, next(iter(self.models), None))
                parts = f"{measured.size.instructions} of instructions, {measured.size.history} of history"
                note(f"About {measured.estimate} tokens: {parts} and {measured.size.results} of tool results.")
                note(f"Compaction starts at {measured.budget.compact_at}.")
            case "/compact" | "/clear":
                act = client.compact if command == "/compact" else client.clear
                turn = await act(self.agent, self.conversation, models=self.models)
                done = "Done." if turn.usage.compactions else "The context is small already."
                note(done if turn.status is Status.COMPLETED else "\n".join(status_lines(turn)))
            case "/new":
                self.conversation = _new_id()
                self.question_watcher = None
                note(f"Conversation {self.conversation}.")
            case "/help":
                note("\n".join(f"{name:10}{meaning}" for name, meaning in COMMANDS.items()))
            case _:
                raise InvalidInput(unknown("command", command, COMMANDS))


def _new_id() -> str:
    return f"chat-{uuid.uuid4().hex[:12]}"
