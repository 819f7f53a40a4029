"""Leases, stamps on views, and a way for later schemas to admit older workers."""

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
