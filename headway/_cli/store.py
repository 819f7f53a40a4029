"""The commands that look after the store: breakers, patterns and old conversations."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from sqlalchemy import Connection

from headway._cli.output import Exit, note, say, say_json, say_table
from headway._client.connect import client_settings, open_connection
from headway._setup.project import Project
from headway._store import breakers, learning, turns
from headway._store.database import Database
from headway._types.errors import UsageError
from headway._types.text import preview
from headway.policies.models.breaker import Health
from headway.workers import preflight
from headway.workers.embedded import make_home

_PROVIDER_FIELDS = ("provider", "model", "state", "last_error_class", "retry_at")


async def providers(project: Project, reset: bool, as_json: bool) -> int:
    async with _workers_store(project) as store:
        if reset:
            await store.write(breakers.reset)
        rows = await store.read(_provider_rows, project, time.time())
    if as_json:
        say_json([dict(zip(_PROVIDER_FIELDS, row, strict=True)) for row in rows])
    else:
        say_table(_PROVIDER_FIELDS, rows)
    return Exit.COMPLETED


async def patterns(project: Project, forget: bool, agent: str | None, as_json: bool) -> int:
    async with _workers_store(project) as store:
        if forget:
            await store.write(learning.forget, agent)
        found = await store.read(learning.learned, agent, time.time())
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
        raise UsageError("name the conversations to delete, or pass --older-than DAYS, but not both")
    async with _workers_store(project) as store:
        names = conversations or await store.read(turns.idle_conversations, time.time() - (older_than or 0) * 86400)
        counts = {name: await store.write(turns.delete, name) for name in names}
    for name, count in counts.items():
        if not count:
            note(f"{preview(name)} was not deleted: {'a turn is still open' if count is None else 'there is none'}.")
    deleted = [name for name, count in counts.items() if count]
    say_json({"deleted": deleted}) if as_json else say(f"Deleted {len(deleted)} conversation(s).")
    return Exit.COMPLETED if len(deleted) == len(counts) else Exit.FAILED


def _provider_rows(connection: Connection, project: Project, now: float) -> list[tuple[str | None, ...]]:
    """Every configured model, and whatever else has a breaker entry."""
    names = dict.fromkeys(name for agent in project.agents.values() for name in agent.models)
    endpoints = [project.config.endpoint(name) for name in names]
    entries = {(e.provider_name, e.model_name): breakers.health_of(connection, e, now) for e in endpoints}
    for health in breakers.everything(connection, now):
        if health not in entries.values():
            entries[health.provider, health.model] = entries.get((health.provider, health.model)) or health
    return [(*name, *_standing(health, now)) for name, health in entries.items()]


def _standing(health: Health | None, now: float) -> tuple[str, str | None, str | None]:
    if health is None:
        return "closed", None, None
    retry_at = datetime.fromtimestamp(health.retry_at, UTC).isoformat(timespec="seconds") if health.retry_at else None
    return health.state(now), health.last_error_class.value, retry_at


@asynccontextmanager
async def _workers_store(project: Project) -> AsyncIterator[Database]:
    store = Database(project.store_url)
    try:
        if "target_host" in client_settings():
            async with open_connection(project, "cli", False) as connection:
                own = await store.id() if store.exists() else None
                if own is None or await preflight.other_stores(connection.temporal, connection.queue, own):
                    raise UsageError(f"the workers use another store than {store}; set HEADWAY_STORE to theirs")
        else:
            make_home(project.home)
        yield store
    finally:
        await store.close()
