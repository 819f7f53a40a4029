"""Running totals: the named budgets, and usage by day. They outlive the conversations that spent them."""

import json
from collections import Counter, defaultdict
from datetime import UTC, datetime

from sqlalchemy import Connection, func, select

from headway._store.database import lock, upsert
from headway._store.schema import budgets, usage
from headway._types.errors import InvalidInput, UnknownName
from headway._types.spending import Budget, BudgetLimits, UsageRow
from headway._types.stored import StoredTurn
from headway._types.text import digest, preview
from headway._types.turn import Usage
from headway.policies.turn.budgets import charged

FORGOTTEN = "(forgotten)"

_LATEST_TOTALS = 10_000
_COUNTS = ("model_requests", "input_tokens", "output_tokens", "cached_tokens", "estimated_tokens")
_SUMS = (*_COUNTS, "cost_usd", "unpriced_requests")


def charge(connection: Connection, turn: StoredTurn, model: str, spent: Usage, now: float) -> None:
    """Adds a request's usage to the totals. Call it last in a transaction, since other turns wait for the same rows."""
    if name := turn.spec.budget:
        lock(connection, f"budget {name}")
        _put(connection, charged(_find(connection, name) or Budget(name=name), model, spent))
    group = {
        "day": _day(now),
        "agent": turn.view.agent,
        "model": model,
        "labels": json.dumps(turn.view.labels, sort_keys=True),
    }
    amounts = {name: getattr(spent, name) for name in _COUNTS}
    amounts |= {"cost_usd": spent.cost_usd or 0, "unpriced_requests": int(spent.cost_usd is None)}
    upsert(connection, usage, {"key": digest(group, length=32), **group, **amounts}, adding=_SUMS)


def budget(connection: Connection, name: str) -> Budget:
    found = _find(connection, name)
    if found is None:
        raise UnknownName(f"there is no budget {preview(name)!r}; make it with `headway budget` or `set_budget`")
    return found


def every_budget(connection: Connection, limit: int, offset: int) -> list[Budget]:
    query = select(budgets.c.budget).order_by(budgets.c.name).limit(limit).offset(offset)
    return [Budget.model_validate_json(each) for each in connection.scalars(query)]


def label_names(connection: Connection) -> list[str]:
    latest = select(usage.c.labels).order_by(usage.c.day.desc()).limit(_LATEST_TOTALS)
    return sorted({name for labels in connection.scalars(latest) for name in json.loads(labels)})


def set_budget(connection: Connection, limits: BudgetLimits) -> Budget:
    """Makes a budget, or changes its limits. What was spent stays, and so does a limit that is not named."""
    lock(connection, f"budget {limits.name}")
    changed = (_find(connection, limits.name) or Budget(name=limits.name)).but(**limits.model_dump(exclude_unset=True))
    _put(connection, changed)
    return changed


def used(connection: Connection, by: str, since: float | None) -> list[UsageRow]:
    kind, _, label = by.partition(":")
    if by not in ("agent", "model", "day") and not (kind == "label" and label):
        raise InvalidInput(f"usage is by agent, model, day or label:NAME, and not by {preview(by)!r}")
    column = usage.c.labels if label else usage.c[by]
    query = select(column, *(func.sum(usage.c[name]) for name in _SUMS)).group_by(column)
    totals: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    for key, *sums in connection.execute(query if since is None else query.where(usage.c.day >= _day(since))):
        group = json.loads(key).get(label) if label else key
        totals[group].update(dict(zip(_SUMS, sums, strict=True)))
    return [_row(key, totals[key]) for key in sorted(totals, key=lambda key: (key is None, key))]


def anonymise(connection: Connection, value: str) -> None:
    """Keeps the totals whose labels have this value, under a value that names no one."""
    found = usage.delete().where(usage.c.labels.contains(f": {json.dumps(value)}", autoescape=True)).returning(usage)
    for row in connection.execute(found).mappings().all():
        labels = {name: FORGOTTEN if each == value else each for name, each in json.loads(row["labels"]).items()}
        group = {name: row[name] for name in ("day", "agent", "model")} | {"labels": json.dumps(labels, sort_keys=True)}
        upsert(connection, usage, {**row, **group, "key": digest(group, length=32)}, adding=_SUMS)


def _row(key: str | None, sums: Counter[str]) -> UsageRow:
    cost = None if sums["unpriced_requests"] and not sums["cost_usd"] else round(sums["cost_usd"], 9)
    return UsageRow.model_validate({**sums, "key": key, "cost_usd": cost})


def _find(connection: Connection, name: str) -> Budget | None:
    found = connection.scalar(select(budgets.c.budget).where(budgets.c.name == name))
    return Budget.model_validate_json(found) if found else None


def _put(connection: Connection, changed: Budget) -> None:
    upsert(connection, budgets, {"name": changed.name, "budget": changed.model_dump_json()})


def _day(moment: float) -> str:
    return datetime.fromtimestamp(max(moment, 0), UTC).date().isoformat()
