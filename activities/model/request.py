"""The model activity: one request, built from the store. Its reply is stored and charged before it is interpreted."""

import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from temporalio import activity

from headway._retrying import for_up_to
from headway._store.ledger import requests
from headway._types.claims import Claimed, Finished, Lost, ToInterpret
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
)
from headway._types.stored import StoredTurn
from headway._types.text import digest, preview
from headway.activities.in_flight import Flight
from headway.activities.model.compact import plan_for, token_budget_for
from headway.activities.model.interpret import interpret
from headway.activities.model.prompts import ready_to_send
from headway.activities.model.sending import Sending, over_budget
from headway.activities.runtime import Runtime, Session
from headway.policies import wording
from headway.policies.context import compaction, sizing
from headway.policies.turn import abilities

_LONGEST_REQUEST_SECONDS = 7 * 3600  # Past the longest `request_seconds`, and the wait for an absent store.


async def ask_model(runtime: Runtime, ask: ModelRequest) -> ModelResult:
    session = await runtime.session(ask.edition)
    result = await runtime.in_flight.join(
        session.turn.id, f"request {ask.number}", partial(_see_through, runtime, session, ask)
    )
    assert result
    if isinstance(answer := result.answer, Failed) and answer.failure.passes and ask.since is not None:
        with suppress(UsageError):
            endpoint = await runtime.endpoint(ask.model, session.turn.view, session.turn.spec.context)
            others = await runtime.ledger.others_of(session.turn.id, endpoint, time.time())
            return result.but(answer=Failed(failure=answer.failure.but(others=others)))
    return result


async def join_wait_list(runtime: Runtime, joining: JoinWaitList) -> Nothing:
    turn, config = (await runtime.session()).turn, runtime.project.config
    await runtime.require(turn.spec, *map(abilities.provider, joining.rests))
    models = [model for model in joining.rests if model.partition("/")[0] in config.providers]
    endpoints = [await runtime.endpoint(model, turn.view, turn.spec.context) for model in models]
    await runtime.ledger.join_wait_list(turn, activity.info().namespace, endpoints, joining, time.time())
    runtime.usher.nudge()
    return Nothing()


async def _see_through(runtime: Runtime, session: Session, ask: ModelRequest, flight: Flight) -> ModelResult:
    turn = session.turn
    await runtime.require(turn.spec, abilities.provider(ask.model))
    async for _ in for_up_to(_LONGEST_REQUEST_SECONDS):
        standing, fresh = await runtime.ledger.read_request(turn, ask, session.seen)
        session.catch_up(fresh)
        if isinstance(standing, Claimed):
            standing = await _attempt(runtime, session, ask, flight)
            if isinstance(standing, Finished):  # Or a frozen attempt could send it after the turn has gone on.
                standing = await runtime.ledger.settle_request(turn, ask, standing.result)
        match standing:
            case Finished(result):
                return result
            case ToInterpret(received, spent):
                return ModelResult(answer=await interpret(runtime, session, ask, received), spent=spent)
            case Lost(starts):
                return _held_back(ErrorClass.TRANSIENT, f"its worker went away {starts} times").result
    return _held_back(ErrorClass.TRANSIENT, "its worker is alive, and has not answered in time").result


async def _attempt(runtime: Runtime, session: Session, ask: ModelRequest, flight: Flight) -> requests.Standing:
    turn = session.turn
    try:
        endpoint = await runtime.endpoint(ask.model, turn.view, turn.spec.context)
    except UsageError as error:
        return _held_back(ErrorClass.MODEL_UNAVAILABLE, str(error))
    if problem := endpoint.key_problem:
        return _held_back(ErrorClass.AUTH, problem)
    if refusal := await over_budget(runtime, turn, ask, endpoint):  # Or it would compact with no summary to be had.
        return refusal
    if refusal := await _forbidden_by_a_hook(runtime, turn, ask):
        return refusal

    budget = token_budget_for(runtime, turn, ask.model, ask.window)
    context = session.context.for_a_model(endpoint.accepts - set(ask.without), budget)
    measured = compaction.measure(context, await runtime.toolbox.up_to_date(turn.spec), ask.model, budget)
    if not ask.compaction:
        if ask.may_compact and compaction.is_due(measured, turn.id, turn.spec.settings.limits.keep_recent):
            return Finished(ModelResult(answer=NeedsCompaction()))
        if measured.too_large:
            message = (
                f"the request needs about {measured.estimate} tokens, and the window has room for {budget.refuse_at}"
            )
            return _held_back(ErrorClass.CONTEXT_OVERFLOW, message)
    wanted = measured
    if ask.compaction:
        prompt = plan_for(runtime, session, ask.compaction).request(budget, None)
        wanted = replace(measured, prompt=prompt, estimate=sizing.size_of(prompt).total)
    prompt = await ready_to_send(runtime, turn, endpoint, wanted, ask.without)
    return await Sending(runtime, turn, ask, endpoint, measured, session.seen, flight).make(prompt, wanted.estimate)


def _held_back(error_class: ErrorClass, message: str) -> Finished[ModelResult]:
    return Finished(
        ModelResult(answer=Failed(failure=Failure(error_class=error_class, message=message, sent=False, own=True)))
    )


async def _forbidden_by_a_hook(runtime: Runtime, turn: StoredTurn, ask: ModelRequest) -> Finished[ModelResult] | None:
    """A pass holds for the step's retries. Any other verdict is in history, and `resume` asks afresh."""
    hooks, subject = runtime.hooks(turn.view, turn.spec), f"step {ask.step} {digest(ask.model)}"
    if not hooks.at("before_request") or await runtime.ledger.verdict_on(turn, subject):
        return None
    if (verdict := await hooks.before_request(ask.model)).stop:
        return Finished(ModelResult(answer=Halted(stop=verdict.stop)))
    if verdict.refused:
        why = preview(verdict.text, 300) if turn.spec.settings.previews else wording.HIDDEN
        return _held_back(ErrorClass.MODEL_UNAVAILABLE, f"a hook refused it: {why}")
    await runtime.ledger.keep_verdict(turn, subject, verdict)
    return None
