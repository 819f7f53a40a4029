"""Answers a call without running a tool: a refusal, a reused result, or a sub-agent's report."""

import json

from headway._types.errors import StoreBehind
from headway._types.operations import AnswerCall, CallPosition, CallResult
from headway._types.stored import StoredCall
from headway._types.turn import Pending, Status, Turn
from headway.activities.runtime import Runtime
from headway.activities.tools import results
from headway.policies import wording
from headway.policies.context import large_results
from headway.policies.turn import effects, previews


async def show_call(runtime: Runtime, slot: CallPosition) -> Pending:
    call = (await runtime.ledger.read_call((await runtime.session()).turn, slot)).call
    return previews.of_call(Pending(id=call.id, tool=call.name, arguments=call.arguments))


async def read_pending(runtime: Runtime, view: Turn) -> Turn:
    if not any(call.partial for call in view.pending):
        return view
    return view.but(pending=await runtime.ledger.whole_arguments(view.turn_id, view.pending))


async def answer_call(runtime: Runtime, given: AnswerCall) -> CallResult:
    turn = (await runtime.session()).turn
    asked = await runtime.ledger.read_call(turn, given.slot)
    if asked.result:
        return asked.result.ran
    if given.same_as:
        if (first := (await runtime.ledger.read_call(turn, given.same_as)).result) is None:
            raise StoreBehind(f"a result of step {given.same_as.step}")
        reused = first.but(call_id=asked.call.id, same_as=first.call_id, note=wording.REUSED, ran=first.ran.but(runs=0))
        return await runtime.ledger.answer_call(asked, reused)
    if given.child_id:
        return await _answer_from_child(runtime, asked, given)
    text = runtime.redacted(given.text) or f"Error: {asked.call.problem}"
    return await results.answer(runtime, asked, text, CallResult(), given.failed, refused=given.refused)


async def _answer_from_child(runtime: Runtime, asked: StoredCall, given: AnswerCall) -> CallResult:
    child = await runtime.ledger.turn(str(given.child_id))
    if child is None or not child.spec.settings.chain:
        return await results.answer(
            runtime, asked, f"Error: the sub-agent did not start: {given.text}", CallResult(), True
        )
    view, stop = child.view, effects.stop_for_parent(child.view, asked.attempt.preview)
    ran = CallResult(runs=1, subagent_usage=view.usage + view.subagent_usage)
    if view.status is Status.COMPLETED:
        text = large_results.as_text(view.output)
        return await results.answer(runtime, asked, text, ran, False, note=given.warning, child_id=child.id)
    if stop:
        ran = ran.but(stop=stop, unknown=await runtime.ledger.unknown_calls(child) or (child.id,))
    shown = stop or view.stop
    report = json.dumps(
        {"status": view.status if view.status.ended else Status.FAILED, "stop": shown and shown.model_dump()}
    )
    note = wording.MAY_HAVE_HAPPENED if stop else given.warning
    return await results.answer(runtime, asked, report, ran, True, note=note, child_id=child.id)
