"""Gives a deferred call its result. The result goes to the store, so no worker need be up."""

import asyncio

from headway._client.connection import Connection
from headway._client.ids import as_id
from headway._returned import returned
from headway._setup.deferred import Deferred
from headway._setup.file import contents_of
from headway._types.deferred import Given
from headway._types.errors import InvalidInput, NotFound
from headway._types.text import preview
from headway.policies.redaction import without_keys
from headway.policies.turn import tokens


async def by_token(connection: Connection, token: str, result: object, failed: bool) -> bool:
    store = await connection.workers_store()
    await store.id()  # This reads the key too.
    deferred_id = tokens.verify(store.token_key, token.strip()) if isinstance(token, str) else None
    if deferred_id is None:
        raise NotFound(f"no call in {store} has that token")
    return await _complete(connection, deferred_id, result, failed)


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
