"""The commands that show what was used, and set what may be."""

import time

from headway._cli.output import Exit, note, say_json, say_table
from headway._cli.store import workers_store
from headway._cli.turns import limits_of
from headway._setup.project import Project
from headway._types.errors import parse
from headway._types.spending import BudgetLimits, UsageRow

_BAR_CELLS = 24


async def budget(project: Project, name: str, limits: list[str] | None, as_json: bool) -> int:
    wanted = parse(BudgetLimits, {**limits_of(limits), "name": name}, "cannot set the budget")
    async with workers_store(project) as store:
        found = await (store.set_budget(wanted) if limits else store.budget(name))
    if as_json:
        say_json(found.model_dump(mode="json"))
    else:
        rows = [
            ("max_cost_usd", found.cost_usd, found.max_cost_usd),
            ("max_total_tokens", found.total_tokens, found.max_total_tokens),
        ]
        say_table(("limit", "used", "of"), rows)
        if found.unpriced:
            note(f"The cost leaves out replies with no known price, from {', '.join(found.unpriced)}.")
    return Exit.COMPLETED


async def usage(project: Project, by: str, since: float | None, as_json: bool) -> int:
    async with workers_store(project) as store:
        rows = await store.usage(by, None if since is None else time.time() - since * 86400)
    if as_json:
        say_json([row.model_dump(mode="json") for row in rows])
    elif rows:
        _say_with_bars(by, rows)
    else:
        note("Nothing has been used.")
    return Exit.COMPLETED


def _say_with_bars(by: str, rows: list[UsageRow]) -> None:
    by_cost = not any(row.unpriced_requests for row in rows) and any(row.cost_usd for row in rows)
    sizes = [
        (row.cost_usd or 0) if by_cost else row.input_tokens + row.output_tokens + row.estimated_tokens for row in rows
    ]
    bars = ("█" * round(_BAR_CELLS * size / (max(sizes) or 1)) for size in sizes)
    say_table(
        (by.replace("label:", "", 1), "requests", "input", "output", "cost", "by cost" if by_cost else "by tokens"),
        (
            (row.key, f"{row.model_requests:,}", f"{row.input_tokens:,}", f"{row.output_tokens:,}", _cost(row), bar)
            for row, bar in zip(rows, bars, strict=True)
        ),
    )
    if unpriced := sum(row.unpriced_requests for row in rows):
        note(f"The cost leaves out {unpriced:,} request(s) with no known price.")


def _cost(row: UsageRow) -> str | None:
    return None if row.cost_usd is None else f"${row.cost_usd:,.4f}{'+' if row.unpriced_requests else ''}"
