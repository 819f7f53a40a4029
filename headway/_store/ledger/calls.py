"""A tool call: claimed before it runs, answered once, and its real result kept whenever that comes."""

import time
from dataclasses import dataclass

from sqlalchemy import Connection

from headway._store import keys, learning, leases, turns
from headway._store.ledger import fence
from headway._types.claims import Claimed, Finished, Lost, StillRunning
from headway._types.errors import StoreBehind
from headway._types.observation import Outcome
from headway._types.operations import CallPosition, CallResult
from headway._types.records import Body, FullResult, Holder, LateResult, Reply, Result, Started, call_id
from headway._types.stored import StoredCall, StoredTurn
from headway._types.turn import Pending
from headway.policies.turn import effects


@dataclass(frozen=True)
class Late:
    """The call had been given up. Its result is kept beside that answer, and these open turns should hear of it."""

    answered: CallResult
    open_turns: tuple[str, ...]


def read_call(connection: Connection, turn: StoredTurn, slot: CallPosition) -> StoredCall:
    result_key = keys.result(call_id(turn.id, slot))
    found = fence.log_of(turn).get(connection, keys.reply(slot.step), result_key)
    if not isinstance(reply := found.get(keys.reply(slot.step)), Reply):
        raise StoreBehind(f"the reply of step {slot.step}")
    return StoredCall(turn, slot, reply, result if isinstance(result := found.get(result_key), Result) else None)


def claim_call(
    connection: Connection, asked: StoredCall, holder: Holder
) -> Claimed | Finished[CallResult] | StillRunning | Lost:
    """A holder that asks again is told whether the call is still its own."""
    fence.fenced(connection, asked.turn)
    log, own_id, next_step = fence.log_of(asked.turn), asked.call.id, keys.reply(asked.slot.step + 1)
    start_keys = [keys.started(own_id, start + 1) for start in range(effects.MAX_STARTS)]
    found = log.get(connection, keys.result(own_id), next_step, *start_keys)
    if isinstance(result := found.get(keys.result(own_id)), Result):
        return Finished(result.ran)
    if next_step in found:  # The workflow gave it up, and went on.
        return Finished(CallResult(outcome=Outcome(failed=True)))
    starts = [body for key in start_keys if isinstance(body := found.get(key), Started)]
    if starts and starts[-1].holder == holder:
        return Claimed(len(starts) - 1)
    if starts and leases.is_at_work(connection, starts[-1].holder):
        return StillRunning()
    if len(starts) >= effects.starts_allowed(asked.contract.effect):
        return Lost(len(starts))
    started = Started(call_id=own_id, tool=asked.call.name, preview=asked.attempt.preview, holder=holder)
    log.insert(connection, {start_keys[len(starts)]: started})
    return Claimed(len(starts))


def answer_call(connection: Connection, asked: StoredCall, result: Result, whole: str | None = None) -> CallResult:
    """For an answer that no tool gave. The first answer stands."""
    fence.fenced(connection, asked.turn)
    return (_earlier(connection, asked) or _keep(connection, asked, result, whole)).ran


def finish_call(connection: Connection, asked: StoredCall, result: Result, whole: str | None) -> CallResult | Late:
    """For what a tool gave, which is a fact however late it comes."""
    ended = fence.locked(connection, asked.turn).phase == "ended"
    earlier = _earlier(connection, asked)
    if not earlier and not ended:
        view, outcome = asked.turn.view, result.ran.outcome
        learning.observe(connection, view.agent, view.conversation_id, asked.attempt.action, outcome, time.time())
        return _keep(connection, asked, result, whole).ran
    answered = (earlier or result).ran
    if (earlier and not answered.unknown) or not effects.matters_late(asked.contract.effect):
        return answered
    return Late(answered, _keep_late(connection, asked, result, whole))


def unknown_calls(connection: Connection, turn: StoredTurn) -> tuple[str, ...]:
    """The calls whose unknown outcomes stopped a turn in its last step."""
    log = fence.log_of(turn)
    calls = reply.calls if (reply := log.last_reply(connection)) else ()
    found = log.get(connection, *(keys.result(call.id) for call in calls)).values()
    return tuple(each for body in found if isinstance(body, Result) and body.ran.stop for each in body.ran.unknown)


def whole_arguments(connection: Connection, turn_id: str, pending: tuple[Pending, ...]) -> tuple[Pending, ...]:
    """A pending call is in the last reply of an open turn, which may be a sub-agent's."""
    turn = turns.get(connection, turn_id)
    family = turns.open_in_family(connection, turn.root_conversation_id) if turn else []
    replies = filter(None, (fence.log_of(each).last_reply(connection) for each in family))
    whole = {call.id: call.arguments for reply in replies for call in reply.calls}
    return tuple(call.but(arguments=whole[call.id], partial=False) if call.id in whole else call for call in pending)


def _earlier(connection: Connection, asked: StoredCall) -> Result | None:
    found = fence.log_of(asked.turn).get(connection, keys.result(asked.call.id))
    return next((body for body in found.values() if isinstance(body, Result)), None)


def _keep(connection: Connection, asked: StoredCall, result: Result, whole: str | None) -> Result:
    fence.log_of(asked.turn).insert(connection, {**_in_full(asked, whole), keys.result(asked.call.id): result})
    return result


def _keep_late(connection: Connection, asked: StoredCall, result: Result, whole: str | None) -> tuple[str, ...]:
    late = LateResult(
        call_id=asked.call.id,
        tool=asked.call.name,
        preview=asked.attempt.preview,
        text=result.text,
        failed=result.ran.outcome.failed,
    )
    still_open = []
    turn = turns.get(connection, asked.turn.id)
    while turn:
        fence.log_of(turn).append(connection, {**_in_full(asked, whole), keys.late_result(late.call_id): late})
        still_open += [] if turn.view.status.ended else [turn.id]
        turn = turns.get(connection, turn.parent_id) if turn.parent_id else None
    return tuple(still_open)


def _in_full(asked: StoredCall, whole: str | None) -> dict[str, Body]:
    return {} if whole is None else {keys.whole_result(asked.call.id): FullResult(text=whole)}
