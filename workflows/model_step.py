"""Gets one reply: walks the chain, and compacts the context on the way when it must."""

from typing import Literal

from temporalio import workflow

from headway._types import operations as ops
from headway._types.failure import Failure
from headway._types.operations import Answer, Ask, Compact, Crowded, Failed, Replied
from headway._types.turn import Stop, StopCode, Usage
from headway.policies import wording
from headway.policies.models import fallback
from headway.policies.models.fallback import Correct, Send, Shrink, Walk
from headway.workflows.dispatch import Desk, Lost
from headway.workflows.metrics import count

_LONGEST_REQUEST_SECONDS = 12 * 3600  # A provider's own, shorter time-outs are kept by the activity.


async def ask_model(desk: Desk, summarising: Compact | None = None) -> Replied | Stop:
    state = desk.state
    policy = state.settings.fallback.but(deadline_seconds=0) if summarising else state.settings.fallback
    walk, may_compact, waited, after = Walk(state.settings.chain, policy), True, 0.0, ""
    while not (stop := desk.interruption()):
        ask = Ask(
            number=state.next_serial(),
            step=state.turn.usage.steps + 1,
            model=walk.model,
            edition=state.edition,
            window=state.windows.get(walk.model),
            insist=walk.deadline is None and (state.may_probe or walk.retries > 0),
            may_compact=may_compact,
            waited=round(waited, 3),
            compaction=summarising,
        )
        try:
            answer = await _request(desk, ask, after)
        except Lost as lost:
            return desk.interruption() or Stop(code=StopCode.PROVIDERS_EXHAUSTED, reason=f"{walk.model}: {lost}")
        if isinstance(answer, Replied):
            return answer
        if desk.interrupted():
            continue
        if isinstance(answer, Crowded):
            await compact(desk, walk.model, "crowded")
            may_compact = False
            continue

        setback = answer.failure if isinstance(answer, Failed) else answer
        if isinstance(setback, Failure) and setback.window:
            state.windows[walk.model] = setback.window
        move = await _mend(
            desk, fallback.after(walk, setback, workflow.time(), workflow.random().random()), summarising
        )
        if isinstance(move, Stop):
            return move
        if move.delay:
            await desk.pause(move.delay, move.why)
        if moved_on := move.walk.model != walk.model:
            count("fallbacks", model=walk.model)
        walk, may_compact, waited, after = move.walk, moved_on, move.delay, move.why
    return stop


async def compact(desk: Desk, model: str, why: Literal["crowded", "overflow", "compact", "clear"]) -> bool:
    """Returns whether the context shrank."""
    state = desk.state
    wanted = Compact(
        number=state.next_serial(), model=model, why=why, edition=state.edition, window=state.windows.get(model)
    )
    plan = await desk.local(ops.PLAN_COMPACTION, wanted, f"plan a compaction ({why})")
    if why != "clear" and not plan.shrinks:
        return False
    if why == "clear" or not plan.needs_summary or isinstance(await ask_model(desk, summarising=wanted), Stop):
        await desk.local(ops.DROP_RESULTS, wanted, "clear the context" if why == "clear" else "drop old tool results")
    state.spend(Usage(compactions=1))
    return True


async def _mend(desk: Desk, move: fallback.Move, summarising: Compact | None) -> Send | Stop:
    """Changes the request, where the move calls for that. A summary's request is never changed."""
    match move:
        case Shrink(walk) if not summarising and await compact(desk, walk.model, "overflow"):
            return Send(walk, "an overflow")
        case Correct(walk) if not summarising:
            await desk.add_note(wording.STOP_REPEATING, "correct the model")
            return Send(walk, "it repeated itself")
        case Shrink(walk) | Correct(walk):
            return fallback.move_on(walk, workflow.time(), workflow.random().random())
    return move


async def _request(desk: Desk, ask: Ask, after: str) -> Answer:
    summary = (
        f"{'summarise' if ask.compaction else f'step {ask.step}'}: {ask.model}{f', after {after}' if after else ''}"
    )
    asked = await desk.remote(ops.ASK_MODEL, ask, summary, _LONGEST_REQUEST_SECONDS, desk.interrupted)
    desk.state.spend(asked.spent)
    outcome = asked.answer.failure.error_class.value if isinstance(asked.answer, Failed) else asked.answer.kind
    count("requests", asked.spent.model_requests, model=ask.model, outcome=outcome)
    count("tokens", asked.spent.input_tokens, model=ask.model, direction="input")
    count("tokens", asked.spent.output_tokens, model=ask.model, direction="output")
    return asked.answer
