"""Gets one reply: walks the chain, and compacts the context on the way when it must."""

from typing import Literal

from temporalio import workflow

from headway._types import operations as ops
from headway._types.failure import Failure
from headway._types.operations import Answer, Compact, Failed, ModelRequest, NeedsCompaction, Replied
from headway._types.turn import Stop, StopCode, Usage
from headway.policies import wording
from headway.policies.models import fallback
from headway.policies.models.fallback import ChainProgress, Correct, Send, Shrink
from headway.workflows.dispatch import Dispatcher, Lost
from headway.workflows.metrics import count

_LONGEST_REQUEST_SECONDS = 12 * 3600  # A provider's own, shorter time-outs are kept by the activity.


async def ask_model(dispatcher: Dispatcher, summarising: Compact | None = None) -> Replied | Stop:
    state = dispatcher.state
    policy = state.settings.fallback.but(deadline_seconds=0) if summarising else state.settings.fallback
    progress, may_compact, waited, after = ChainProgress(state.settings.chain, policy), True, 0.0, ""
    while not (stop := dispatcher.interruption()):
        ask = ModelRequest(
            number=state.next_serial(),
            step=state.turn.usage.steps + 1,
            model=progress.model,
            edition=state.edition,
            window=state.windows.get(progress.model),
            insist=progress.deadline is None and (state.may_probe or progress.retries > 0),
            may_compact=may_compact,
            waited=round(waited, 3),
            compaction=summarising,
        )
        try:
            answer = await _request(dispatcher, ask, after)
        except Lost as lost:
            return dispatcher.interruption() or Stop(
                code=StopCode.PROVIDERS_EXHAUSTED, reason=f"{progress.model}: {lost}"
            )
        if isinstance(answer, Replied):
            return answer
        if dispatcher.interrupted():
            continue
        if isinstance(answer, NeedsCompaction):
            await compact(dispatcher, progress.model, "crowded")
            may_compact = False
            continue

        setback = answer.failure if isinstance(answer, Failed) else answer
        if isinstance(setback, Failure) and setback.window:
            state.windows[progress.model] = setback.window
        move = await _adjust(
            dispatcher, fallback.after(progress, setback, workflow.time(), workflow.random().random()), summarising
        )
        if isinstance(move, Stop):
            return move
        if move.delay:
            await dispatcher.pause(move.delay, move.why)
        if moved_on := move.progress.model != progress.model:
            count("fallbacks", model=progress.model)
        progress, may_compact, waited, after = move.progress, moved_on, move.delay, move.why
    return stop


async def compact(dispatcher: Dispatcher, model: str, why: Literal["crowded", "overflow", "compact", "clear"]) -> bool:
    """Returns whether the context shrank."""
    state = dispatcher.state
    wanted = Compact(
        number=state.next_serial(), model=model, why=why, edition=state.edition, window=state.windows.get(model)
    )
    plan = await dispatcher.local(ops.PLAN_COMPACTION, wanted, f"plan a compaction ({why})")
    if why != "clear" and not plan.shrinks:
        return False
    if why == "clear" or not plan.needs_summary or isinstance(await ask_model(dispatcher, summarising=wanted), Stop):
        await dispatcher.local(
            ops.DROP_RESULTS, wanted, "clear the context" if why == "clear" else "drop old tool results"
        )
    state.spend(Usage(compactions=1))
    return True


async def _adjust(dispatcher: Dispatcher, move: fallback.Move, summarising: Compact | None) -> Send | Stop:
    """Changes the request, where the move calls for that. A summary's request is never changed."""
    match move:
        case Shrink(progress) if not summarising and await compact(dispatcher, progress.model, "overflow"):
            return Send(progress, "an overflow")
        case Correct(progress) if not summarising:
            await dispatcher.add_note(wording.STOP_REPEATING, "correct the model")
            return Send(progress, "it repeated itself")
        case Shrink(progress) | Correct(progress):
            return fallback.move_on(progress, workflow.time(), workflow.random().random())
    return move


async def _request(dispatcher: Dispatcher, ask: ModelRequest, after: str) -> Answer:
    summary = (
        f"{'summarise' if ask.compaction else f'step {ask.step}'}: {ask.model}{f', after {after}' if after else ''}"
    )
    asked = await dispatcher.remote(ops.ASK_MODEL, ask, summary, _LONGEST_REQUEST_SECONDS, dispatcher.interrupted)
    dispatcher.state.spend(asked.spent)
    outcome = asked.answer.failure.error_class.value if isinstance(asked.answer, Failed) else asked.answer.kind
    count("requests", asked.spent.model_requests, model=ask.model, outcome=outcome)
    count("tokens", asked.spent.input_tokens, model=ask.model, direction="input")
    count("tokens", asked.spent.output_tokens, model=ask.model, direction="output")
    return asked.answer
