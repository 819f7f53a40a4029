"""The ledger's part in a tool call.

A call is claimed before it runs, and is answered once. Its real result is kept even if that comes late.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from headway._store import database, deferred, files, keys, learning, records, turns, wakeups
from headway._store.ledger import fence, work
from headway._types import temporal_names as names
from headway._types.claims import AlreadyPending, Claimed, Finished, Lost, Running, Unapproved, Unclaimed
from headway._types.deferred import deferred_id
from headway._types.errors import StoreBehind
from headway._types.observation import CallPosition, Outcome
from headway._types.operations import CallResult
from headway._types.records import (
    Body,
    FullResult,
    Holder,
    LateResult,
    Progress,
    Reply,
    Result,
    Started,
    WantsApproval,
    Withheld,
    call_id,
)
from headway._types.settings import Contract
from headway._types.stored import StoredCall, StoredTurn
from headway.policies.turn import deferral, effects

# A withheld result is one that the tool gave and `after_call` has yet to pass.
CallState = Claimed | Running | Finished[CallResult] | Lost | Unapproved | Withheld | AlreadyPending


@dataclass(frozen=True)
class Late:
    """The call had been given up, so its result is kept beside `answered`, the result that it was given then."""

    answered: CallResult


def read_call(connection: Connection, turn: StoredTurn, slot: CallPosition) -> StoredCall:
    own_id = call_id(turn.id, slot)
    wanted = keys.reply(slot.step), keys.result(own_id), keys.withheld(own_id), keys.started(own_id, 1)
    found = fence.log_of(turn).get(connection, *wanted)
    reply, result, withheld, first_start = map(found.get, wanted)
    if not isinstance(reply, Reply):
        raise StoreBehind(f"the reply of step {slot.step}")
    call = reply.calls[slot.position]
    attempt = reply.answer.attempts[slot.position]
    contract = reply.answer.contracts.get(call.name) or turn.spec.settings.contracts.get(call.name, Contract())
    starts = 0
    if isinstance(first_start, Started):  # Every later start runs the call as it ran the first time.
        if first_start.arguments is not None:
            call = call.but(arguments=first_start.arguments, source=first_start.source)
        attempt = attempt.but(preview=first_start.preview, signature=first_start.signature or attempt.signature)
        contract = contract.but(effect=first_start.effect or contract.effect)
        starts = len(work.starts_of(connection, _work_of(turn, own_id)))
    return StoredCall(
        turn=turn,
        slot=slot,
        reply=reply,
        result=result if isinstance(result, Result) else None,
        call=call,
        attempt=attempt,
        contract=contract,
        starts=starts,
        withheld=withheld if isinstance(withheld, Withheld) else None,
    )


def claim_call(connection: Connection, stored: StoredCall, holder: Holder, undone: int = 0) -> CallState:
    """Claims a call for `holder`, or says why the holder may not run it.

    `undone` counts the starts that are known to have had no effect. A holder may ask again, to check that it still has
    the claim.
    """
    fence.fenced(connection, stored.turn)
    call_work = _work_of(stored.turn, stored.call.id)
    own_id = stored.call.id
    wanted = keys.result(own_id), keys.withheld(own_id), keys.reply(stored.slot.step + 1), keys.wants_approval(own_id)
    result, withheld, next_reply, wants_approval = map(call_work.log.get(connection, *wanted).get, wanted)
    if isinstance(result, Result):
        return Finished(result.ran)
    if next_reply:  # The workflow gave the call up, and went on.
        return Finished(CallResult(outcome=Outcome(failed=True)))

    starts = work.starts_of(connection, call_work)
    state = work.state_of(connection, call_work, starts)
    is_in_doubt = len(starts) > undone
    if state == Running(holder):
        if is_in_doubt:
            return Claimed(len(starts) - 1)
        state = Unclaimed(len(starts))  # The holder's own start had no effect.
    waiting = deferred.get(connection, deferred_id(stored.turn, own_id)) if starts else None
    # A result from outside proves that the call ran, even if its worker was lost before the tool returned.
    if waiting and (waiting.deadline is not None or not isinstance(state, Running)):
        return Finished(CallResult(outstanding=waiting.outstanding(database.now(connection))))
    if isinstance(withheld, Withheld) and not isinstance(state, Running):
        return withheld
    if not isinstance(state, Unclaimed):
        return state
    ran_as = [start.effect for start in starts if isinstance(start, Started) and start.effect]
    if is_in_doubt and not all(map(effects.may_repeat, [stored.contract.effect, *ran_as])):
        return work.as_lost(starts)
    if not starts and stored.contract.effect in ("write", "idempotent") and _is_pending(connection, stored):
        return AlreadyPending()
    is_unasked = not (starts or stored.approved)
    if is_unasked and (wants_approval or (stored.contract.approval == "repeat" and ran_before(connection, stored))):
        return Unapproved(wants_approval.reason if isinstance(wants_approval, WantsApproval) else "")
    start = Started(
        call_id=stored.call.id,
        tool=stored.call.name,
        preview=stored.attempt.preview,
        holder=holder,
        effect=stored.contract.effect,
        signature=stored.attempt.signature,
        arguments=stored.call.arguments if stored.is_revised else None,
        source=stored.call.source if stored.is_revised else None,
    )
    return work.claim(connection, call_work, state, start)


def send_back_for_approval(connection: Connection, stored: StoredCall, holder: Holder, reason: str) -> None:
    """Removes a call's starts, because its tool has done nothing but ask for approval.

    The call then waits for a person like any other, and can be edited. If this worker has lost the call meanwhile,
    nothing changes.
    """
    fence.fenced(connection, stored.turn)
    call_work = _work_of(stored.turn, stored.call.id)
    starts = work.starts_of(connection, call_work)
    if starts and starts[-1].holder == holder and not result_so_far(connection, stored):
        call_work.log.append(connection, {keys.wants_approval(stored.call.id): WantsApproval(reason=reason)})
        for number in range(1, len(starts) + 1):
            call_work.log.remove(connection, call_work.start_key(number))


def ran_before(connection: Connection, stored: StoredCall) -> bool:
    """Whether the same call has started in this turn or in any turn with the same top turn.

    Relatives count, so that delegating to a sub-agent is no way round an approval.
    """
    tree = turns.tree(connection, stored.turn)
    starts = [r.body for r in records.of_turns(connection, tree, ("call",)) if isinstance(r.body, Started)]
    unsigned = {start.call_id for start in starts if start.signature is None}
    if unsigned:  # 0.1 stored starts without signatures, so those are looked up in the replies.
        replies = [r.body for r in records.of_turns(connection, tree, ("reply",)) if isinstance(r.body, Reply)]
        made = (pair for reply in replies for pair in zip(reply.calls, reply.answer.attempts, strict=True))
        if any(call.id in unsigned and attempt.signature == stored.attempt.signature for call, attempt in made):
            return True
    return any(start.signature == stored.attempt.signature for start in starts)


def writes_of(connection: Connection, turn: StoredTurn) -> tuple[list[Started], list[Started]]:
    """The writes of a turn and its descendants: first those that succeeded, then those with no result yet."""
    ids = [turn.id, *(child.turn_id for _, child in turns.descendants(connection, turn))]
    bodies = [record.body for record in records.of_turns(connection, ids, ("call", "result", "withheld"))]
    failed = {body.call_id: body.ran.outcome.failed for body in bodies if isinstance(body, Result)}
    failed |= {body.call_id: body.failed for body in bodies if isinstance(body, Withheld)}
    starts = {body.call_id: body for body in bodies if isinstance(body, Started)}.values()
    contracts = turn.spec.settings.contracts
    writes = [start for start in starts if (start.effect or contracts.get(start.tool, Contract()).effect) == "write"]
    succeeded = [write for write in writes if failed.get(write.call_id) is False]
    in_flight = [write for write in writes if write.call_id not in failed]
    return succeeded, in_flight


def add_progress(connection: Connection, stored: StoredCall, start: int, texts: Mapping[int, str]) -> None:
    """Stores a running call's progress messages, unless the call has been answered or its turn has ended."""
    if fence.locked(connection, stored.turn).phase != "ended" and not result_so_far(connection, stored):
        for number, text in texts.items():
            said = Progress(call_id=stored.call.id, tool=stored.call.name, text=text)
            fence.log_of(stored.turn).append(connection, {keys.progress(stored.call.id, start, number): said})


def answer_call(connection: Connection, stored: StoredCall, result: Result, whole: str | None = None) -> CallResult:
    """Stores a result that no tool gave. If the call has a result already, that one stands."""
    fence.fenced(connection, stored.turn)
    if earlier := result_so_far(connection, stored):
        return earlier.ran
    return _keep(connection, stored, result, whole).ran


def finish_call(connection: Connection, stored: StoredCall, result: Result, whole: str | None) -> CallResult | Late:
    """Stores what a tool gave. If the call was given up meanwhile, the result may be kept as a late one."""
    ended = fence.locked(connection, stored.turn).phase == "ended"
    earlier = result_so_far(connection, stored)
    if not earlier and not ended:
        return keep_outcome(connection, stored, result, whole)
    answered = (earlier or result).ran
    # A later start of this write has been answered, although this start was still running.
    ran_again = stored.contract.effect == "write" and answered.runs > result.ran.runs
    is_settled = earlier is not None and not (answered.unknown or ran_again)
    if is_settled or not effects.matters_late(stored.contract.effect):
        return answered
    _keep_late(connection, stored, result, whole)
    return Late(answered)


def keep_outcome(connection: Connection, stored: StoredCall, result: Result, whole: str | None) -> CallResult:
    """Stores the first result of a call whose tool has run, and learns from it."""
    view = stored.turn.view
    outcome = result.ran.outcome
    call = stored.attempt
    learning.observe(connection, view.agent, view.conversation_id, call.action, outcome, time.time(), call.tool)
    return _keep(connection, stored, result, whole).ran


def add_result_files(connection: Connection, turn: StoredTurn, contents: Mapping[str, bytes]) -> None:
    fence.locked(connection, turn)  # This raises if the conversation has been deleted while the tool ran.
    files.add(connection, turn.root_conversation_id, contents)


def withhold_result(connection: Connection, stored: StoredCall, withheld: Withheld) -> bool:
    """Stores a result that `after_call` has yet to pass.

    Returns False if the turn has ended or the call has been answered, since the turn will then never ask for it.
    """
    if fence.locked(connection, stored.turn).phase == "ended" or result_so_far(connection, stored):
        return False
    fence.log_of(stored.turn).append(connection, {keys.withheld(stored.call.id): withheld})
    return True


def unknown_calls(connection: Connection, turn: StoredTurn) -> tuple[str, ...]:
    """The calls whose unknown outcomes stopped a turn in its last step."""
    log = fence.log_of(turn)
    reply = log.last_reply(connection)
    calls = reply.calls if reply else ()
    found = log.get(connection, *(keys.result(call.id) for call in calls)).values()
    return tuple(each for body in found if isinstance(body, Result) for each in body.ran.unknown if body.ran.stop)


def _is_pending(connection: Connection, stored: StoredCall) -> bool:
    """Whether the same call is still under way in this job. A later message of the user's may ask for it again."""
    open_calls = deferred.open_in(connection, stored.turn.root_conversation_id)
    same = [call for call in open_calls if call.signature == stored.attempt.signature and call.state == "detached"]
    jobs = {call.job_id for call in same if call.deadline is not None}
    return bool(jobs) and deferral.job_of(turns.lineage(connection, stored.turn.id)[-1]) in jobs


def _work_of(turn: StoredTurn, own_id: str) -> work.Work:
    return work.Work(fence.log_of(turn), partial(keys.started, own_id), effects.MAX_DEATHS)


def result_so_far(connection: Connection, stored: StoredCall) -> Result | None:
    """The result that the call has already, if any."""
    found = fence.log_of(stored.turn).get(connection, keys.result(stored.call.id))
    return next((body for body in found.values() if isinstance(body, Result)), None)


def _keep(connection: Connection, stored: StoredCall, result: Result, whole: str | None) -> Result:
    fence.log_of(stored.turn).insert(connection, {**_in_full(stored, whole), keys.result(stored.call.id): result})
    if stored.withheld:
        fence.log_of(stored.turn).remove(connection, keys.withheld(stored.call.id))
    return result


def _keep_late(connection: Connection, stored: StoredCall, result: Result, whole: str | None) -> None:
    """Stores a late result in the call's turn and in each ancestor, and wakes those that are still open."""
    late = LateResult(
        call_id=stored.call.id,
        tool=stored.call.name,
        preview=stored.attempt.preview,
        text=result.text,
        failed=result.ran.outcome.failed,
    )
    for turn in turns.lineage(connection, stored.turn.id):
        log = fence.log_of(turn)
        log.append(connection, {keys.late_result(late.call_id): late})
        if whole is not None:
            log.append(connection, _in_full(stored, whole))
        if not turn.view.status.ended:
            wakeups.add(connection, turn.id, names.LATE_RESULT, {"call_id": late.call_id})


def _in_full(stored: StoredCall, whole: str | None) -> dict[str, Body]:
    return {} if whole is None else {keys.whole_result(stored.call.id): FullResult(text=whole)}
