"""A tool call: claimed before it runs, answered once, and its real result kept whenever that comes."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import Connection

from headway._store import keys, learning, leases, records, turns
from headway._store.ledger import fence
from headway._types.claims import Claimed, Finished, Lost, Repeated, StillRunning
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
    Withheld,
    call_id,
)
from headway._types.settings import Contract
from headway._types.stored import StoredCall, StoredTurn
from headway.policies.turn import effects


@dataclass(frozen=True)
class Late:
    """The call had been given up. Its result is kept beside that answer, and these open turns should hear of it."""

    answered: CallResult
    open_turns: tuple[str, ...]


def read_call(connection: Connection, turn: StoredTurn, slot: CallPosition) -> StoredCall:
    own_id = call_id(turn.id, slot)
    wanted = keys.reply(slot.step), keys.result(own_id), keys.withheld(own_id), *_start_keys(own_id)
    found = fence.log_of(turn).get(connection, *wanted)
    if not isinstance(reply := found.get(keys.reply(slot.step)), Reply):
        raise StoreBehind(f"the reply of step {slot.step}")
    call, attempt, starts = reply.calls[slot.position], reply.answer.attempts[slot.position], _starts(own_id, found)
    contract = reply.answer.contracts.get(call.name) or turn.spec.settings.contracts.get(call.name, Contract())
    if starts:  # Every attempt is of the call that the first one was.
        first = starts[0]
        call = call if first.arguments is None else call.but(arguments=first.arguments)
        attempt = attempt.but(preview=first.preview, signature=first.signature or attempt.signature)
        contract = contract.but(effect=first.effect or contract.effect)
    result = result if isinstance(result := found.get(keys.result(own_id)), Result) else None
    withheld = withheld if isinstance(withheld := found.get(keys.withheld(own_id)), Withheld) else None
    return StoredCall(turn, slot, reply, result, call, attempt, contract, len(starts), withheld)


def claim_call(
    connection: Connection, stored: StoredCall, holder: Holder, undone: int = 0
) -> Claimed | Finished[CallResult] | StillRunning | Lost | Repeated:
    """`undone` counts the starts that are known to have had no effect. A holder may ask again, to make sure."""
    fence.fenced(connection, stored.turn)
    log, own_id, next_step = fence.log_of(stored.turn), stored.call.id, keys.reply(stored.slot.step + 1)
    found = log.get(connection, keys.result(own_id), next_step, *_start_keys(own_id))
    if isinstance(result := found.get(keys.result(own_id)), Result):
        return Finished(result.ran)
    if next_step in found:  # The workflow gave it up, and went on.
        return Finished(CallResult(outcome=Outcome(failed=True)))
    if len(starts := _starts(own_id, found)) > undone:
        if (last := starts[-1]).holder == holder:
            return Claimed(len(starts) - 1)
        if leases.is_at_work(connection, last.holder):
            return StillRunning()
        if len(starts) >= min(
            map(effects.starts_allowed, (stored.contract.effect, last.effect or stored.contract.effect))
        ):
            return Lost(len(starts), last.holder)
    elif not starts and stored.contract.approval == "repeat" and not stored.approved and ran_before(connection, stored):
        return Repeated()
    started = Started(
        call_id=own_id,
        tool=stored.call.name,
        preview=stored.attempt.preview,
        holder=holder,
        effect=stored.contract.effect,
        signature=stored.attempt.signature,
        arguments=stored.call.arguments if stored.is_revised else None,
    )
    log.insert(connection, {keys.started(own_id, len(starts) + 1): started})
    return Claimed(len(starts))


def ran_before(connection: Connection, stored: StoredCall) -> bool:
    """In this turn, or in any that shares its top turn, since a sub-agent must be no way round."""
    tree = turns.tree(connection, stored.turn)
    starts = [r.body for r in records.of_turns(connection, tree, ("call",)) if isinstance(r.body, Started)]
    if unsigned := {start.call_id for start in starts if start.signature is None}:  # Stored by 0.1.
        replies = [r.body for r in records.of_turns(connection, tree, ("reply",)) if isinstance(r.body, Reply)]
        made = (pair for reply in replies for pair in zip(reply.calls, reply.answer.attempts, strict=True))
        if any(call.id in unsigned and attempt.signature == stored.attempt.signature for call, attempt in made):
            return True
    return any(start.signature == stored.attempt.signature for start in starts)


def writes_of(connection: Connection, turn: StoredTurn) -> tuple[list[Started], list[Started]]:
    """Those that it and its descendants have made, and those that are in flight."""
    ids = [turn.id, *(child.turn_id for _, child in turns.descendants(connection, turn))]
    bodies = [record.body for record in records.of_turns(connection, ids, ("call", "result", "withheld"))]
    failed = {body.call_id: body.ran.outcome.failed for body in bodies if isinstance(body, Result)}
    failed |= {body.call_id: body.failed for body in bodies if isinstance(body, Withheld)}
    starts = {body.call_id: body for body in bodies if isinstance(body, Started)}.values()
    contracts = turn.spec.settings.contracts
    writes = [start for start in starts if (start.effect or contracts.get(start.tool, Contract()).effect) == "write"]
    return [w for w in writes if failed.get(w.call_id) is False], [w for w in writes if w.call_id not in failed]


def add_progress(connection: Connection, stored: StoredCall, start: int, texts: Mapping[int, str]) -> None:
    """None is taken once the call has been answered."""
    if fence.locked(connection, stored.turn).phase != "ended" and not _earlier(connection, stored):
        for number, text in texts.items():
            said = Progress(call_id=stored.call.id, tool=stored.call.name, text=text)
            fence.log_of(stored.turn).append(connection, {keys.progress(stored.call.id, start, number): said})


def answer_call(connection: Connection, stored: StoredCall, result: Result, whole: str | None = None) -> CallResult:
    """For an answer that no tool gave. The first answer stands."""
    fence.fenced(connection, stored.turn)
    return (_earlier(connection, stored) or _keep(connection, stored, result, whole)).ran


def finish_call(connection: Connection, stored: StoredCall, result: Result, whole: str | None) -> CallResult | Late:
    """For what a tool gave, which is a fact however late it comes."""
    ended = fence.locked(connection, stored.turn).phase == "ended"
    earlier = _earlier(connection, stored)
    if not earlier and not ended:
        view, outcome = stored.turn.view, result.ran.outcome
        learning.observe(connection, view.agent, view.conversation_id, stored.attempt.action, outcome, time.time())
        return _keep(connection, stored, result, whole).ran
    answered = (earlier or result).ran
    ran_again = stored.contract.effect == "write" and answered.runs > result.ran.runs  # And this attempt was not over.
    if (earlier and not (answered.unknown or ran_again)) or not effects.matters_late(stored.contract.effect):
        return answered
    return Late(answered, _keep_late(connection, stored, result, whole))


def withhold_result(connection: Connection, stored: StoredCall, withheld: Withheld) -> bool:
    """False if it comes too late for its turn to ask for it again."""
    if fence.locked(connection, stored.turn).phase == "ended" or _earlier(connection, stored):
        return False
    fence.log_of(stored.turn).append(connection, {keys.withheld(stored.call.id): withheld})
    return True


def unknown_calls(connection: Connection, turn: StoredTurn) -> tuple[str, ...]:
    """The calls whose unknown outcomes stopped a turn in its last step."""
    log = fence.log_of(turn)
    calls = reply.calls if (reply := log.last_reply(connection)) else ()
    found = log.get(connection, *(keys.result(call.id) for call in calls)).values()
    return tuple(each for body in found if isinstance(body, Result) for each in body.ran.unknown if body.ran.stop)


def _start_keys(own_id: str) -> list[str]:
    return [keys.started(own_id, start + 1) for start in range(effects.MAX_STARTS)]


def _starts(own_id: str, found: dict[str, Body]) -> list[Started]:
    return [body for key in _start_keys(own_id) if isinstance(body := found.get(key), Started)]


def _earlier(connection: Connection, stored: StoredCall) -> Result | None:
    found = fence.log_of(stored.turn).get(connection, keys.result(stored.call.id))
    return next((body for body in found.values() if isinstance(body, Result)), None)


def _keep(connection: Connection, stored: StoredCall, result: Result, whole: str | None) -> Result:
    fence.log_of(stored.turn).insert(connection, {**_in_full(stored, whole), keys.result(stored.call.id): result})
    if stored.withheld:
        fence.log_of(stored.turn).remove(connection, keys.withheld(stored.call.id))
    return result


def _keep_late(connection: Connection, stored: StoredCall, result: Result, whole: str | None) -> tuple[str, ...]:
    late = LateResult(
        call_id=stored.call.id,
        tool=stored.call.name,
        preview=stored.attempt.preview,
        text=result.text,
        failed=result.ran.outcome.failed,
    )
    lineage = turns.lineage(connection, stored.turn.id)
    for turn in lineage:
        log = fence.log_of(turn)
        log.append(connection, {keys.late_result(late.call_id): late})
        if whole is not None:
            log.append(connection, _in_full(stored, whole))
    return tuple(turn.id for turn in lineage if not turn.view.status.ended)


def _in_full(stored: StoredCall, whole: str | None) -> dict[str, Body]:
    return {} if whole is None else {keys.whole_result(stored.call.id): FullResult(text=whole)}
