"""Replays a turn's stuck request with no tool run."""

from dataclasses import replace
from typing import Literal

from headway._types.completion import Completion
from headway._types.errors import InvalidInput
from headway._types.failure import Failure
from headway._types.operations import Degenerated, Failed, Replied
from headway._types.records import Diagnosis, Message, Record, Reply, RequestRow, Trial
from headway._types.stored import StoredTurn
from headway._types.text import preview
from headway.activities import faults
from headway.activities.hooks import HookFailed
from headway.activities.model.compact import measure, token_budget_for
from headway.activities.model.interpret import prepare
from headway.activities.model.prompts import fitted, with_file_data, without_refused
from headway.activities.model.transport import ProviderResponse
from headway.activities.runtime import Runtime
from headway.policies.context.transcript import Context, context_of
from headway.policies.models import diagnosis, replies

_RECENT_STEPS = 5


async def diagnose(runtime: Runtime, turn: StoredTurn, stronger: str | None) -> Diagnosis:
    own = await runtime.ledger.records_of(turn.view.turn_id, ("reply", "response"))
    last = next((r for r in reversed(own) if isinstance(r.body, RequestRow) and r.body.purpose == "step"), None)
    if last is None or not isinstance(last.body, RequestRow):
        raise InvalidInput(f"{turn.view.turn_id} has sent no request, so there is nothing to replay")
    same = f"{last.body.provider}/{last.body.model}"
    if not (stronger := stronger or next((model for model in turn.spec.settings.chain if model != same), None)):
        raise InvalidInput("the turn's chain has no other model; name a stronger one with --model PROVIDER/MODEL")

    transcript = await runtime.ledger.transcript(turn.view.conversation_id, before=last.id)
    stuck = context_of(transcript)
    fresh = context_of([Record(0, turn.id, Message(text=turn.message, files=turn.spec.files))])
    recent = [record.body for record in own if isinstance(record.body, Reply)][-_RECENT_STEPS:]
    tried = {attempt.signature for reply in recent for attempt in reply.answer.attempts}
    found = diagnosis.conclude(
        await _trial(runtime, turn, "same", stuck, stronger, tried),
        await _trial(runtime, turn, "fresh", fresh, same, tried),
        await _trial(runtime, turn, "fresh", fresh, stronger, tried),
    )
    await runtime.ledger.add_diagnosis(turn, found)
    return found


async def _trial(
    runtime: Runtime, turn: StoredTurn, context: Literal["same", "fresh"], shown: Context, model: str, tried: set[str]
) -> Trial:
    try:
        endpoint, response = await runtime.endpoint(model, turn.view, turn.spec.context), ProviderResponse()
    except HookFailed as error:
        raise InvalidInput(f"cannot ask {model}: {faults.reported(runtime, error)}") from None
    if problem := endpoint.key_problem:
        raise InvalidInput(f"cannot ask {model}: {problem}")
    budget = token_budget_for(runtime, turn, model, None)
    accepted = await without_refused(runtime, turn, shown.for_a_model(endpoint.accepts, budget), model)
    measured = await measure(runtime, turn, accepted.context, model, budget)
    prompt = await with_file_data(runtime, turn, fitted(turn, endpoint, measured))
    await runtime.providers.send(endpoint, prompt, turn.spec.settings.detector.repeated_chars, response)
    result = response.result
    match replies.judge(result, response.tokens.output) if isinstance(result, Completion) else result:
        case (Failure() as failure) | Failed(failure=failure):
            stuck, saw = None, f"{failure.error_class}: {failure.message}"
        case Degenerated(excerpt=excerpt):
            stuck, saw = True, f"repeated {excerpt!r}"
        case Replied(cut=None) if isinstance(result, Completion):
            turn = replace(turn, spec=await runtime.tools_of(turn).up_to_date(turn.spec, shown.found))
            attempts = [(await prepare(runtime, turn, call, ""))[1] for call in result.calls]
            stuck = any(attempt.signature in tried for attempt in attempts)
            saw = (
                f"called {', '.join(a.preview for a in attempts)}" if attempts else f"answered {preview(result.text)!r}"
            )
        case _:
            stuck, saw = True, "ran into the output limit"
    return Trial(context=context, model=model, stuck=stuck, saw=saw)
