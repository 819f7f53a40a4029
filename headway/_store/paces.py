"""The pace of each account and model. One with no limit and no recent trouble has no row."""

from sqlalchemy import Connection, bindparam, select

from headway._store.database import upsert
from headway._store.schema import paces
from headway.policies.models.pacing import Pace

_c = paces.c
_OF_ENDPOINT = select(_c.key, _c.pace).where(
    _c.expires_at > bindparam("now"), _c.key.in_([bindparam("account"), bindparam("model")])
)


def get(connection: Connection, keys: tuple[str, str], now: float) -> dict[str, Pace]:
    rows = connection.execute(_OF_ENDPOINT, {"now": now, "account": keys[0], "model": keys[1]})
    return {key: Pace.model_validate_json(pace).as_of(now) for key, pace in rows}


def put(connection: Connection, key: str, pace: Pace, now: float) -> None:
    connection.execute(paces.delete().where(_c.expires_at <= now))
    if pace.expires_at > now:
        upsert(connection, paces, {"key": key, "expires_at": pace.expires_at, "pace": pace.model_dump_json()})


def reset(connection: Connection) -> None:
    connection.execute(paces.delete())
