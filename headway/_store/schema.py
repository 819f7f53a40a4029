"""The tables as they are now. A change here needs a migration, and a test compares the two."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

REVISION = "0008"

metadata = MetaData()
_Serial = BigInteger().with_variant(Integer, "sqlite")

identity = Table(
    "headway_identity",
    metadata,
    Column("id", Text, primary_key=True),
    Column("token_key", Text),  # Signs calls' tokens. Unlike the id, it never leaves the store.
)

turns = Table(
    "headway_turns",
    metadata,
    Column("id", Text, primary_key=True),
    Column("conversation_id", Text, nullable=False),
    Column("message_id", Text, nullable=False),
    Column("root_conversation_id", Text, nullable=False),  # A sub-agent's turn is deleted with its ancestor's.
    Column("parent_id", Text),
    Column("fingerprint", Text, nullable=False),
    Column("phase", Text, nullable=False),  # queued, active or ended; joined once another turn has its message.
    Column("started_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("message", Text, nullable=False),  # `message`, `brief` and `view` are JSON, which can hold a NUL.
    Column("brief", Text, nullable=False),  # The `TurnSpec`, apart from what is in `definition`.
    Column("view", Text, nullable=False),  # The `Turn`.
    Column("run_id", Text),  # With the stamp, it says how new the view and the settings are.
    Column("stamp", BigInteger),
    Column("namespace_id", Text),  # Where its workflow runs.
    Column("namespace", Text),
    Column("definition", Text),  # A digest in `definitions`, or None if `brief` is whole.
    Index("headway_turns_by_definition", "definition"),
    Index("headway_turns_by_message", "conversation_id", "message_id", unique=True),
    Index("headway_turns_by_phase", "conversation_id", "phase", "started_at"),
    Index("headway_turns_by_root", "root_conversation_id"),
    Index("headway_turns_by_start", "started_at"),
    Index("headway_turns_by_age", "phase", "updated_at"),
)

definitions = Table(
    "headway_definitions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("body", Text, nullable=False),
)

# Two more indexes on `turns` are over these fields of a view, which every version of headway keeps up to date.
# PostgreSQL's JSON functions refuse a text with a NUL in it, so there the fields are found by pattern.
VIEW_FIELDS = {
    "sqlite": {"status": "json_extract(view, '$.status')", "agent": "json_extract(view, '$.agent')"},
    "postgresql": {
        "status": """substring(view from '"status": ?"([A-Z_]+)", ?"revision": ?[0-9]')""",
        "agent": r"""substring(view from '"agent": ?"(([^"\\]|\\.)*)"')""",
    },
}

# Sub-agents' conversations have no row. A trigger adds the row for a turn that a 0.2 worker stores.
conversations = Table(
    "headway_conversations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text),
    Column("agent", Text, nullable=False),  # Of its latest turn.
    Column("updated_at", Double, nullable=False),
    Column("replaced_by", Text),  # The latest version of a conversation that has been rewound.
    Index("headway_conversations_by_replacement", "replaced_by"),
    Index("headway_conversations_by_owner", "owner", "updated_at", "id"),
    Index("headway_conversations_by_time", "updated_at", "id"),
)

# Workflows that hold an owner's words, and that no turn in the store names. `forget` deletes them from Temporal.
leftovers = Table(
    "headway_leftovers",
    metadata,
    Column("owner_digest", Text, primary_key=True),
    Column("turn_id", Text, primary_key=True),
    Column("namespace_id", Text),
    Column("namespace", Text),
    Column("at", Double, nullable=False),
    Index("headway_leftovers_by_age", "at"),
)

records = Table(
    "headway_records",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("conversation_id", Text, nullable=False),
    Column("turn_id", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("body", Text, nullable=False),
    Index("headway_records_by_key", "key", "turn_id", unique=True),
    Index("headway_records_by_turn", "turn_id", "id"),
    Index("headway_records_by_kind", "conversation_id", "kind", "id"),
    sqlite_autoincrement=True,
)

breakers = Table(
    "headway_breakers",
    metadata,
    Column("key", Text, primary_key=True),
    Column("expires_at", Double, nullable=False),
    Column("health", Text, nullable=False),
)

observations = Table(
    "headway_observations",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("agent", Text, nullable=False),
    Column("action_type", Text, nullable=False),
    Column("conversation_id", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("failed", Boolean, nullable=False),
    Column("error", Text, nullable=False),
    Index("headway_observations_by_type", "agent", "action_type", "id"),
    sqlite_autoincrement=True,
)

patterns = Table(
    "headway_patterns",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("action_type", Text, primary_key=True),
    Column("pattern", Text, nullable=False),
)

leases = Table(
    "headway_leases",
    metadata,
    Column("id", Text, primary_key=True),
    Column("expires_at", Double, nullable=False),
    Column("worker", Text, nullable=False),
)

# The outbox. A row that names a lease is held back for as long as that lease lives.
wakeups = Table(
    "headway_wakeups",
    metadata,
    Column("id", Text, primary_key=True),
    Column("turn_id", Text, nullable=False),
    Column("signal", Text, nullable=False),
    Column("payload", Text, nullable=False),
    Column("lease", Text),
    Column("due_at", Double, nullable=False),
    Column("attempts", Integer, nullable=False),
    Index("headway_wakeups_by_time", "due_at"),
)

deferred = Table(
    "headway_deferred",
    metadata,
    Column("id", Text, primary_key=True),
    Column("conversation_id", Text, nullable=False),  # The top turn's.
    Column("is_open", Boolean, nullable=False),
    Column("body", Text, nullable=False),  # The `DeferredCall`.
    Column("result", Text),  # A `Given`, encrypted, until a turn has taken it.
    Index("headway_deferred_by_conversation", "conversation_id", "is_open"),
)

# Each migration adds a row. A migration that only adds things names an older revision, whose workers can go on.
compatibility = Table(
    "headway_compatibility",
    metadata,
    Column("revision", Text, primary_key=True),
    Column("oldest_reader", Text, nullable=False),
)

files = Table(
    "headway_files",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

# A file is deleted with the last conversation that uses it.
file_uses = Table(
    "headway_file_uses",
    metadata,
    Column("conversation_id", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("at", Double, nullable=False),
    Index("headway_file_uses_by_digest", "digest"),
    Index("headway_file_uses_by_age", "at"),
)

budgets = Table(
    "headway_budgets",
    metadata,
    Column("name", Text, primary_key=True),
    Column("budget", Text, nullable=False),
)

# A row for each day, agent, model and set of labels. The key is their digest.
usage = Table(
    "headway_usage",
    metadata,
    Column("key", Text, primary_key=True),
    Column("day", Text, nullable=False),
    Column("agent", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("labels", Text, nullable=False),
    Column("model_requests", BigInteger, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("cached_tokens", BigInteger, nullable=False),
    Column("estimated_tokens", BigInteger, nullable=False),
    Column("cost_usd", Double, nullable=False),
    Column("unpriced_requests", BigInteger, nullable=False),
)

paces = Table(
    "headway_paces",
    metadata,
    Column("key", Text, primary_key=True),
    Column("expires_at", Double, nullable=False),
    Column("pace", Text, nullable=False),
)

# A row for each turn that waits and each model that could answer it.
wait_list = Table(
    "headway_line",
    metadata,
    Column("turn_id", Text, primary_key=True),
    Column("model", Text, primary_key=True),
    Column("account_key", Text, nullable=False),
    Column("model_key", Text, nullable=False),
    Column("namespace", Text, nullable=False),
    Column("since", Double, nullable=False),
    Column("not_before", Double, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("calls", Integer, nullable=False),  # How often the turn has been woken for this model.
    Column("expires_at", Double, nullable=False),
    Index("headway_line_in_order", "model_key", "since"),
)
