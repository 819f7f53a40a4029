"""The bulky part of a turn's spec, which most of an agent's turns have in common, stored once for each digest.

Instructions can be made for one user, so a definition is deleted with the last turn that has it.
"""

import hashlib
from collections.abc import Collection
from functools import lru_cache

from sqlalchemy import Connection, bindparam, exists, select

from headway._store import database
from headway._store.schema import definitions, turns
from headway._types.base import Frozen, recorded
from headway._types.settings import Contract, ToolSpec, TurnSpec

_LOCK = "definitions"  # A transaction that also takes the lock "files" takes this one first.
_c = definitions.c
_IS_STORED = select(_c.digest).where(_c.digest == bindparam("digest"))

OF_THE_TURN = select(_c.body).where(_c.digest == turns.c.definition).scalar_subquery()


class _Definition(Frozen):
    instructions: str
    tools: tuple[ToolSpec, ...]
    contracts: dict[str, Contract]


def set_apart(connection: Connection, spec: TurnSpec) -> tuple[TurnSpec, str | None]:
    """Stores a spec's definition, and gives the rest of the spec with the definition's digest."""
    if spec.settings.rules < 2:  # A 0.2 worker may serve such a turn, and knows nothing of this table.
        return spec, None
    definition = _Definition(instructions=spec.instructions, tools=spec.tools, contracts=spec.settings.contracts)
    body = definition.model_dump_json()
    digest = hashlib.sha256(body.encode()).hexdigest()
    database.lock_shared(connection, _LOCK)
    if connection.scalar(_IS_STORED, {"digest": digest}) is None:
        database.upsert(connection, definitions, {"digest": digest, "body": body})
    return spec.but(instructions="", tools=(), settings=spec.settings.but(contracts={})), digest


def put_back(rest: TurnSpec, body: str | None) -> TurnSpec:
    """The reverse of `set_apart`."""
    if body is None:
        return rest
    definition = _parsed(body)
    settings = rest.settings.but(contracts=definition.contracts)
    return rest.but(instructions=definition.instructions, tools=definition.tools, settings=settings)


def remove_unused(connection: Connection, digests: Collection[str | None]) -> None:
    """Call it with the digests of turns that have just been deleted."""
    database.lock(connection, _LOCK)
    is_unused = ~exists().where(turns.c.definition == _c.digest)
    connection.execute(definitions.delete().where(_c.digest.in_(set(digests) - {None}), is_unused))


@lru_cache(maxsize=32)
def _parsed(body: str) -> _Definition:
    return recorded(_Definition, body)
