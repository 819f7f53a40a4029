"""Answers a call without running a tool: a refusal, a reused result, or a sub-agent's report."""

import json

from headway._store import turns
from headway._types.operations import AnswerCall, CallPosition, CallResult
from headway._types.records import Result, call_id
from headway._types.turn import Pending, Status, Stop, StopCode
from headway.activities.runtime import Runtime
from headway.activities.tools.stored_call import StoredCall
from headway.policies import wording
from headway.policies.context import large_results


async def show_call(runtime: Runtime, slot: CallPosition) -> Pending:
    asked = await runtime.store.read(StoredCall.read, runtime, (await runtime.session()).turn, slot)
    return Pending(id=asked.call.id, tool=asked.call.name, arguments=asked.call.arguments)


async def answer_call(runtime: Runtime, given: AnswerCall) -> CallResult:
    turn = (await runtime.session()).turn
    asked = await runtime.store.read(StoredCall.read, runtime, turn, given.slot)
    if asked.result:
        return asked.result.ran
    if given.same_as:
        key = f"result/{call_id(turn.view.turn_id, given.same_as)}"
        first = (await runtime.store.read(turn.log.get, key))[key]
        assert isinstance(first, Result)
        reused = first.but(call_id=asked.call.id, same_as=first.call_id, note=wording.REUSED, ran=first.ran.but(runs=0))
        return await runtime.store.keep(asked.save, {f"result/{asked.call.id}": reused})
    if given.child_id:
        return await _answer_from_child(asked, given)
    text = runtime.redacted(given.text) or f"Error: {asked.call.problem}"
    return await asked.answer(text, failed=given.failed, refused=given.refused)


async def _answer_from_child(asked: StoredCall, given: AnswerCall) -> CallResult:
    child = await asked.runtime.store.read(turns.get, str(given.child_id))
    if child is None:
        return await asked.answer(f"Error: the sub-agent did not start: {given.text}", failed=True)
    view, stop = child.view, child.view.stop
    if not view.status.ended:
        stop = Stop(code=StopCode.OUTCOME_UNKNOWN, reason=f"{asked.preview} was terminated, perhaps during a write")
    ran = CallResult(runs=1, subagent_usage=view.usage + view.subagent_usage)
    if view.status is Status.COMPLETED:
        return await asked.answer(large_results.as_text(view.output), ran, note=given.warning, child_id=view.turn_id)
    if stop and stop.code is StopCode.OUTCOME_UNKNOWN:
        ran = ran.but(stop=stop.adding(f"in the sub-agent's turn {view.turn_id}"))
    report = {"status": view.status if view.status.ended else Status.FAILED, "stop": stop and stop.model_dump()}
    note = wording.MAY_HAVE_HAPPENED if ran.stop else given.warning
    return await asked.answer(json.dumps(report), ran, failed=True, note=note, child_id=view.turn_id)
