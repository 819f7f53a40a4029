"""The model activity: one request, built from the store. Its reply is stored and charged before it is interpreted."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from temporalio import activity

from headway._setup.providers import Endpoint
from headway._store.ledger import requests
from headway._store.ledger.traffic import Report
from headway._types.claims import Booked, Claimed, Cleared, Finished, Lost, StillRunning, ToInterpret
from headway._types.completion import Completion, Tokens
from headway._types.errors import HeadwayError, UsageError
from headway._types.failure import ErrorClass, Failure
from headway._types.operations import (
    Answer,
    Degenerated,
    Failed,
    Halted,
    ModelRequest,
    ModelResult,
    NeedsCompaction,
    Nothing,
    Replied,
    StandInLine,
)
from headway._types.prompt import Exchange, Prompt
from headway._types.records import Received
from headway._types.stored import StoredTurn
from headway._types.text import digest, preview
from headway._types.turn import Usage
from headway.activities.in_flight import Flight
from headway.activities.model import accounting
from headway.activities.model.compact import plan_for, token_budget_for
from headway.activities.model.cost import cost_usd
from headway.activities.model.interpret import interpret
from headway.activities.model.live_text import LiveText
from headway.activities.model.prompts import features_of, ready_to_send
from headway.activities.model.transport import Response
from headway.activities.patience import for_up_to, patiently
from headway.activities.runtime import Runtime, Session
from headway.activities.telemetry import log
from headway.policies import wording
from headway.policies.context import compaction, sizing
from headway.policies.models import output_limit, replies
from headway.policies.models.classify import refused_feature
from headway.policies.turn import abilities, budgets

_LONGEST_REQUEST_SECONDS = 7 * 3600  # Past the longest `request_seconds`, and the wait for an absent store.
_PROBE_LOOK_SECONDS = 0.5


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


async def stand_in_line(runtime: Runtime, stand: StandInLine) -> Nothing:
    turn, config = (await runtime.session()).turn, runtime.project.config
    await runtime.require(turn.spec, *map(abilities.provider, stand.rests))
    models = [model for model in stand.rests if model.partition("/")[0] in config.providers]
    endpoints = [await runtime.endpoint(model, turn.view, turn.spec.context) for model in models]
    await runtime.ledger.stand_in_line(turn, activity.info().namespace, endpoints, stand, time.time())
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
    if refusal := await _over_budget(runtime, turn, ask, endpoint):  # Or it would compact with no summary to be had.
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
    return await _Request(runtime, turn, ask, endpoint, measured, session.seen, flight).make(prompt, wanted.estimate)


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


async def _over_budget(
    runtime: Runtime, turn: StoredTurn, ask: ModelRequest, endpoint: Endpoint
) -> Finished[ModelResult] | None:
    if not turn.spec.budget:
        return None
    has_price = cost_usd(endpoint, Tokens(1, 1)) is not None
    stop = budgets.check(await runtime.ledger.budget(turn.spec.budget), ask.model, has_price)
    return Finished(ModelResult(answer=Halted(stop=stop))) if stop else None


@dataclass
class _Request:
    runtime: Runtime
    turn: StoredTurn
    ask: ModelRequest
    endpoint: Endpoint
    measured: compaction.MeasuredPrompt
    seen: int
    flight: Flight

    async def make(self, prompt: Prompt, size: int) -> requests.Standing:
        async with self.runtime.providers.slot(self.endpoint):
            if isinstance(standing := await self._try(prompt, size), Booked):
                await asyncio.sleep(standing.seconds)
                standing = await self._try(prompt, standing)
        assert not isinstance(standing, Booked)
        return standing

    async def _try(self, prompt: Prompt, size: int | Booked) -> requests.Standing | Booked:
        runtime = self.runtime
        await runtime.lease.make_sure()
        if refusal := await _over_budget(runtime, self.turn, self.ask, self.endpoint):  # It may have waited long.
            return refusal
        with runtime.lease.ticket() as holder:
            match standing := await runtime.ledger.begin_request(self.turn, self.ask, self.endpoint, holder, size):
                case Cleared():
                    return await self._send_and_record(prompt, standing)
                case Finished(ModelResult(answer=Failed(failure=Failure(line_s=None))) as result):
                    return Finished(result.but(answer=self._for_history(result.answer)))
        return standing

    async def _send_and_record(self, prompt: Prompt, cleared: Cleared) -> requests.Standing:
        earlier = cleared.earlier
        row = requests.blank_row(self.turn, self.ask, earlier)
        sent_at, live = time.time(), LiveText(self.runtime, self.turn, row.id)
        with accounting.request_span(self.endpoint, self.turn) as note_on_span:
            response, interrupted = await self._send(prompt, live, sent_at if cleared.probes else None)
            answer = self._judge(prompt, response)
            if isinstance(answer, Degenerated) and self._is_checked:
                answer = answer.but(excerpt="…")
            size = sizing.size_of(prompt) if self.ask.compaction else self.measured.size
            row, spent = accounting.account(row, self.endpoint, size, response, answer)
            note_on_span(row, response)
        result = ModelResult(answer=self._for_history(answer), spent=spent + Usage(model_requests=earlier))
        row = row.but(seconds=round(time.time() - sent_at, 3), asked=result)
        row = row.but(outcome="lost", error_class=None) if interrupted else row
        received = self._received(row.id, response, answer)
        report = Report(
            sent_at,
            answer.failure if isinstance(answer, Failed) else None,
            response.buckets,
            booked_tokens=cleared.tokens,
            used_tokens=spent.total_tokens,
            output_tokens=spent.output_tokens or response.chars // sizing.CHARS_PER_TOKEN,
        )
        left = requests.Response(row, await live.rest(), received, None if interrupted else report)

        ledger, policy = self.runtime.ledger, self.runtime.project.config.breaker
        recorded = await patiently(lambda: ledger.finish_request(self.turn, self.ask, left, self.endpoint, policy))
        log.info("request", request_id=row.id, model=self.ask.model, outcome=row.outcome, error_class=row.error_class)
        if recorded is None:
            log.warning("a reply came after its request had been given up", request_id=row.id)
            return StillRunning()
        if recorded.open_breakers is not None:
            accounting.report_open_breakers(recorded.open_breakers)
        return ToInterpret(received, result.spent) if received else Finished(result)

    async def _send(self, prompt: Prompt, live: LiveText, probing_since: float | None) -> tuple[Response, bool]:
        response, self.flight.repeatable = Response(), True
        lookout = asyncio.create_task(self._tell_once_it_flows(response, probing_since)) if probing_since else None
        try:
            on_text = None if self.ask.compaction or self._is_checked else live.add
            repeated_chars = self.turn.spec.settings.detector.repeated_chars
            await self.runtime.providers.send(self.endpoint, prompt, repeated_chars, response, on_text)
        except BaseException as error:
            await live.rest()
            if not (isinstance(error, asyncio.CancelledError) and self.flight.unwanted):
                raise
            self.flight.task.uncancel()
            return response, True
        finally:
            self.flight.repeatable = False
            if lookout:
                lookout.cancel()
        return response, False

    async def _tell_once_it_flows(self, response: Response, sent_at: float) -> None:
        """A probe's reply may take minutes, and the line need not wait for its end."""
        flowing = False
        while not flowing:
            flowing = response.begun
            await asyncio.sleep(_PROBE_LOOK_SECONDS)  # An error often follows the first event.
        with suppress(HeadwayError):
            policy = self.runtime.project.config.breaker
            await self.runtime.ledger.note_traffic(self.turn.id, self.endpoint, Report(sent_at), policy, time.time())

    def _judge(self, prompt: Prompt, response: Response) -> Answer:
        match result := response.result:
            case Failure(error_class=ErrorClass.CONTEXT_OVERFLOW):
                return Failed(failure=result.but(window=sizing.taught_window(result.window, self.measured.estimate)))
            case Failure():
                refused = refused_feature(
                    result, features_of(prompt, self.turn, self.endpoint, self.measured) - set(self.ask.without)
                )
                return Failed(failure=result.but(refused=refused, own=True) if refused else result)
            case Degenerated():
                return result
            case Completion() if prompt.is_summary:
                return replies.judge_summary(result, response.tokens.output)
            case Completion():
                limits, tokens, last = self.turn.spec.settings.limits, response.tokens.output, prompt.items[-1]
                may_grow = output_limit.may_grow(prompt, limits, self.ask.model, self.endpoint.model.settings, tokens)
                return replies.judge(result, tokens, isinstance(last, Exchange) and bool(last.results), may_grow)

    @property
    def _is_checked(self) -> bool:
        """None of the model's words may be shown before `on_answer` has passed them."""
        return bool(self.runtime.hooks(self.turn.view, self.turn.spec).at("on_answer"))

    def _received(self, request_id: str, response: Response, answer: Answer) -> Received | None:
        if not (isinstance(answer, Replied) and isinstance(response.result, Completion)):
            return None
        return Received(
            completion=response.result,
            answer=answer,
            after=self.seen,
            size=self.measured.size.total,
            input_tokens=response.tokens.input,
            prefix=response.prefix,
            request=request_id,
        )

    def _for_history(self, answer: Answer) -> Answer:
        if self.turn.spec.settings.previews:
            return answer
        if isinstance(answer, Failed):
            return Failed(failure=answer.failure.but(message=wording.HIDDEN))
        return answer.but(excerpt=wording.HIDDEN) if isinstance(answer, Degenerated) else answer
