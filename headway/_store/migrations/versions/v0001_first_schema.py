"""The first schema."""

import secrets
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def upgrade() -> None:
    serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")

    identity = op.create_table("headway_identity", sa.Column("id", sa.Text, primary_key=True))
    op.bulk_insert(identity, [{"id": secrets.token_hex(6)}])

    op.create_table(
        "headway_turns",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("parent_id", sa.Text),
        *_required(sa.Text, "conversation_id", "message_id", "root_conversation_id", "fingerprint", "phase"),
        *_required(sa.Double, "started_at", "updated_at"),
        *_required(sa.Text, "view", "brief", "message"),
    )
    op.create_index("headway_turns_by_message", "headway_turns", ["conversation_id", "message_id"], unique=True)
    op.create_index("headway_turns_by_phase", "headway_turns", ["conversation_id", "phase", "started_at"])
    op.create_index("headway_turns_by_root", "headway_turns", ["root_conversation_id"])
    op.create_index("headway_turns_by_start", "headway_turns", ["started_at"])

    op.create_table(
        "headway_records",
        sa.Column("id", serial, primary_key=True),
        *_required(sa.Text, "conversation_id", "turn_id", "key", "kind", "body"),
        sqlite_autoincrement=True,
    )
    op.create_index("headway_records_by_key", "headway_records", ["key", "turn_id"], unique=True)
    op.create_index("headway_records_by_turn", "headway_records", ["turn_id", "id"])
    op.create_index("headway_records_by_kind", "headway_records", ["conversation_id", "kind", "id"])

    op.create_table(
        "headway_breakers",
        sa.Column("key", sa.Text, primary_key=True),
        *_required(sa.Double, "expires_at"),
        *_required(sa.Text, "health"),
    )

    op.create_table(
        "headway_observations",
        sa.Column("id", serial, primary_key=True),
        *_required(sa.Text, "agent", "action_type", "conversation_id", "error"),
        *_required(sa.Double, "at"),
        *_required(sa.Boolean, "failed"),
        sqlite_autoincrement=True,
    )
    op.create_index("headway_observations_by_type", "headway_observations", ["agent", "action_type", "id"])

    op.create_table(
        "headway_patterns",
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("action_type", sa.Text, primary_key=True),
        *_required(sa.Text, "pattern"),
    )
