"""The commands that look after the store: breakers, patterns and old conversations."""

import math
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from headway._cli.output import Exit, note, say, say_json, say_table
from headway._client import breakers, history
from headway._client.connect import client_settings, open_connection
from headway._client.connection import Connection
from headway._setup.environment import make_home
from headway._setup.project import Project
from headway._store.ledger import Ledger
from headway._store.ledger.deleting import Deletion
from headway._types.errors import InvalidInput
from headway._types.failure import Breaker
from headway._types.text import preview, printable


async def providers(project: Project, reset: bool, as_json: bool) -> int:
    async with workers_store(project) as store:
        if reset:
            await store.reset_breakers()
        rows = [each.model_dump(mode="json") for each in await breakers.of_every_model(store, project)]
    if as_json:
        say_json(rows)
    else:
        say_table(tuple(Breaker.model_fields), (tuple(row.values()) for row in rows))
    return Exit.COMPLETED


async def patterns(project: Project, forget: bool, agent: str | None, as_json: bool) -> int:
    async with workers_store(project) as store:
        if forget:
            await store.forget_patterns(agent)
        found = await store.patterns(agent, time.time())
    if as_json:
        say_json([pattern.model_dump(mode="json") for pattern in found])
    elif found:
        say_table(
            ("agent", "action type", "confidence", "rule"),
            ((p.agent, p.action_type, p.confidence, p.rule) for p in found),
        )
    else:
        note("Forgotten." if forget else "No pattern has been learned.")
    return Exit.COMPLETED


async def delete(project: Project, conversations: list[str] | None, older_than: float | None, as_json: bool) -> int:
    if bool(conversations) == (older_than is not None):
        raise InvalidInput("name the conversations to delete, or pass --older-than DAYS, but not both")
    if older_than is not None and not math.isfinite(older_than):
        raise InvalidInput("--older-than takes a number of days")
    async with workers_store(project) as store, AsyncExitStack() as stack:
        connections: list[Connection] = []

        async def temporal() -> Connection:
            """Connects to Temporal on first use only, since connecting may start the embedded server."""
            if not connections:
                connections.append(await stack.enter_async_context(open_connection(project, "cli", False)))
            return connections[0]

        since = None if older_than is None else await store.now() - older_than * 86400
        conversations = [printable(name) for name in conversations or ()]
        if since is None:
            still_open = [turn.id for name in conversations for turn in await store.open_turns_of(name)]
        else:
            still_open = await store.open_since_before(since)
        if still_open:
            await history.close_abandoned(await temporal(), still_open)
        outcomes = {}
        for name in conversations if since is None else await store.idle_conversations(since):
            just_ended = await store.just_ended(name)
            closed = await history.closed_among(await temporal(), just_ended) if just_ended else set()
            outcomes[name] = await store.delete_conversation(name, since, closed)
    for name, outcome in outcomes.items():
        if outcome is not Deletion.DELETED:
            note(f"{preview(name)} was not deleted: {outcome.value}.")
    deleted = [name for name, outcome in outcomes.items() if outcome is Deletion.DELETED]
    if as_json:
        say_json({"deleted": deleted})
    else:
        say(f"Deleted {len(deleted)} conversation(s).")
    # A conversation that has come back into use is no longer old, so leaving it is no failure.
    return Exit.COMPLETED if since is not None or len(deleted) == len(outcomes) else Exit.FAILED


@asynccontextmanager
async def workers_store(project: Project) -> AsyncIterator[Ledger]:
    """Opens the store that the workers use, without starting the embedded server."""
    if "target_host" in client_settings():
        async with open_connection(project, "cli", False) as connection:
            yield await connection.workers_store()
    else:
        make_home(project.home)
        store = Ledger(project.store_url)
        try:
            yield store
        finally:
            await store.close()
