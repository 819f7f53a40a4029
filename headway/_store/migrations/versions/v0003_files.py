"""Pictures and PDFs."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "headway_files",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "headway_file_uses",
        sa.Column("conversation_id", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
    )
    op.create_index("headway_file_uses_by_digest", "headway_file_uses", ["digest"])
    op.execute("INSERT INTO headway_compatibility (revision, oldest_reader) VALUES ('0003', '0003')")
