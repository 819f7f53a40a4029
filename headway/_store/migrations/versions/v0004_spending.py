"""Named budgets, and usage by day. Requests that are stored already count on the day that their turn began."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_TOKENS = ("input_tokens", "output_tokens", "cached_tokens")
_COUNTS = ("model_requests", *_TOKENS, "estimated_tokens", "unpriced_requests")
_REQUESTS = sa.text(
    "SELECT t.started_at, t.view, r.body FROM headway_records r JOIN headway_turns t ON t.id = r.turn_id"
    " WHERE r.kind = 'response'"
).execution_options(yield_per=1000)


def upgrade() -> None:
    op.create_table(
        "headway_budgets", sa.Column("name", sa.Text, primary_key=True), sa.Column("budget", sa.Text, nullable=False)
    )
    usage = op.create_table(
        "headway_usage",
        sa.Column("key", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("day", "agent", "model", "labels")),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in _COUNTS),
        sa.Column("cost_usd", sa.Double, nullable=False),
    )
    op.bulk_insert(usage, list(_used_so_far()))
    op.execute("INSERT INTO headway_compatibility (revision, oldest_reader) VALUES ('0004', '0004')")


def _used_so_far() -> Iterator[dict[str, Any]]:
    totals: defaultdict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for started_at, view, body in op.get_bind().execute(_REQUESTS):
        row = json.loads(body)
        day = datetime.fromtimestamp(started_at, UTC).date().isoformat()
        amounts = {name: row.get(name) or 0 for name in (*_TOKENS, "cost_usd")}
        unpriced = row.get("cost_usd") is None and row["outcome"] not in ("failed", "lost")
        group = (day, json.loads(view)["agent"], f"{row['provider']}/{row['model']}")
        totals[group].update(amounts | {"model_requests": 1, "unpriced_requests": int(unpriced)})
    for number, ((day, agent, model), sums) in enumerate(totals.items()):
        group_fields = {"key": f"earlier-{number}", "day": day, "agent": agent, "model": model, "labels": "{}"}
        yield group_fields | {name: sums[name] for name in (*_COUNTS, "cost_usd")}
