"""Lists the models' circuit breakers."""

from datetime import UTC, datetime

from headway._setup.project import Project
from headway._store.ledger import Ledger
from headway._types.failure import Breaker
from headway.policies.models.breaker import Health


async def of_every_model(store: Ledger, project: Project) -> list[Breaker]:
    """Every configured model, and whatever else has a breaker entry."""
    now = await store.now()
    names = dict.fromkeys(name for agent in project.agents.values() for name in agent.models)
    endpoints = [project.config.endpoint(name) for name in names]
    entries = {(e.provider_name, e.model_name): await store.breaker_of(e, now) for e in endpoints}
    for health in await store.breakers_in_use(now):
        entries[health.provider, health.model] = entries.get((health.provider, health.model)) or health
    return [_breaker(provider, model, health, now) for (provider, model), health in entries.items()]


def _breaker(provider: str, model: str, health: Health | None, now: float) -> Breaker:
    if health is None:
        return Breaker(provider=provider, model=model)
    retry_at = datetime.fromtimestamp(health.retry_at, UTC).isoformat(timespec="seconds") if health.retry_at else None
    return Breaker(
        provider=provider,
        model=model,
        state=health.state(now),
        last_error_class=health.last_error_class,
        retry_at=retry_at,
    )
