"""What every write to a turn does first: take the conversation's lock, and then check the turn's state."""

from sqlalchemy import Connection

from headway._store import turns
from headway._store.database import lock
from headway._store.records import Log
from headway._types.errors import StoreBehind, TurnEnded
from headway._types.stored import StoredTurn


def log_of(turn: StoredTurn) -> Log:
    return Log(turn.view.conversation_id, turn.id)


def locked(connection: Connection, turn: StoredTurn) -> turns.TurnState:
    """Takes the conversation's lock, and gives the turn's state.

    One lock covers a conversation and its sub-agents, so that record ids rise in the order that readers see them.
    """
    lock(connection, turn.root_conversation_id)
    state = turns.state_of(connection, turn.id)
    if state is None:
        raise StoreBehind("the turn itself")
    return state


def fenced(connection: Connection, turn: StoredTurn) -> turns.TurnState:
    """Like `locked`, but raises `TurnEnded` if the turn has ended."""
    state = locked(connection, turn)
    if state.phase == "ended":
        raise TurnEnded(turn.id)
    return state
