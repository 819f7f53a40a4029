"""A row for each conversation, with its owner, and the workflows that `forget` must find."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_AGENT_IN = {
    "sqlite": "coalesce(json_extract({0}.view, '$.agent'), '')",
    "postgresql": r"""coalesce(substring({0}.view from '"agent": ?("([^"\\]|\\.)*")')::json #>> '{{}}', '')""",
}
_LIST_THE_STORED = """
INSERT INTO headway_conversations (id, agent, updated_at)
SELECT conversation_id, (
    SELECT {agent} FROM headway_turns AS latest WHERE latest.conversation_id = every.conversation_id
    ORDER BY started_at DESC LIMIT 1
), max(updated_at)
FROM headway_turns AS every WHERE parent_id IS NULL GROUP BY conversation_id
"""
# 0.2's workers know nothing of the new table, and go on storing turns during an upgrade.
_LIST_THE_NEW = """
INSERT INTO headway_conversations (id, agent, updated_at) VALUES (NEW.conversation_id, {agent}, NEW.updated_at)
ON CONFLICT (id) DO NOTHING;
"""
_WHEN = "AFTER INSERT ON headway_turns FOR EACH ROW WHEN (NEW.parent_id IS NULL AND NEW.namespace_id IS NULL)"
_TRIGGER = {
    "sqlite": [f"CREATE TRIGGER headway_list_conversation {_WHEN} BEGIN {{insert}} END"],
    "postgresql": [
        "CREATE FUNCTION headway_list_conversation() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT "
        "AS $$ BEGIN {insert} RETURN NULL; END $$",
        f"CREATE TRIGGER headway_list_conversation {_WHEN} EXECUTE FUNCTION headway_list_conversation()",
    ],
}


def upgrade() -> None:
    op.create_table(
        "headway_conversations",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False),
        sa.Column("replaced_by", sa.Text),
    )
    connection = op.get_bind()
    agent_in = _AGENT_IN[connection.dialect.name]
    for statement in _TRIGGER[connection.dialect.name]:  # First, since it holds other writers up until the commit.
        connection.exec_driver_sql(statement.format(insert=_LIST_THE_NEW.format(agent=agent_in.format("NEW"))))
    connection.exec_driver_sql(_LIST_THE_STORED.format(agent=agent_in.format("latest")))
    op.create_index("headway_conversations_by_owner", "headway_conversations", ["owner", "updated_at", "id"])
    op.create_index("headway_conversations_by_time", "headway_conversations", ["updated_at", "id"])
    op.create_index("headway_conversations_by_replacement", "headway_conversations", ["replaced_by"])
    op.create_table(
        "headway_leftovers",
        sa.Column("owner_digest", sa.Text, primary_key=True),
        sa.Column("turn_id", sa.Text, primary_key=True),
        sa.Column("namespace_id", sa.Text),
        sa.Column("namespace", sa.Text),
        sa.Column("at", sa.Double, nullable=False),
    )
    op.create_index("headway_leftovers_by_age", "headway_leftovers", ["at"])
    op.execute("INSERT INTO headway_compatibility (revision, oldest_reader) VALUES ('0007', '0005')")
