"""The outbox of wake-ups, deferred calls, each turn's namespace, and indexes for finding turns."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_VIEW_FIELDS = {
    "sqlite": {"status": "json_extract(view, '$.status')", "agent": "json_extract(view, '$.agent')"},
    "postgresql": {
        "status": """substring(view from '"status": ?"([A-Z_]+)", ?"revision": ?[0-9]')""",
        "agent": r"""substring(view from '"agent": ?"(([^"\\]|\\.)*)"')""",
    },
}


def upgrade() -> None:
    op.create_table(
        "headway_wakeups",
        sa.Column("id", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("turn_id", "signal", "payload")),
        sa.Column("lease", sa.Text),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
    )
    op.create_index("headway_wakeups_by_time", "headway_wakeups", ["due_at"])
    op.create_table(
        "headway_deferred",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("conversation_id", sa.Text, nullable=False),
        sa.Column("is_open", sa.Boolean, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("result", sa.Text),
    )
    op.create_index("headway_deferred_by_conversation", "headway_deferred", ["conversation_id", "is_open"])
    op.add_column("headway_identity", sa.Column("token_key", sa.Text))
    op.execute(sa.text("UPDATE headway_identity SET token_key = :key").bindparams(key=secrets.token_hex(32)))
    op.add_column("headway_turns", sa.Column("namespace_id", sa.Text))
    op.add_column("headway_turns", sa.Column("namespace", sa.Text))
    op.create_index("headway_turns_by_age", "headway_turns", ["phase", "updated_at"])
    op.create_index("headway_file_uses_by_age", "headway_file_uses", ["at"])
    connection = op.get_bind()
    for name, field in _VIEW_FIELDS[connection.dialect.name].items():
        connection.exec_driver_sql(f"CREATE INDEX headway_turns_by_{name} ON headway_turns (({field}), started_at)")
    op.execute("INSERT INTO headway_compatibility (revision, oldest_reader) VALUES ('0006', '0005')")
