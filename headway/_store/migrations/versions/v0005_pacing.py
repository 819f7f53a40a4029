"""The pace of each model, and the line of turns that wait for it."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "headway_paces",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("pace", sa.Text, nullable=False),
    )
    op.create_table(
        "headway_line",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("turn_id", "model")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("account_key", "model_key", "namespace")),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("since", "not_before", "expires_at")),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("failures", "calls")),
    )
    op.create_index("headway_line_in_order", "headway_line", ["model_key", "since"])
    op.execute("INSERT INTO headway_compatibility (revision, oldest_reader) VALUES ('0005', '0004')")
