"""Gives a deferred call its result. The result goes to the store, so no worker need be up."""

import asyncio

from headway._client.connection import Connection
from headway._client.ids import as_id
from headway._returned import returned
from headway._setup.deferred import Deferred
from headway._setup.file import contents_of
from headway._temporal import executions, follow_up
from headway._types.deferred import Given
from headway._types.errors import InvalidInput, NotFound
from headway._types.text import preview
from headway.policies.redaction import without_keys
from headway.policies.turn import tokens


async def by_token(connection: Connection, token: str, result: object, failed: bool) -> bool:
    return await _complete(connection, await _deferred_id_in(connection, token), result, failed)


async def turn_that_takes(connection: Connection, token: str) -> str | None:
    """The id of the turn that has the call's result to take. If that turn is still to be started, this starts it."""
    deferred_id = await _deferred_id_in(connection, token)
    call = await connection.store.deferred_state(deferred_id)
    with executions.plain_errors():
        started = await follow_up.start_for_outcome(connection.temporal, connection.store, deferred_id)
    return started or (call.top_turn_id if call else None)


async def _deferred_id_in(connection: Connection, token: str) -> str:
    store = await connection.workers_store()
    await store.id()  # This reads the key too.
    deferred_id = tokens.verify(store.token_key, token.strip()) if isinstance(token, str) else None
    if deferred_id is None:
        raise NotFound(f"no call in {store} has that token")
    return deferred_id


async def as_the_client(connection: Connection, turn_id: str, call_id: str, result: object, failed: bool) -> bool:
    store = await connection.workers_store()
    turn = await store.turn(turn_id)
    deferred_id = await store.clients_call(turn, as_id(call_id, "a call's id")) if turn else None
    if deferred_id is None:
        raise NotFound(f"this conversation has no call {preview(call_id)!r} whose tool returned Deferred(client=True)")
    return await _complete(connection, deferred_id, result, failed)


async def _complete(connection: Connection, deferred_id: str, result: object, failed: bool) -> bool:
    if isinstance(result, Deferred):
        raise InvalidInput("a result cannot be deferred again; complete the call when its result is there")
    given, contents = await asyncio.to_thread(_as_given, connection, result, bool(failed))
    took_effect = await connection.store.complete_call(deferred_id, given, contents)
    connection.nudge_own_worker()
    return took_effect


def _as_given(connection: Connection, result: object, failed: bool) -> tuple[Given, dict[str, bytes]]:
    """Converts a result as if its tool had returned it. Also gives its files' contents, by digest."""
    converted = returned(result, "that was completed")
    text = without_keys(converted.text, connection.project.config.secrets())
    given = Given(text=text, failed=failed, files=tuple(file._ref for file in converted.files))
    return given, contents_of(converted.files)
