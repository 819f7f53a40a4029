"""A conversation in the terminal."""

import asyncio
import uuid
from dataclasses import dataclass

from headway._cli.output import Exit, note, standing
from headway._cli.prompt import read_line
from headway._cli.watcher import Watcher
from headway._client.client import Client
from headway._client.connect import open_connection
from headway._client.connection import Connection
from headway._client.inspection import measure_context
from headway._setup.project import Project
from headway._types.errors import InvalidInput, UsageError, unknown
from headway._types.turn import Status

COMMANDS = {
    "/model": "show the chain, or set it: /model PROVIDER/MODEL…",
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
        while (line := await read_line("> ")) is not None and line.strip() not in ("/quit", "/exit"):
            try:
                if line.startswith("/") and "/" not in line.split()[0][1:]:  # A path is a message.
                    await session.obey(*line.split())
                elif line.strip():
                    await session.send(line)
            except UsageError as error:
                note(str(error), "red")
    return Exit.COMPLETED


@dataclass
class _Chat:
    connection: Connection
    agent: str
    models: list[str]
    conversation: str
    yes: bool

    async def send(self, message: str) -> None:
        handle = await Client(self.connection).start(
            self.agent, message, conversation=self.conversation, models=self.models
        )
        watcher = Watcher(self.connection, handle, self.yes)
        try:
            turn = await watcher.until_settled()
        except asyncio.CancelledError:
            watcher.say_what_becomes_of_it()
            raise
        if turn.pending:  # Later messages would queue behind it for ever.
            await handle.cancel()
            await handle.wait()
            note(f"The turn was cancelled, since no one approved {turn.pending[0].tool}. With no terminal, pass --yes.")
        else:
            watcher.conclude(turn)

    async def obey(self, command: str, *words: str) -> None:
        client = Client(self.connection)
        match command:
            case "/model":
                self.connection.check(self.agent, words or self.models)
                self.models = list(words) or self.models
                own = self.connection.project.agents.get(self.agent)
                note(" → ".join(self.models or (own.models if own else ())) or "The worker's chain.")
            case "/context":
                measured = await measure_context(self.connection, self.conversation, next(iter(self.models), None))
                parts = f"{measured.size.instructions} of instructions, {measured.size.history} of history"
                note(f"About {measured.estimate} tokens: {parts} and {measured.size.results} of tool results.")
                note(f"Compaction starts at {measured.budget.compact_at}.")
            case "/compact" | "/clear":
                act = client.compact if command == "/compact" else client.clear
                turn = await act(self.agent, self.conversation, models=self.models)
                done = "Done." if turn.usage.compactions else "The context is small already."
                note(done if turn.status is Status.COMPLETED else "\n".join(standing(turn)))
            case "/new":
                self.conversation = _new_id()
                note(f"Conversation {self.conversation}.")
            case "/help":
                note("\n".join(f"{name:10}{meaning}" for name, meaning in COMMANDS.items()))
            case _:
                raise InvalidInput(unknown("command", command, COMMANDS))


def _new_id() -> str:
    return f"chat-{uuid.uuid4().hex[:12]}"
