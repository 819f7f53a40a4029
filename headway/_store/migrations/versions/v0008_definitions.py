"""An agent's instructions and tools, stored once for all the turns that share them."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "headway_definitions",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.add_column("headway_turns", sa.Column("definition", sa.Text))
    op.create_index("headway_turns_by_definition", "headway_turns", ["definition"])
    op.execute("INSERT INTO headway_compatibility (revision, oldest_reader) VALUES ('0008', '0005')")
