"""What people were shown, and what they decided."""

from dataclasses import replace

from sqlalchemy import Connection

from headway._store import keys, records, turns
from headway._store.ledger import fence
from headway._types.errors import StoreBehind
from headway._types.operations import Decided
from headway._types.records import Decision, Message, Shown
from headway._types.stored import StoredCall
from headway._types.turn import Pending


def show_call(connection: Connection, stored: StoredCall, shown: Shown) -> None:
    fence.fenced(connection, stored.turn)
    fence.log_of(stored.turn).append(connection, {keys.shown(shown.id): shown})


def decide(connection: Connection, stored: StoredCall, decided: Decided) -> tuple[StoredCall, bool]:
    """Records a person's decision. Gives the call that it covers, and whether the person edited that call."""
    fence.fenced(connection, stored.turn)
    log = fence.log_of(stored.turn)
    key = keys.shown(decided.pending_id)
    shown = log.get(connection, key).get(key)
    if isinstance(shown, Shown):
        if not stored.starts:  # A call that has started keeps the arguments that it started with.
            stored = replace(stored, call=shown.call, attempt=shown.attempt, diff=shown.diff)
    # A call that 0.1 showed has no record. It has the call's own id, and is as the model made it.
    elif decided.pending_id != stored.call.id:
        raise StoreBehind("the call that was approved")
    edited = isinstance(shown, Shown) and shown.edited
    decision = Decision(
        call_id=stored.call.id,
        step=stored.slot.step,
        tool=stored.call.name,
        signature=stored.attempt.signature,
        approved=decided.approved,
        by=decided.by,
        reason=decided.reason,
        arguments=stored.call.arguments if edited else None,
    )
    # The decision may have been made on an ancestor turn, so each ancestor records it too.
    for turn in turns.lineage(connection, stored.turn.id):
        fence.log_of(turn).append(connection, {keys.decision(decided.pending_id): decision})
    return replace(stored, approved=decided.approved), edited


def denial_of(connection: Connection, stored: StoredCall) -> Decision | None:
    """An earlier denial of the same call.

    A denial holds for a turn and its relatives, until the top turn is given new guidance.
    """
    tree = turns.tree(connection, stored.turn)
    denial = None
    for record in records.of_turns(connection, tree, ("decision", "message")):
        match record.body:
            case Decision(approved=False, signature=stored.attempt.signature) as decision:
                denial = decision
            case Message(source="person") if record.turn_id == tree[0]:
                denial = None
    return denial


def shown_calls(connection: Connection, turn_id: str, pending: tuple[Pending, ...]) -> dict[str, Shown]:
    """Finds pending calls as they were shown, by id. They may belong to the turn's sub-agents."""
    turn = turns.get(connection, turn_id)
    if turn is None:
        return {}
    found: dict[str, Shown] = {}
    for relative in turns.open_in_family(connection, turn.root_conversation_id):
        log = fence.log_of(relative)
        if reply := log.last_reply(connection):  # 0.1 stored no `Shown`, so its calls are taken from the reply.
            made = zip(reply.calls, reply.answer.attempts, strict=True)
            found |= {call.id: Shown(id=call.id, call=call, attempt=attempt) for call, attempt in made}
        stored = log.get(connection, *(keys.shown(call.id) for call in pending)).values()
        found |= {body.id: body for body in stored if isinstance(body, Shown)}
    return found


def whole_arguments(connection: Connection, turn_id: str, pending: tuple[Pending, ...]) -> tuple[Pending, ...]:
    """Gives the pending calls with their full arguments in place of previews."""
    shown = shown_calls(connection, turn_id, pending)
    return tuple(c.but(arguments=shown[c.id].call.arguments, partial=False) if c.id in shown else c for c in pending)
