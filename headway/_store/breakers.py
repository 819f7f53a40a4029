"""The circuit breakers' shared state."""

from collections.abc import Collection

from sqlalchemy import Connection, bindparam, select

from headway._setup.endpoint import Endpoint
from headway._store.database import delete_unlocked, upsert
from headway._store.schema import breakers
from headway.policies.models.breaker import Health

_c = breakers.c
_LIVE = select(_c.key, _c.health).where(_c.expires_at > bindparam("now"))
_OF_ENDPOINT = _LIVE.where(_c.key.in_([bindparam("account"), bindparam("model")]))


def get(connection: Connection, keys: tuple[str, str], now: float) -> dict[str, Health]:
    rows = connection.execute(_OF_ENDPOINT, {"now": now, "account": keys[0], "model": keys[1]})
    return {key: Health.model_validate_json(health) for key, health in rows}


def put(connection: Connection, key: str, health: Health, now: float) -> None:
    delete_unlocked(connection, breakers, _c.expires_at <= now)
    upsert(connection, breakers, {"key": key, "expires_at": health.expires_at, "health": health.model_dump_json()})


def close(connection: Connection, keys: Collection[str]) -> None:
    connection.execute(breakers.delete().where(_c.key.in_(keys)))


def health_of(connection: Connection, endpoint: Endpoint, now: float) -> Health | None:
    """Of an endpoint's two breakers, the account's and the model's, the one that stays open longer."""
    return max(get(connection, endpoint.keys, now).values(), key=lambda health: health.retry_at or 0, default=None)


def everything(connection: Connection, now: float) -> list[Health]:
    return [Health.model_validate_json(health) for _, health in connection.execute(_LIVE, {"now": now})]


def count_open(connection: Connection, now: float) -> int:
    return sum(health.state(now) != "closed" for health in everything(connection, now))


def reset(connection: Connection) -> None:
    connection.execute(breakers.delete())
