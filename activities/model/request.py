"""The model activity: one request, built from the store. Its reply is stored and charged before it is interpreted."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from temporalio import activity

from headway._store.ledger.requests import RequestState
from headway._types.claims import Finished, Lost, ToInterpret, Unclaimed
from headway._types.errors import UsageError
from headway._types.failure import ErrorClass, Failure
from headway._types.operations import (
    Failed,
    Halted,
    JoinWaitList,
    ModelRequest,
    ModelResult,
    NeedsCompaction,
    Nothing,
    Parked,
)
from headway._types.stored import StoredTurn
from headway._types.text import digest, preview
from headway.activities import failures
from headway.activities.model.compact import measure, plan_for, token_budget_for
from headway.activities.model.interpret import interpret
from headway.activities.model.prompts import fitted, without_refused
from headway.activities.model.sending import Sending, over_budget
from headway.activities.runtime import Runtime, Session
from headway.activities.work.runner import LocalWork
from headway.policies import wording
from headway.policies.context import compaction, sizing
from headway.policies.turn import abilities

_LONGEST_REQUEST_SECONDS = 7 * 3600  # Past the longest `request_seconds`, and the wait for an absent store.


async def ask_model(runtime: Runtime, ask: ModelRequest) -> ModelResult | Parked:
    session = await runtime.session(ask.edition)
    result = await runtime.runner.run(session.turn.id, ask.name, partial(_perform, runtime, session, ask), ask.may_park)
    return result or Parked(parked=True)


async def join_wait_list(runtime: Runtime, joining: JoinWaitList) -> Nothing:
    turn = (await runtime.session()).turn
    await runtime.require(turn.spec, *map(abilities.provider, joining.rests))
    models = [model for model in joining.rests if model.partition("/")[0] in runtime.project.config.providers]
    endpoints = [await runtime.endpoint(model, turn.view, turn.spec.context) for model in models]
    await runtime.ledger.join_wait_list(turn, activity.info().namespace, endpoints, joining)
    runtime.notifier.nudge()
    return Nothing()


async def _perform(runtime: Runtime, session: Session, ask: ModelRequest, work: LocalWork) -> ModelResult:
    with failures.classified(runtime):
        await runtime.require(session.turn.spec, abilities.provider(ask.model))
        work.may_park = False  # A request that waits for a slot keeps its activity, so the worker takes on no more.
        async with runtime.request_slots:
            work.may_park = True
            result = await _until_answered(runtime, session, ask, work)
        return await _with_other_turns_outcomes(runtime, session.turn, ask, result)


async def _until_answered(runtime: Runtime, session: Session, ask: ModelRequest, work: LocalWork) -> ModelResult:
    """Makes the request, or waits for the worker that has claimed it, and then interprets the reply."""

    async def advance() -> RequestState:
        state, fresh = await runtime.ledger.read_request(session.turn, ask, session.seen)
        session.catch_up(fresh)
        if isinstance(state, Unclaimed):
            state = await _attempt(runtime, session, ask, work)
            if isinstance(state, Finished):
                state = await runtime.ledger.settle_request(session.turn, ask, state.result)
        return state

    match await runtime.runner.until_not_running(advance, _LONGEST_REQUEST_SECONDS):
        case Finished(result):
            return result
        case ToInterpret(received, spent):
            return ModelResult(answer=await interpret(runtime, session, ask, received), spent=spent)
        case Lost(starts):
            return _not_sent(ErrorClass.TRANSIENT, f"its worker went away {starts} times").result
    return _not_sent(ErrorClass.TRANSIENT, "its worker is alive, and has not answered in time").result


async def _with_other_turns_outcomes(
    runtime: Runtime, turn: StoredTurn, ask: ModelRequest, result: ModelResult
) -> ModelResult:
    """Adds to a temporary failure how other turns have fared with the model, which shows whether waiting may help."""
    answer = result.answer
    if isinstance(answer, Failed) and answer.failure.passes and ask.since is not None:
        with suppress(UsageError):  # This worker does not know the model, and the failure says so.
            endpoint = await runtime.endpoint(ask.model, turn.view, turn.spec.context)
            others = await runtime.ledger.others_of(turn.id, endpoint)
            return result.but(answer=Failed(failure=answer.failure.but(others=others)))
    return result


async def _attempt(runtime: Runtime, session: Session, ask: ModelRequest, work: LocalWork) -> RequestState:
    """Builds the prompt and sends it, unless a key, a budget, a hook or the window's size rules the request out."""
    turn = session.turn
    try:
        endpoint = await runtime.endpoint(ask.model, turn.view, turn.spec.context)
    except UsageError as error:
        return _not_sent(ErrorClass.MODEL_UNAVAILABLE, str(error))
    if problem := endpoint.key_problem:
        return _not_sent(ErrorClass.AUTH, problem)
    # The budget is checked before compaction, which could get no summary once the budget is spent.
    if refusal := await over_budget(runtime, turn, ask, endpoint):
        return refusal
    if refusal := await _forbidden_by_a_hook(runtime, turn, ask):
        return refusal

    budget = token_budget_for(runtime, turn, ask.model, ask.window)
    context = session.context.for_a_model(endpoint.accepts - set(ask.without), budget)
    reduced = await without_refused(runtime, turn, context, ask.model, ask.suspects)
    measured = await measure(runtime, turn, reduced.context, ask.model, budget)
    if not ask.compaction:
        if ask.may_compact and compaction.is_due(measured, turn.id, turn.spec.settings.limits.keep_recent):
            return Finished(ModelResult(answer=NeedsCompaction()))
        if measured.too_large:
            message = (
                f"the request needs about {measured.estimate} tokens, and the window has room for {budget.refuse_at}"
            )
            return _not_sent(ErrorClass.CONTEXT_OVERFLOW, message)
    to_send = measured
    if ask.compaction:
        prompt = (await plan_for(runtime, session, ask.compaction)).request(budget, None)
        to_send = replace(measured, prompt=prompt, estimate=sizing.size_of(prompt).total)
    prompt = fitted(turn, endpoint, to_send, ask.without)
    sending = Sending(runtime, turn, ask, endpoint, measured, reduced, session.seen, work)
    return await sending.make(prompt, to_send.estimate)


def _not_sent(error_class: ErrorClass, message: str) -> Finished[ModelResult]:
    return Finished(
        ModelResult(answer=Failed(failure=Failure(error_class=error_class, message=message, sent=False, own=True)))
    )


async def _forbidden_by_a_hook(runtime: Runtime, turn: StoredTurn, ask: ModelRequest) -> Finished[ModelResult] | None:
    """Runs `before_request`, and gives the result that replaces the request if a hook refuses or blocks it.

    Only a pass is stored, and it holds for the step's retries. After any other verdict, `resume` runs the hooks again.
    """
    hooks = runtime.hooks(turn.view, turn.spec)
    subject = f"step {ask.step} {digest(ask.model)}"
    if not hooks.at("before_request") or await runtime.ledger.verdict_on(turn, subject):
        return None
    verdict = await hooks.before_request(ask.model)
    if verdict.stop:
        return Finished(ModelResult(answer=Halted(stop=verdict.stop)))
    if verdict.refused:
        why = preview(verdict.text, 300) if turn.spec.settings.previews else wording.HIDDEN
        return _not_sent(ErrorClass.MODEL_UNAVAILABLE, f"a hook refused it: {why}")
    await runtime.ledger.keep_verdict(turn, subject, verdict)
    return None
