"""Replays a turn's stuck request with no tool run."""

from typing import Literal

from headway._inspect.asking import ask_once
from headway._types.errors import InvalidInput
from headway._types.operations import Degenerated, Failed, Replied
from headway._types.records import Diagnosis, Message, Record, Reply, RequestRow, Trial
from headway._types.stored import StoredTurn
from headway._types.text import preview
from headway.activities.runtime import Runtime
from headway.policies.context.transcript import Context, context_of
from headway.policies.models import diagnosis

_RECENT_STEPS = 5


async def diagnose(runtime: Runtime, turn: StoredTurn, stronger: str | None) -> Diagnosis:
    own = await runtime.ledger.records_of(turn.view.turn_id, ("reply", "response"))
    last = next((r for r in reversed(own) if isinstance(r.body, RequestRow) and r.body.purpose == "step"), None)
    if last is None or not isinstance(last.body, RequestRow):
        raise InvalidInput(f"{turn.view.turn_id} has sent no request, so there is nothing to replay")
    same = f"{last.body.provider}/{last.body.model}"
    stronger = stronger or next((model for model in turn.spec.settings.chain if model != same), None)
    if not stronger:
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
    response = await ask_once(runtime, turn, shown, model)
    attempts = [attempt for _, attempt in response.calls]
    stuck: bool | None = True
    match response.verdict:
        case Failed(failure=failure):
            stuck = None
            saw = f"{failure.error_class}: {failure.message}"
        case Degenerated(excerpt=excerpt):
            saw = f"repeated {excerpt!r}"
        case Replied(cut=None):
            stuck = any(attempt.signature in tried for attempt in attempts)
            saw = (
                f"called {', '.join(a.preview for a in attempts)}"
                if attempts
                else f"answered {preview(response.text)!r}"
            )
        case _:
            saw = "ran into the output limit"
    return Trial(context=context, model=model, stuck=stuck, saw=saw)
