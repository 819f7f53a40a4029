"""The observation log, and the anti-pattern index that is learned from it."""

from sqlalchemy import Connection, bindparam, select

from headway._store import schema
from headway._store.database import lock, upsert
from headway._types.observation import Outcome, Pattern
from headway._types.settings import ActionType
from headway.policies.detector import patterns

_log = schema.observations
_index = schema.patterns
_INSERT = _log.insert().returning(_log.c.id)
_TRIM = _log.delete().where(_log.c.id <= bindparam("oldest"))
_LATEST = (
    select(_log.c.at, _log.c.failed)
    .where(_log.c.agent == bindparam("agent"), _log.c.action_type == bindparam("action_type"))
    .order_by(_log.c.id.desc())
    .limit(patterns.LEARNED_FROM)
)
_OF_AGENT = select(_index.c.pattern).where(_index.c.agent == bindparam("agent"))


def observe(
    connection: Connection,
    agent: str,
    conversation_id: str,
    action: ActionType,
    outcome: Outcome,
    now: float,
    tool: str = "",
) -> None:
    """Logs a call's outcome, and updates the pattern for its agent and its kind of action or its tool."""
    if action.bookkeeping:
        return
    subject = patterns.subject(action, tool)
    key = {"agent": agent, "action_type": subject}
    entry = {**key, "conversation_id": conversation_id, "at": now, "failed": outcome.went_wrong, "error": ""}
    newest = connection.execute(_INSERT, entry).scalar_one()
    if newest > patterns.LOG_ENTRIES:
        connection.execute(_TRIM, {"oldest": newest - patterns.LOG_ENTRIES})
    if not outcome.went_wrong and subject not in patterns.warnings(learned(connection, agent, now)):
        return
    lock(connection, "patterns")
    latest = [(at, failed) for at, failed in connection.execute(_LATEST, key)]
    if pattern := patterns.learn(agent, subject, latest):
        upsert(connection, _index, {**key, "pattern": pattern.model_dump_json()})
    else:
        connection.execute(_index.delete().filter_by(**key))


def learned(connection: Connection, agent: str | None, now: float) -> list[Pattern]:
    rows = connection.scalars(_OF_AGENT, {"agent": agent}) if agent else connection.scalars(select(_index.c.pattern))
    return [pattern for row in rows if (pattern := patterns.faded(Pattern.model_validate_json(row), now))]


def forget(connection: Connection, agent: str | None) -> None:
    for table in (_log, _index):  # The log goes too, or the next failure would teach it all again.
        connection.execute(table.delete().where(table.c.agent == agent) if agent else table.delete())
