"""Looks into a turn or a conversation. All of it needs the workers' store."""

from dataclasses import dataclass

from headway._client.connection import Connection
from headway._client.handle import TurnHandle
from headway._inspect import show
from headway._setup.catalogue import windows_of
from headway._types.account import Account, Subagent
from headway._types.errors import NotFound
from headway._types.records import Body
from headway._types.stored import StoredTurn
from headway.policies.context import compaction, sizing
from headway.policies.context.transcript import context_of


@dataclass(frozen=True)
class Inspection:
    account: Account
    bodies: list[Body]
    stored: StoredTurn | None  # None until a worker has admitted the turn.


async def inspect(connection: Connection, turn_id: str) -> Inspection:
    handle = TurnHandle(connection, turn_id)
    turn = await handle._status()
    store = await handle._store()
    if (stored := await store.turn(turn.turn_id)) is None:
        return Inspection(show.account(turn, "", [], {}, [], []), [], None)
    if stored.view.status.ended:
        turn = stored.view.but(output_source="")
    bodies = [record.body for record in await store.records_of(turn.turn_id, show.KINDS)]
    others = [
        (other, fingerprint == stored.fingerprint)
        for other, fingerprint in await store.turns_of(turn.conversation_id)
        if other.turn_id != turn.turn_id
    ]
    children = [Subagent(**dict(child), parent_id=parent) for parent, child in await store.descendants(stored)]
    account = show.account(turn, stored.message, bodies, stored.spec.settings.contracts, others, children)
    outstanding = (await store.outstanding_in([turn.conversation_id]))[turn.conversation_id]
    return Inspection(account.but(outstanding=tuple(outstanding)), bodies, stored)


async def measure_context(connection: Connection, conversation_id: str, model: str | None) -> compaction.MeasuredPrompt:
    """What the conversation's next request would hold."""
    store = await connection.own_store(None, f"the conversation {conversation_id}")
    if (latest := await store.latest_turn(conversation_id)) is None or not latest.spec.settings.chain:
        raise NotFound(f"the store at {store} has no conversation {conversation_id}")
    model = model or latest.spec.settings.chain[0]
    window, listed = windows_of(connection.project.config, model)
    budget = sizing.token_budget(latest.spec.settings.limits, window, listed=listed)
    return compaction.measure(context_of(await store.transcript(conversation_id)), latest.spec, model, budget)
