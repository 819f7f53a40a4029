"""Answers a call without running a tool: a refusal, a reused result, or a sub-agent's report."""

import json

from headway._returned import Returned
from headway._types.errors import StoreBehind
from headway._types.operations import AnswerCall, CallResult
from headway._types.records import Reply, Result
from headway._types.stored import StoredCall, StoredTurn
from headway._types.text import clip
from headway._types.turn import Status, StopCode, Turn
from headway.activities.runtime import Runtime
from headway.activities.tools import results
from headway.activities.tools.screening import screened
from headway.activities.turn.peoples_words import checked_decision
from headway.policies import wording
from headway.policies.context import large_results
from headway.policies.models import slips
from headway.policies.turn import effects

_FINDINGS = 3
_FINDING_CHARS = 2000


async def read_pending(runtime: Runtime, view: Turn) -> Turn:
    """Replaces the previews of a turn's pending calls with their whole arguments."""
    if not any(call.partial for call in view.pending):
        return view
    return view.but(pending=await runtime.ledger.whole_arguments(view.turn_id, view.pending))


async def answer_call(runtime: Runtime, request: AnswerCall) -> CallResult:
    turn = (await runtime.session()).turn
    stored = await runtime.ledger.read_call(turn, request.slot)
    if stored.result:
        return stored.result.ran
    if request.decision:
        decision = await checked_decision(runtime, turn, request.decision)
        stored, _ = await runtime.ledger.decide(stored, decision)
        if not decision.approved:  # The workflow's text quotes the reason as it was before the hooks checked it.
            request = request.but(text=wording.denied_by_person(decision.reason))
    if request.same_as:
        first = (await runtime.ledger.read_call(turn, request.same_as)).result
        if first is None:
            raise StoreBehind(f"a result of step {request.same_as.step}")
        reused = first.but(
            call_id=stored.call.id, same_as=first.call_id, note=wording.REUSED, ran=first.ran.but(runs=0)
        )
        return await runtime.ledger.answer_call(stored, reused)
    if request.child_id:
        return await _answer_from_child(runtime, stored, request)
    text = request.text or f"Error: {stored.call.problem}"
    return await results.answer(runtime, stored, text, CallResult(), request.failed, refused=request.refused)


async def _answer_from_child(runtime: Runtime, stored: StoredCall, request: AnswerCall) -> CallResult:
    """Answers with the sub-agent's output or, if it did not complete, with a report of how far it got."""
    child = await runtime.ledger.turn(str(request.child_id))
    if child is None or not child.spec.settings.chain:
        text = f"Error: the sub-agent did not start: {request.text}"
        return await results.answer(runtime, stored, text, CallResult(stop=request.stop), True)
    view = child.view
    stop = effects.stop_for_parent(child.view, stored.attempt.preview)
    ran = CallResult(runs=1, subagent_usage=view.usage + view.subagent_usage)
    bodies = [record.body for record in await runtime.ledger.records_of(child.id, ("reply", "result"))]
    replies = [body for body in bodies if isinstance(body, Reply) and not body.unchecked]
    if view.status is Status.COMPLETED:
        text = large_results.as_text(view.output)
        if not child.spec.typed:
            text = "\n\n".join([*slips.findings(replies, text), text])
        return await _report(runtime, stored, Returned(text), ran, request.warning, child)
    ran = ran.but(stop=stop)
    if stop and stop.code is StopCode.OUTCOME_UNKNOWN:
        ran = ran.but(unknown=await runtime.ledger.unknown_calls(child) or (child.id,))
    reported_stop = stop or view.stop
    facts = {
        "status": view.status if view.status.ended else Status.FAILED,
        "stop": reported_stop and reported_stop.model_dump(),
    }
    # The report lists the sub-agent's writes, so that they are not made again if the task is handed out again.
    writes, _ = await runtime.ledger.writes_of(child)
    succeeded = [body for body in bodies if isinstance(body, Result) and body.ran.runs and not body.ran.outcome.failed]
    progress = {
        "writes_already_made": [write.preview for write in writes],
        "said_so_far": [clip(text, _FINDING_CHARS) for text in slips.findings(replies, "")[-_FINDINGS:]],
        "last_results": [f"{result.tool}: {clip(result.text, _FINDING_CHARS)}" for result in succeeded[-_FINDINGS:]],
    }
    report = json.dumps(facts | {name: lines for name, lines in progress.items() if lines}, ensure_ascii=False)
    note = wording.MAY_HAVE_HAPPENED if ran.unknown else request.warning
    return await _report(runtime, stored, Returned(report, True), ran, note, child)


async def _report(
    runtime: Runtime, stored: StoredCall, returned: Returned, ran: CallResult, note: str, child: StoredTurn
) -> CallResult:
    """Passes a sub-agent's report through `after_call`, and stores it as the call's result."""
    if stored.turn.spec.hooked:
        await runtime.require(stored.turn.spec)
    returned = await screened(runtime, stored, returned)
    if pending := await runtime.ledger.left_pending_by(child):
        note = f"{note} {wording.left_pending(pending)}".lstrip()
        ran = ran.but(detached=True)
    ran = ran.but(stop=ran.stop or returned.stop)
    return await results.answer(runtime, stored, returned.text, ran, returned.failed, note=note, child_id=child.id)
