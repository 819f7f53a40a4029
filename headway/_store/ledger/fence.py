"""What every write to a turn does first: take the lock, and then look."""

from sqlalchemy import Connection

from headway._store import turns
from headway._store.database import lock
from headway._store.records import Log
from headway._types.errors import StoreBehind, TurnEnded
from headway._types.stored import StoredTurn


def log_of(turn: StoredTurn) -> Log:
    return Log(turn.view.conversation_id, turn.id)


def locked(connection: Connection, turn: StoredTurn) -> turns.TurnState:
    """One lock covers a conversation with its sub-agents', so record ids rise in the order that readers see them."""
    lock(connection, turn.root_conversation_id)
    if (standing := turns.state_of(connection, turn.id)) is None:
        raise StoreBehind("the turn itself")
    return standing


def fenced(connection: Connection, turn: StoredTurn) -> turns.TurnState:
    if (standing := locked(connection, turn)).phase == "ended":
        raise TurnEnded(turn.id)
    return standing
