"""The Python client."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any

from temporalio import client as temporal

from headway._client import breakers, completing, events, forgetting, history, sending
from headway._client.connection import Connection
from headway._client.handle import TurnHandle
from headway._client.ids import as_id, as_owner, check_page
from headway._client.inspection import inspect
from headway._client.listing import list_turns, turn_filter
from headway._setup.agent import Agent, name_of
from headway._setup.file import File, check_together
from headway._types.account import Account
from headway._types.conversations import Conversation, Forgotten, History
from headway._types.errors import InvalidInput, parse
from headway._types.failure import Breaker
from headway._types.recordings import Comparison
from headway._types.requests import EventsQuery, TurnRequest
from headway._types.settings import IfBusy
from headway._types.spending import Budget, BudgetLimits, UsageQuery, UsageRow
from headway._types.turn import Event, InboxTurn, Status, Turn


class Client:
    """Starts turns, and reads and manages conversations. Get one from `headway.connect`.

    Every method raises `InvalidInput` for an argument that cannot be used, and `Unavailable` if Temporal or the store
    cannot be reached. Conversations, budgets and usage are in the store, so their methods need the workers' store.
    """

    def __init__(self, link: Connection) -> None:
        self._connection = link

    @property
    def temporal(self) -> temporal.Client:
        """The Temporal SDK's client that this one uses, for anything that headway does not offer."""
        return self._connection.temporal

    @property
    def task_queue(self) -> str:
        """The task queue on which this client starts turns."""
        return self._connection.queue

    @property
    def temporal_ui(self) -> str | None:
        """The address of the embedded server's UI. On any other server, it is None."""
        return self._connection.server.ui if self._connection.server else None

    @property
    def agents(self) -> Mapping[str, Agent]:
        """The agents that this client was given or has in its configuration, by name."""
        project = self._connection.project
        return dict(project.agents) if project.defines_agents else {}

    async def run(
        self,
        agent: Agent | str,
        message: str,
        *,
        conversation: str | None = None,
        message_id: str | None = None,
        owner: str | None = None,
        context: Any = None,
        models: Sequence[str] = (),
        files: Sequence[File] = (),
        labels: Mapping[str, str] | None = None,
        budget: str | None = None,
        limits: Mapping[str, float] | None = None,
        if_busy: IfBusy = "queue",
    ) -> Turn:
        """Start a turn, and wait until it ends or needs a person. It takes the same arguments as `start`.

        A turn that fails or stops is returned, and not raised, so check its `status` before you use its `output`.
        """
        turn = await self.start(
            agent,
            message,
            conversation=conversation,
            message_id=message_id,
            owner=owner,
            context=context,
            models=models,
            files=files,
            labels=labels,
            budget=budget,
            limits=limits,
            if_busy=if_busy,
        )
        return await turn.wait()

    async def start(
        self,
        agent: Agent | str,
        message: str,
        *,
        conversation: str | None = None,
        message_id: str | None = None,
        owner: str | None = None,
        context: Any = None,
        models: Sequence[str] = (),
        files: Sequence[File] = (),
        labels: Mapping[str, str] | None = None,
        budget: str | None = None,
        limits: Mapping[str, float] | None = None,
        if_busy: IfBusy = "queue",
    ) -> TurnHandle:
        """Start a turn, and give a handle on it at once.

        Args:
            agent: An agent that the workers have, or its name.
            message: The user's text.
            conversation: The id of a conversation to continue or to begin. By default, the turn has one of its own.
            message_id: Any unique text. The same id gives the same turn however often it is sent, so a retry is safe.
            owner: The user whom the message is from. The first turn sets a conversation's owner. With no owner, the
                caller is trusted, and may continue any conversation.
            context: JSON for the turn's tools and sub-agents. The model never sees it.
            models: The models to try in order, as "provider/model", in place of the agent's own.
            files: Pictures and PDFs that go with the message.
            labels: Names and values for `usage` to group by. Sub-agents inherit them.
            budget: The name of a budget that `set_budget` has made. The turn stops once that is spent.
            limits: Limits for this turn, such as `{"max_steps": 10}`. One that is looser than the agent's is ignored.
            if_busy: What to do if the conversation has an open turn. "queue" waits for it, "steer" adds the message to
                it, "interrupt" cancels it, and "reject" raises Conflict.

        Raises:
            NotFound: The conversation is another owner's, or this client can tell that there is no such agent or
                budget. Where only a worker can tell, the turn ends as FAILED with INVALID_INPUT instead.
            Conflict: The message id has been used with another text or context.
        """
        fields = {"conversation_id": conversation, "message_id": message_id, "context": context, "models": models}
        fields |= {"owner": owner, "limits": limits or {}, "if_busy": if_busy}
        return await self._start(agent, files, message=message, labels=labels or {}, budget=budget, **fields)

    async def compact(self, agent: Agent | str, conversation: str, *, models: Sequence[str] = ()) -> Turn:
        """Summarise all but a conversation's latest messages, and wait until that is done.

        This runs as a turn of `agent`, after the conversation's open turns, and gives that turn. `models` are the
        models that may write the summary, in place of the agent's own.
        """
        return await (await self._start(agent, action="compact", conversation_id=conversation, models=models)).wait()

    async def clear(self, agent: Agent | str, conversation: str, *, models: Sequence[str] = ()) -> Turn:
        """Have the model forget a conversation so far. The messages stay in the store and in `history`.

        This runs as a turn of `agent`, after the conversation's open turns, and gives that turn.
        """
        return await (await self._start(agent, action="clear", conversation_id=conversation, models=models)).wait()

    async def complete(self, token: str, result: object = None, *, failed: bool = False) -> bool:
        """Give a result to the call of a tool that returns `Deferred`.

        It is safe to send twice, before the tool has returned, and while no worker is up. It needs the workers' store.

        Args:
            token: The `Call.token` that the tool handed out.
            result: Anything that a tool may return. `after_call` checks it before the model sees it.
            failed: The result is an error's text.

        Returns:
            Whether it took effect. It does not if the call has a result already, is withdrawn, or was settled at its
            time-out. A `write` whose time-out left its outcome unknown still takes a result.

        Raises:
            NotFound: No call has ever had this token.
        """
        await self._connection.serve(self._connection.queue)
        return await completing.by_token(self._connection, token, result, failed)

    def turn(self, turn_id: str) -> TurnHandle:
        """Give a handle on the turn with this id. Nothing is checked until the handle is used."""
        return TurnHandle(self._connection, turn_id)

    async def turns(
        self,
        *,
        status: Status | str | None = None,
        agent: str | None = None,
        conversation: str | None = None,
        owner: str | None = None,
        limit: int = 50,
        offset: int = 0,
    ) -> list[Turn]:
        """List turns: the open ones first and then the ended ones, each with the newest first. `output` is left out.

        Args:
            status: Only turns with this status.
            agent: Only this agent's turns.
            conversation: Only this conversation's turns.
            owner: Only this owner's turns. These come from the store, with open and ended ones in a single order.
            limit: How many to give.
            offset: How many to skip, to get a later page.
        """
        wanted = turn_filter([] if status is None else [status], agent, conversation).but(owner=as_owner(owner))
        return await list_turns(self._connection, wanted, limit, offset)

    async def inbox(self, *, owner: str | None = None, limit: int = 50, offset: int = 0) -> list[InboxTurn]:
        """List the turns that are stopped, or await an approval or an answer. The longest wait comes first.

        It reads only the store, so it is cheap to poll. A turn that was terminated in Temporal stays in it until the
        turn is cancelled or its conversation goes on.

        Args:
            owner: Only this owner's turns.
            limit: How many to give.
            offset: How many to skip, to get a later page.
        """
        check_page(limit, offset)
        return await (await self._connection.workers_store()).inbox(as_owner(owner), limit, offset)

    async def conversations(self, *, owner: str | None = None, limit: int = 50, offset: int = 0) -> list[Conversation]:
        """List conversations, with the most recently used first.

        Args:
            owner: Only this owner's conversations. By default, everyone's.
            limit: How many to give.
            offset: How many to skip, to get a later page.
        """
        return await history.conversations(self._connection, owner, limit, offset)

    async def history(
        self, conversation: str, *, owner: str | None = None, limit: int = 50, before: str | None = None
    ) -> History:
        """A conversation as a page would draw it, with the number of the event from which to follow it.

        Args:
            owner: If given, another owner's conversation raises NotFound, as one that does not exist does.
            limit: How many turns to give. They are the latest.
            before: A turn's id, to get the page of turns before that one.
        """
        return await history.history(self._connection, conversation, owner, limit, before)

    async def events(
        self, conversation: str, after: int = 0, *, owner: str | None = None, subagents: bool = False
    ) -> AsyncGenerator[Event, None]:
        """Yield the events of all a conversation's turns, now and later, until you stop. It need not have begun yet.

        Args:
            after: The number of the last event that you have, or a `History.last_event`.
            owner: If given, another owner's conversation raises NotFound.
            subagents: Give the events of sub-agents too. An event's `turn_id` says whose it is.
        """
        after = parse(EventsQuery, {"after": after}, "cannot follow the conversation").after
        conversation = as_id(conversation, "a conversation's id")
        followed = events.follow_conversation(self._connection, conversation, as_owner(owner), after, subagents)
        async with aclosing(followed):
            async for event in followed:
                yield event

    async def messages(
        self, conversation: str, *, owner: str | None = None, limit: int = 100, offset: int = 0
    ) -> list[dict[str, Any]]:
        """Give a conversation as OpenAI chat messages, oldest first. Each has its `turn_id`.

        Args:
            owner: If given, another owner's conversation raises NotFound.
            limit: How many to give.
            offset: How many to skip, to get a later page.
        """
        return await history.messages(self._connection, conversation, owner, limit, offset)

    async def file(self, conversation: str, digest: str, *, owner: str | None = None) -> bytes:
        """Give the bytes of one of a conversation's pictures or PDFs. Raises NotFound if it has no such file.

        Args:
            digest: The file's `digest`, from the conversation's history or events.
            owner: If given, another owner's conversation raises NotFound.
        """
        return await history.file(self._connection, conversation, owner, digest)

    async def fork(self, conversation: str, *, before: str | None = None, owner: str | None = None) -> str:
        """Copy a conversation's ended turns into a new conversation of the same owner's, and give its id.

        To edit a message or regenerate its answer, fork before its turn, and send the message to the fork. The model is
        told of the writes that were made in the turns that the fork leaves out.

        Args:
            before: A turn's id. That turn and the later ones are left out, and their message ids are free in the fork.
            owner: If given, another owner's conversation raises NotFound.
        """
        return await history.fork(self._connection, conversation, owner, before)

    async def rewind(self, conversation: str, *, before: str, owner: str | None = None) -> str:
        """Replace a conversation with a fork of it, for an edit or a regenerate, and give the fork's id.

        The original's open turns are cancelled, and its sleeps and deferred calls are withdrawn. It leaves the list of
        conversations, and `latest` leads from it to the fork.

        To regenerate, send the fork the same message id again. If the left-out turns have used a `write` or
        `idempotent` tool, the new turn needs approval to use that tool, so that a refund is not made twice.

        Args:
            before: A turn's id. That turn and the later ones are left out.
            owner: If given, another owner's conversation raises NotFound.

        Raises:
            Conflict: The conversation has been rewound already, or an open turn has not ended within 20 seconds.
        """
        return await history.rewind(self._connection, conversation, owner, before)

    async def latest(self, conversation: str, *, owner: str | None = None) -> str:
        """Give the id of a conversation's latest version. That is its own id, unless `rewind` has replaced it.

        If `owner` is given, another owner's conversation raises NotFound.
        """
        return await history.latest(self._connection, conversation, owner)

    async def forget(self, owner: str) -> Forgotten:
        """Erase an owner's conversations and forks from the store, and their workflows from Temporal.

        Their open turns are terminated. It needs no worker, and is safe to run again. Check the result's `remaining`,
        which says what could not be removed.
        """
        if as_owner(owner) is None:
            raise InvalidInput("name the owner to forget")
        return await forgetting.forget(self._connection, owner)

    async def replay(
        self,
        conversation: str | os.PathLike[str],
        *,
        agent: Agent | str | None = None,
        models: Sequence[str] = (),
        save: str | os.PathLike[str] | None = None,
        on_turn: Callable[[Comparison], object] | None = None,
    ) -> list[Comparison]:
        """Ask a conversation's turns again with today's agent, and compare the calls. No tool runs.

        The requests go from this process, and are billed. They change nothing in the store.

        Args:
            conversation: A conversation's id, or a saved recording: a `Path`, or a name that ends in ".json".
            agent: By default, each turn's own agent as it is defined now.
            models: A chain in place of the agent's own.
            save: A file to save the recording in, which can be replayed with no access to this store.
            on_turn: Called with each turn's comparison as soon as it is made.
        """
        from headway._inspect import recordings, replay  # Slow to import, and seldom needed.

        if recordings.is_a_file(conversation):
            recorded = await asyncio.to_thread(recordings.load, Path(conversation))
        else:
            store = await self._connection.workers_store()
            recorded = [await store.recording(as_id(conversation, "a conversation's id"))]
        if save is not None:
            await asyncio.to_thread(recordings.save, Path(save), recorded)
        return await replay.replay(self._connection.project, recorded, agent, models, on_turn)

    async def import_messages(
        self,
        agent: Agent | str,
        conversation: str,
        messages: Sequence[Mapping[str, Any]] | str | bytes,
        *,
        owner: str | None = None,
    ) -> None:
        """Begin a conversation with messages from elsewhere. System messages and reasoning are left out.

        Args:
            messages: A list, or its JSON text, of OpenAI chat messages, or of pydantic-ai's or LangChain's saved ones.
            owner: The new conversation's owner.
        """
        await history.import_messages(self._connection, name_of(agent), conversation, owner, messages)

    async def show(self, turn_id: str) -> Account:
        """Give the account of all that a turn did: its requests, calls, sub-agents and cost.

        `model_dump(mode="json")` of it gives what `headway show --json` prints. Raises NotFound for an unknown turn.
        """
        return (await inspect(self._connection, turn_id)).account

    async def delete(self, conversation: str, *, owner: str | None = None) -> None:
        """Delete a conversation from the store, with its earlier versions, its sub-agents' turns and its files.

        Temporal keeps its workflows until they expire. Use `forget` to erase those too.

        Raises:
            NotFound: There is no such conversation, or `owner` is given and it is another owner's.
            Conflict: It has an open turn, or a message is on its way to it.
        """
        await history.delete(self._connection, conversation, owner)

    async def set_budget(self, name: str, **limits: float | None) -> Budget:
        """Make or change a budget, which all the turns that are started with `budget=name` share. Gives the budget.

        Args:
            limits: `max_cost_usd` and `max_total_tokens`. One that is left out stays as it is, and None lifts one.
                What has been spent still counts.
        """
        wanted = parse(BudgetLimits, {"name": name, **limits}, "cannot set the budget")
        return await (await self._connection.workers_store()).set_budget(wanted)

    async def budget(self, name: str) -> Budget:
        """Give a budget, with its limits and what has been spent. Raises NotFound if there is none of this name."""
        return await (await self._connection.workers_store()).budget(parse(BudgetLimits, {"name": name}, "budget").name)

    async def budgets(self, *, limit: int = 50, offset: int = 0) -> list[Budget]:
        """List the budgets in the order of their names. It gives up to `limit` of them, after skipping `offset`."""
        check_page(limit, offset)
        return await (await self._connection.workers_store()).budgets(limit, offset)

    async def breakers(self) -> list[Breaker]:
        """Each model's circuit breaker, as `headway providers` shows them."""
        return await breakers.of_every_model(await self._connection.workers_store(), self._connection.project)

    async def label_names(self) -> list[str]:
        """The names of the labels that turns have had lately, for `usage` to group by."""
        return await (await self._connection.workers_store()).label_names()

    async def usage(self, by: str = "agent", *, since: float | None = None) -> list[UsageRow]:
        """Give the requests, tokens and cost of all turns, with a row for each group.

        Args:
            by: What to group by: "agent", "model", "day" or "label:NAME".
            since: How many days back to look. Usage is kept by whole days in UTC, so the earliest day counts in full.
        """
        query = parse(UsageQuery, {"by": by, "since": since}, "cannot show usage")
        store = await self._connection.workers_store()
        return await store.usage(query.by, None if query.since is None else await store.now() - query.since * 86400)

    async def _start(self, agent: Agent | str, files: Sequence[File] = (), **fields: Any) -> TurnHandle:
        connection = self._connection
        if not isinstance(files, list | tuple):
            files = list(files) if isinstance(files, Iterable) else [] if files is None else [files]
        check_together(files)
        fields["files"] = [sending.given_file(connection, file) for file in files]
        request = parse(TurnRequest, {"agent": name_of(agent), "surface": connection.surface, **fields}, "cannot start")
        if isinstance(agent, Agent) and (connection.project.defines_agents or connection.brings_worker):
            connection.project.check_registered(agent)
        is_checkable = isinstance(agent, str) or connection.brings_worker
        if is_checkable and not await connection.is_only_the_workers(request.agent):
            connection.check(request.agent, request.models)
        await connection.serve(connection.queue)
        if request.budget and (connection.server or connection.brings_worker):
            await self.budget(request.budget)
        return TurnHandle(connection, await sending.Outgoing(connection, request, files).send())
