"""How a message enters the store: its place in its conversation's queue, and its turn's opening.

A message can be recorded before any worker has seen it. Its row is then *unopened*: it keeps the message's place, and
holds no text. The worker that opens the turn replaces that row. If the turn never opens, the row is simply removed,
so that the message id is not spent.
"""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection

from headway._store import conversations, deferred, files, keys, leftovers, turns
from headway._store.database import lock
from headway._store.ledger import deferring, fence, lifecycle, withdrawing
from headway._types.errors import Conflict
from headway._types.operations import Place
from headway._types.records import Entry, Message, Redelivery, Reply
from headway._types.requests import another_context, another_text, context_digest
from headway._types.stored import StoredTurn
from headway._types.turn import Turn
from headway.policies.turn import joining


def record_message(connection: Connection, turn: StoredTurn) -> StoredTurn | None:
    """Stores an unopened turn, unless its message is known already.

    If the message asked to be rejected and its conversation is busy, this stores nothing and gives the busy turn.
    """
    lock(connection, turn.root_conversation_id)
    conversations.check_owner(connection, turn.root_conversation_id, turn.view.owner)
    earlier = earlier_copy(connection, turn.view)
    if earlier and not (earlier.spec.unopened and earlier.id == turn.id):
        return None
    if earlier:  # The row is from an earlier workflow with the same id, or from an earlier try at opening this one.
        turns.remove(connection, turn.id)
    elif turn.spec.if_busy == "reject":
        queue = turns.queue_of(connection, turn.view.conversation_id)
        if busy_with := joining.busy_with(turn.view.agent, turn.spec.context, queue):
            return busy_with
    _add(connection, turn)
    if turn.spec.if_busy == "interrupt":
        withdrawing.withdraw_all(connection, turn.root_conversation_id)
    return None


def add_message_files(
    connection: Connection, conversation_id: str, owner: str | None, contents: Mapping[str, bytes]
) -> None:
    """Stores a message's files, ahead of the message. They are the owner's even if the message never follows."""
    lock(connection, conversation_id)
    conversations.enter(connection, conversation_id, owner, agent=None)
    files.add(connection, conversation_id, contents)


def withdraw_turn(connection: Connection, turn: StoredTurn) -> None:
    """Forgets a turn that has not begun."""
    lock(connection, turn.root_conversation_id)
    state = turns.state_of(connection, turn.id)
    if state and state.phase == "queued":
        lifecycle.remove(connection, turn)


def open_turn(connection: Connection, turn: StoredTurn) -> StoredTurn:
    """Gives the turn that answers this message: this one, an earlier copy, or one that has taken the message.

    Raises `Conflict` if the message id or the workflow id was used for something else.
    """
    lock(connection, turn.root_conversation_id)
    conversations.check_owner(connection, turn.root_conversation_id, turn.view.owner)
    answering = _open(connection, turn)
    if answering.id != turn.id and turn.view.owner:
        leftovers.add(connection, turn.view.owner, turn.id, turn.namespace)
    return answering


def _open(connection: Connection, turn: StoredTurn) -> StoredTurn:
    if taker := turns.taker_of(connection, turn.view.conversation_id, turn.view.message_id):
        _check_same_context(turn, taker)
        turns.mark_joined(connection, turn.id)  # The row stays, since a lost workflow task may be run again.
        return taker
    earlier = turns.earlier_copy(connection, turn.view)
    if earlier and earlier.spec.unopened and earlier.id == turn.id:
        turns.remove(connection, turn.id)
        earlier = turns.earlier_copy(connection, turn.view)
    if earlier is None:
        _add(connection, turn)
        return turn
    _check_same_message(turn, earlier)
    if earlier.id == turn.id and not earlier.view.status.ended:
        if earlier.namespace and turn.namespace and earlier.namespace.id != turn.namespace.id:
            raise joining.on_another_server(earlier, turn.namespace)
        if earlier.spec.settings.chain:
            return earlier
        # An earlier try stored the turn but could not set it up.
        turns.set_spec(connection, turn.id, turn.spec, turn.message)
        return turn
    if (earlier.id, earlier.started_at) != (turn.id, turn.started_at):
        fence.log_of(earlier).append(connection, {keys.redelivery(turn.started_at): Redelivery(workflow_id=turn.id)})
    return earlier


def earlier_copy(connection: Connection, view: Turn) -> StoredTurn | None:
    """The turn that has taken this message, or else the one with its message id or its workflow id."""
    return turns.taker_of(connection, view.conversation_id, view.message_id) or turns.earlier_copy(connection, view)


def import_turn(
    connection: Connection, turn: StoredTurn, entries: Sequence[Entry], contents: Mapping[str, bytes]
) -> None:
    """Stores an ended turn that holds messages from elsewhere. Repeating the same import does nothing."""
    conversation_id = turn.view.conversation_id
    lock(connection, conversation_id)
    conversations.check_owner(connection, conversation_id, turn.view.owner)
    earlier = turns.get(connection, turn.id)
    if earlier and earlier.fingerprint == turn.fingerprint:
        return
    if turns.latest_of(connection, conversation_id):
        raise Conflict(f"the conversation {conversation_id} has begun, and only an empty one takes an import")
    _add(connection, turn)
    files.add(connection, conversation_id, contents)
    if entries:
        fence.log_of(turn).insert(connection, {_key_of(entry, number): entry for number, entry in enumerate(entries)})
    lifecycle.set_view(connection, turn, turn.view)


def _key_of(entry: Entry, number: int) -> str:
    if isinstance(entry, Message):
        return keys.note(f"imported-{number}")
    return keys.reply(entry.step) if isinstance(entry, Reply) else keys.result(entry.call_id)


def take_place(connection: Connection, turn: StoredTurn) -> Place:
    """Gives the turn's place in the queue. If it is first, it becomes active and its message joins the transcript."""
    phase = fence.fenced(connection, turn).phase
    if phase == "joined":
        return Place(joined=True)
    first = turns.head(connection, turn.view.conversation_id)
    if first != turn.id:
        return Place(behind=first)
    turns.activate(connection, turn.id)
    if turn.spec.if_busy == "interrupt" and phase == "queued":
        withdrawing.withdraw_all(connection, turn.root_conversation_id)  # The interrupted turns may have added more.
    if (turn.message or turn.spec.files) and not turn.spec.result_of:
        message = Message(text=turn.message, files=turn.spec.files, message_id=turn.view.message_id)
        fence.log_of(turn).append(connection, {keys.MESSAGE: message})
        return Place(arrived=deferring.due_for(connection, turn))
    return Place()


def _add(connection: Connection, turn: StoredTurn) -> None:
    view = turn.view
    # Neither a deferred call's outcome nor a sub-agent may bring a deleted conversation back.
    if turn.spec.result_of and deferred.get(connection, turn.spec.result_of) is None:
        raise Conflict("the call that this turn was started for has been deleted")
    if turn.parent_id is None:
        conversations.enter(connection, view.conversation_id, view.owner, view.agent)
    elif turns.state_of(connection, turn.parent_id) is None:
        raise Conflict("the turn that started this sub-agent has been deleted")
    elif conversations.is_listed(connection, view.conversation_id):
        raise Conflict(f"the id of this sub-agent's conversation, {view.conversation_id}, is taken")
    turns.add(connection, turn)


def _check_same_message(turn: StoredTurn, earlier: StoredTurn) -> None:
    new = turn.view
    old = earlier.view
    if (new.conversation_id, new.message_id) != (old.conversation_id, old.message_id):
        raise Conflict(f"the workflow id {new.turn_id} was used for another message; choose a new one")
    if turn.fingerprint != earlier.fingerprint:
        raise another_text(new.message_id)
    _check_same_context(turn, earlier)


def _check_same_context(turn: StoredTurn, earlier: StoredTurn) -> None:
    if context_digest(turn.spec.context) != context_digest(earlier.spec.context):
        raise another_context(turn.view.message_id)
