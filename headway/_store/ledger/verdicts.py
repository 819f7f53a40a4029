"""What hooks decided, so that they are not asked again."""

from sqlalchemy import Connection

from headway._store import keys
from headway._store.ledger import fence
from headway._types.records import HookVerdict
from headway._types.stored import StoredTurn


def find(connection: Connection, turn: StoredTurn, subject: str) -> HookVerdict | None:
    found = fence.log_of(turn).get(connection, keys.verdict(subject)).get(keys.verdict(subject))
    return found if isinstance(found, HookVerdict) else None


def keep(connection: Connection, turn: StoredTurn, subject: str, verdict: HookVerdict) -> HookVerdict:
    """Stores a verdict and gives it. If the subject has a verdict already, gives that one instead."""
    fence.fenced(connection, turn)
    fence.log_of(turn).append(connection, {keys.verdict(subject): verdict})
    return find(connection, turn, subject) or verdict
