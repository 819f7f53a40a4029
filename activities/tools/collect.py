"""Takes a deferred call's outcome into a transcript. `_store/ledger/deferring.py` explains the rules."""

from dataclasses import dataclass, replace

from headway._returned import Returned
from headway._types.deferred import Standing, deferred_id
from headway._types.errors import StoreBehind
from headway._types.files import FileRef
from headway._types.operations import CallResult, Collect, ResultTaken, TakeResult
from headway._types.records import Result
from headway._types.stored import StoredCall, StoredTurn
from headway.activities.runtime import Runtime
from headway.activities.tools import results
from headway.activities.tools.invoke import Unknown
from headway.activities.tools.reconcile import DidNotHappen, reconcile
from headway.activities.tools.screening import screened
from headway.policies import wording
from headway.policies.context import delivery
from headway.policies.turn import abilities, deferral, joining

_RECONCILE_SECONDS = 60  # With the hooks' time, this fits in a local activity.
_TRIES = 2  # A result may come while a time-out is being taken. It comes only once, so the second try takes it.


@dataclass(frozen=True)
class _Outcome:
    """What a deferred call came to, before the hooks have seen it."""

    returned: Returned
    ran: CallResult
    files: tuple[FileRef, ...] = ()


async def collect(runtime: Runtime, request: Collect) -> CallResult:
    """Answers an attached call with its outcome. If it has none yet, this says how much longer it may take."""
    turn = (await runtime.session()).turn
    stored = await runtime.ledger.read_call(turn, request.slot)
    if stored.result:
        return stored.result.ran
    for _ in range(_TRIES):
        standing = await runtime.ledger.deferred_call(deferred_id(turn, stored.call.id))
        if standing is None:
            break
        if standing.outstanding.seconds and not request.detach:
            return CallResult(outstanding=standing.outstanding)
        await _require_its_code(runtime, stored)
        if standing.outstanding.seconds:
            return await _detach(runtime, stored, standing)
        outcome = await _outcome_of(runtime, stored, standing)
        result, whole = await _checked(runtime, stored, outcome, stored.call.id, note=standing.call.terms.note)
        if ran := await runtime.ledger.settle_call(stored, standing.call, result, whole):
            return ran
    raise StoreBehind(f"the wait for {stored.attempt.preview}")


async def take_result(runtime: Runtime, request: TakeResult) -> ResultTaken:
    """Adds a detached call's outcome to this turn's transcript, unless it is withdrawn or another turn has it."""
    ledger = runtime.ledger
    turn = (await runtime.session()).turn
    arrived = request.arrived
    taken = await ledger.taken_result(turn, arrived)
    for _ in range(_TRIES):
        if taken is None:
            await _try_to_take(runtime, turn, request)
            taken = await ledger.taken_result(turn, arrived)
    call = await ledger.deferred_state(arrived.result_of)
    if taken is None or call is None:
        return ResultTaken()
    return ResultTaken(ran=taken.ran, is_withdrawn=call.is_withdrawn, used=call.used)


async def _try_to_take(runtime: Runtime, turn: StoredTurn, request: TakeResult) -> None:
    ledger = runtime.ledger
    arrived = request.arrived
    standing = await ledger.deferred_call(arrived.result_of)
    if standing is None or not deferral.may_deliver(standing.call, arrived.message_id):
        return
    stored = await ledger.call_behind(standing.call)
    top = await ledger.turn(standing.call.top_turn_id)
    is_of_this_conversation = standing.call.conversation_id == turn.view.conversation_id
    if not (stored and top and is_of_this_conversation and joining.fits(top, turn.view.agent, turn.spec.context)):
        return
    await _require_its_code(runtime, stored)
    outcome = await _outcome_of(runtime, stored, standing)
    result, whole = await _checked(runtime, stored, outcome, delivery.call_id_of(arrived.message_id))
    told = delivery.told(stored.attempt.preview, result.but(outcome_of=stored.call.id), request.step)
    await ledger.take_result(turn, arrived, standing.call, told, whole)


async def _require_its_code(runtime: Runtime, stored: StoredCall) -> None:
    """The hooks and the `reconcile` are those of the turn that made the call, which may be an ended sub-agent's."""
    turn = stored.turn
    await runtime.require(turn.spec, abilities.tool(turn.spec.agent, stored.call.name))
    await runtime.deps.ready()
    await runtime.learn_keys(turn.spec.settings.chain, turn.view, turn.spec.context)


async def _detach(runtime: Runtime, stored: StoredCall, standing: Standing) -> CallResult:
    terms = standing.call.terms
    pending = _Outcome(Returned(wording.still_pending(terms.reason, terms.is_timer)), CallResult(runs=1, detached=True))
    result, whole = await _checked(runtime, stored, pending, stored.call.id, note=terms.note)
    ran = await runtime.ledger.detach_call(stored, result, whole)
    runtime.notifier.nudge()
    return ran


async def _outcome_of(runtime: Runtime, stored: StoredCall, standing: Standing) -> _Outcome:
    terms = standing.call.terms
    ran = CallResult(runs=max(stored.starts, 1))
    if given := standing.given:
        return _Outcome(Returned(given.text, given.failed), ran, given.files)
    if standing.call.is_withdrawn:
        return _Outcome(Returned(wording.WAIT_WITHDRAWN, failed=True), ran)
    if terms.is_timer:
        return _Outcome(Returned(wording.slept(terms.seconds, terms.reason)), ran)
    why = wording.no_result_came(terms.seconds)
    match await reconcile(runtime, stored, Unknown(why), terms.approved_by, _RECONCILE_SECONDS):
        case Returned() as found:
            return _Outcome(found, ran, await results.keep(runtime, stored.turn, found.files))
        case DidNotHappen():  # The call may be hours old, so the model decides whether to make it again.
            return _Outcome(Returned(wording.never_took_effect(why), failed=True), ran)
        case Unknown() as unknown:
            why = unknown.why
    text, lost = results.lost(stored, why, ran.runs)
    return _Outcome(Returned(text, failed=True), lost if lost.stop else ran)


async def _checked(
    runtime: Runtime, stored: StoredCall, outcome: _Outcome, call_id: str, note: str = ""
) -> tuple[Result, str | None]:
    """Passes an outcome through `after_call`, and makes it the result of the call with the id `call_id`."""
    returned = await screened(runtime, stored, outcome.returned)
    ran = outcome.ran.but(stop=outcome.ran.stop or returned.stop)
    files = () if returned.withheld else outcome.files
    answered = replace(stored, call=stored.call.but(id=call_id))
    return await results.result_of(
        runtime, answered, returned.text, ran, returned.failed, files, note=note, masked=returned.masked
    )
