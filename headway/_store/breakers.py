"""The circuit breakers' shared state."""

from sqlalchemy import Connection, bindparam, select

from headway._setup.providers import Endpoint
from headway._store.database import lock, upsert
from headway._store.schema import breakers
from headway._types.failure import Failure
from headway._types.settings import Breaker
from headway._types.text import digest
from headway.policies.models import breaker
from headway.policies.models.breaker import Health

_c = breakers.c
_LIVE = select(_c.key, _c.health).where(_c.expires_at > bindparam("now"))
_OF_ENDPOINT = _LIVE.where(_c.key.in_([bindparam("account"), bindparam("model")]))


def admit(connection: Connection, endpoint: Endpoint, now: float) -> Failure | None:
    """Why no request may go to this model now, if none may."""
    if not _entries(connection, endpoint, now):
        return None
    lock(connection, "breakers")
    verdicts = {key: breaker.admit(health, now) for key, health in _entries(connection, endpoint, now).items()}
    if refusal := next((verdict for verdict in verdicts.values() if isinstance(verdict, Failure)), None):
        return refusal
    for key, health in verdicts.items():
        assert isinstance(health, Health)
        _put(connection, key, health)
    return None


def record(
    connection: Connection, endpoint: Endpoint, failure: Failure | None, policy: Breaker, sent_at: float, now: float
) -> bool:
    """Notes how a request went. Returns whether any entry changed."""
    if not failure and not _entries(connection, endpoint, now):
        return False
    lock(connection, "breakers")
    entries, keys = _entries(connection, endpoint, now), _keys(endpoint)
    key = keys["account" if failure and failure.whole_key else "model"]
    after = failure and breaker.after_failure(
        entries.get(key), endpoint.provider_name, endpoint.model_name, failure, policy, now
    )
    if after:
        connection.execute(breakers.delete().where(_c.expires_at <= now))
        _put(connection, key, after)
    else:
        closed = [key for key, health in entries.items() if breaker.closed_by(health, sent_at)]
        connection.execute(breakers.delete().where(_c.key.in_(closed)))
    return True


def health_of(connection: Connection, endpoint: Endpoint, now: float) -> Health | None:
    return max(_entries(connection, endpoint, now).values(), key=lambda health: health.retry_at or 0, default=None)


def everything(connection: Connection, now: float) -> list[Health]:
    return [Health.model_validate_json(health) for _, health in connection.execute(_LIVE, {"now": now})]


def count_open(connection: Connection, now: float) -> int:
    return sum(health.state(now) != "closed" for health in everything(connection, now))


def reset(connection: Connection) -> None:
    connection.execute(breakers.delete())


def _keys(endpoint: Endpoint) -> dict[str, str]:
    # A short digest tells keys apart, so that a changed one starts clean, and gives none away.
    account = digest(endpoint.provider.base_url, endpoint.provider.key)
    return {"account": account, "model": f"{account}/{endpoint.model_name}"}


def _entries(connection: Connection, endpoint: Endpoint, now: float) -> dict[str, Health]:
    rows = connection.execute(_OF_ENDPOINT, {"now": now, **_keys(endpoint)})
    return {key: Health.model_validate_json(health) for key, health in rows}


def _put(connection: Connection, key: str, health: Health) -> None:
    upsert(connection, breakers, {"key": key, "expires_at": health.expires_at, "health": health.model_dump_json()})
