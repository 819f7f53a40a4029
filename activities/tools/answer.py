"""Answers a call without running a tool: a refusal, a reused result, or a sub-agent's report."""

import json

from headway._types.errors import StoreBehind
from headway._types.operations import AnswerCall, CallResult
from headway._types.records import Reply, Result
from headway._types.stored import StoredCall
from headway._types.text import clip
from headway._types.turn import Status, StopCode, Turn
from headway.activities.runtime import Runtime
from headway.activities.tools import results
from headway.activities.tools.invoke import Returned
from headway.activities.tools.screening import screened
from headway.activities.turn.peoples_words import checked_decision
from headway.policies import wording
from headway.policies.context import large_results
from headway.policies.models import slips
from headway.policies.turn import effects

_FINDINGS = 3
_FINDING_CHARS = 2000


async def read_pending(runtime: Runtime, view: Turn) -> Turn:
    if not any(call.partial for call in view.pending):
        return view
    return view.but(pending=await runtime.ledger.whole_arguments(view.turn_id, view.pending))


async def answer_call(runtime: Runtime, given: AnswerCall) -> CallResult:
    turn = (await runtime.session()).turn
    stored = await runtime.ledger.read_call(turn, given.slot)
    if stored.result:
        return stored.result.ran
    if given.decision:
        decision = await checked_decision(runtime, turn, given.decision)
        stored, _ = await runtime.ledger.decide(stored, decision)
        if not decision.approved:  # The workflow worded this with the reason as it came.
            given = given.but(text=wording.denied_by_person(decision.reason))
    if given.same_as:
        if (first := (await runtime.ledger.read_call(turn, given.same_as)).result) is None:
            raise StoreBehind(f"a result of step {given.same_as.step}")
        reused = first.but(
            call_id=stored.call.id, same_as=first.call_id, note=wording.REUSED, ran=first.ran.but(runs=0)
        )
        return await runtime.ledger.answer_call(stored, reused)
    if given.child_id:
        return await _answer_from_child(runtime, stored, given)
    text = given.text or f"Error: {stored.call.problem}"
    return await results.answer(runtime, stored, text, CallResult(), given.failed, refused=given.refused)


async def _answer_from_child(runtime: Runtime, stored: StoredCall, given: AnswerCall) -> CallResult:
    child = await runtime.ledger.turn(str(given.child_id))
    if child is None or not child.spec.settings.chain:
        text = f"Error: the sub-agent did not start: {given.text}"
        return await results.answer(runtime, stored, text, CallResult(stop=given.stop), True)
    view, stop = child.view, effects.stop_for_parent(child.view, stored.attempt.preview)
    ran = CallResult(runs=1, subagent_usage=view.usage + view.subagent_usage)
    bodies = [record.body for record in await runtime.ledger.records_of(child.id, ("reply", "result"))]
    said = [body for body in bodies if isinstance(body, Reply) and not body.unchecked]
    if view.status is Status.COMPLETED:
        text = large_results.as_text(view.output)
        text = text if child.spec.typed else "\n\n".join([*slips.findings(said, text), text])
        return await _report(runtime, stored, Returned(text), ran, given.warning, child.id)
    ran = ran.but(stop=stop)
    if stop and stop.code is StopCode.OUTCOME_UNKNOWN:
        ran = ran.but(unknown=await runtime.ledger.unknown_calls(child) or (child.id,))
    shown = stop or view.stop
    facts = {"status": view.status if view.status.ended else Status.FAILED, "stop": shown and shown.model_dump()}
    made, _ = await runtime.ledger.writes_of(child)  # Lest the task be handed out again, and these be made twice.
    found = [body for body in bodies if isinstance(body, Result) and body.ran.runs and not body.ran.outcome.failed]
    more = {
        "writes_already_made": [write.preview for write in made],
        "said_so_far": [clip(text, _FINDING_CHARS) for text in slips.findings(said, "")[-_FINDINGS:]],
        "last_results": [f"{result.tool}: {clip(result.text, _FINDING_CHARS)}" for result in found[-_FINDINGS:]],
    }
    report = json.dumps(facts | {name: lines for name, lines in more.items() if lines}, ensure_ascii=False)
    note = wording.MAY_HAVE_HAPPENED if ran.unknown else given.warning
    return await _report(runtime, stored, Returned(report, True), ran, note, child.id)


async def _report(
    runtime: Runtime, stored: StoredCall, returned: Returned, ran: CallResult, note: str, child_id: str
) -> CallResult:
    if stored.turn.spec.hooked:
        await runtime.require(stored.turn.spec)
    returned = await screened(runtime, stored, returned)
    ran = ran.but(stop=ran.stop or returned.stop)
    return await results.answer(runtime, stored, returned.text, ran, returned.failed, note=note, child_id=child_id)
