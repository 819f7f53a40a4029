"""Leases, stamps on views, a way for later schemas to admit older workers, and no quotations in shared tables."""

import json
import re

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("headway_turns", sa.Column("run_id", sa.Text))
    op.add_column("headway_turns", sa.Column("stamp", sa.BigInteger))
    op.create_table(
        "headway_leases",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("worker", sa.Text, nullable=False),
    )
    compatibility = op.create_table(
        "headway_compatibility",
        sa.Column("revision", sa.Text, primary_key=True),
        sa.Column("oldest_reader", sa.Text, nullable=False),
    )
    op.bulk_insert(compatibility, [{"revision": revision, "oldest_reader": revision}])
    op.execute("UPDATE headway_observations SET error = ''")
    _rewrite("headway_patterns", "pattern", "rule", r"(?s), last with: .*(?=\. Find the cause before trying again\.$)")
    _rewrite("headway_breakers", "health", "last_error", r"(?s)(?<=^HTTP \d\d\d):.*")


def _rewrite(table: str, column: str, field: str, unwanted: str) -> None:
    connection = op.get_bind()
    for old in connection.scalars(sa.text(f"SELECT {column} FROM {table}")).all():
        fields = json.loads(old)
        new = json.dumps(fields | {field: re.sub(unwanted, "", fields[field])})
        connection.execute(
            sa.text(f"UPDATE {table} SET {column} = :new WHERE {column} = :old"), {"old": old, "new": new}
        )
