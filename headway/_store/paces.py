"""The pace of each account and model. An account or model with no limit and no recent trouble has no row."""

from sqlalchemy import Connection, Text, bindparam, select, union_all

from headway._store.database import delete_unlocked, upsert
from headway._store.schema import breakers, paces
from headway.policies.models.pacing import Pace

_c = paces.c
_OF_ENDPOINT = select(_c.key, _c.pace).where(
    _c.expires_at > bindparam("now"), _c.key.in_([bindparam("account"), bindparam("model")])
)
_KEYS = bindparam("account", type_=Text), bindparam("model", type_=Text)
_EITHER = union_all(
    *(select(t.c.key).where(t.c.expires_at > bindparam("now"), t.c.key.in_(_KEYS)) for t in (paces, breakers))
)


def or_breakers_exist(connection: Connection, keys: tuple[str, str], now: float) -> bool:
    """Whether the account or the model has a live pace or a live breaker, found in one statement."""
    return connection.scalar(_EITHER, {"now": now, "account": keys[0], "model": keys[1]}) is not None


def get(connection: Connection, keys: tuple[str, str], now: float) -> dict[str, Pace]:
    rows = connection.execute(_OF_ENDPOINT, {"now": now, "account": keys[0], "model": keys[1]})
    return {key: Pace.model_validate_json(pace).as_of(now) for key, pace in rows}


def put(connection: Connection, key: str, pace: Pace, now: float) -> None:
    delete_unlocked(connection, paces, _c.expires_at <= now)
    if pace.expires_at > now:
        upsert(connection, paces, {"key": key, "expires_at": pace.expires_at, "pace": pace.model_dump_json()})


def reset(connection: Connection) -> None:
    connection.execute(paces.delete())
