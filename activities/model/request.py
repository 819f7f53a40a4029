"""The model activity: one request, built from the store, and its outcome written back under a key."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from headway._setup.providers import Endpoint
from headway._store import breakers
from headway._store.turns import StoredTurn
from headway._types.errors import StoreUnreachable, UsageError
from headway._types.failure import ErrorClass, Failure
from headway._types.operations import Answer, Degenerated, Failed, ModelRequest, ModelResult, NeedsCompaction, Replied
from headway._types.prompt import Completion, Prompt
from headway._types.records import Body, Record, Reply, RequestRow, Sent
from headway._types.text import digest
from headway._types.turn import Usage
from headway.activities.cancellation import asked_by_workflow
from headway.activities.model import accounting
from headway.activities.model.compact import plan_for, summary_key, token_budget_for
from headway.activities.model.dialects import dialect_of
from headway.activities.model.interpret import reply_record
from headway.activities.model.live_text import LiveText
from headway.activities.model.transport import Response
from headway.activities.runtime import Runtime
from headway.activities.telemetry import log
from headway.policies import wording
from headway.policies.context import compaction, sizing
from headway.policies.context.transcript import context_of
from headway.policies.models import replies
from headway.policies.turn.limits import MAX_LOST_WORKERS

# A request that is sent again after a crash may be billed again, so each attempt has its own id.
_SUFFIXES = ["", *(f".{attempt + 2}" for attempt in range(MAX_LOST_WORKERS))]


async def ask_model(runtime: Runtime, ask: ModelRequest) -> ModelResult:
    session = await runtime.session(ask.edition)
    turn = session.turn
    attempts = [f"{digest(turn.view.turn_id, length=6)}-{ask.step}-{ask.number}{n}" for n in _SUFFIXES]
    keys = [f"reply/{ask.step}", *(f"{kind}/{name}" for name in attempts for kind in ("request", "response"))]
    earlier, records = await runtime.store.read(lambda c: (turn.log.get(c, *keys), session.catch_up(c)))
    if finished := _finished(earlier):
        return finished
    try:
        endpoint = runtime.project.config.endpoint(ask.model)
    except UsageError as error:
        return _held_back(ErrorClass.MODEL_UNAVAILABLE, str(error))
    if problem := endpoint.key_problem:
        return _held_back(ErrorClass.AUTH, problem)

    limits = turn.spec.settings.limits
    measured = compaction.measure(
        context_of(records), turn.spec, ask.model, token_budget_for(runtime, turn, ask.model, ask.window)
    )
    if not ask.compaction and ask.may_compact and compaction.is_due(measured, turn.view.turn_id, limits.keep_recent):
        return ModelResult(answer=NeedsCompaction())
    if not ask.compaction and measured.too_large:
        room = measured.budget.refuse_at
        message = f"the request needs about {measured.estimate} tokens, and the window has room for {room}"
        return _held_back(ErrorClass.CONTEXT_OVERFLOW, message)

    lost = [name for name in attempts[:-1] if f"request/{name}" in earlier]
    request = _Request(runtime, turn, ask, endpoint, measured, records, attempts[len(lost)], lost)
    async with runtime.providers.slot(endpoint):
        return await request.make()


def _finished(earlier: Mapping[str, Body]) -> ModelResult | None:
    told = (body.asked for body in earlier.values() if isinstance(body, RequestRow) and body.asked)
    replied = (ModelResult(answer=body.answer) for body in earlier.values() if isinstance(body, Reply))
    return next(told, None) or next(replied, None)


def _held_back(error_class: ErrorClass, message: str) -> ModelResult:
    return ModelResult(answer=Failed(failure=Failure(error_class=error_class, message=message, sent=False)))


@dataclass
class _Request:
    runtime: Runtime
    turn: StoredTurn
    ask: ModelRequest
    endpoint: Endpoint
    measured: compaction.MeasuredPrompt
    records: list[Record]
    id: str
    lost: list[str]  # Earlier attempts, whose workers went away.

    async def make(self) -> ModelResult:
        store, prompt = self.runtime.store, self._prompt()
        if cooling := await store.write(self._begin):
            return ModelResult(
                answer=self._for_history(Failed(failure=cooling)), spent=Usage(model_requests=len(self.lost))
            )
        sent_at, live = time.time(), LiveText(self.runtime, self.turn.log, self.id)
        with accounting.request_span(self.endpoint, self.turn.view) as note_on_span:
            response, interrupted = await self._send(prompt, live)
            answer, kept = await self._judge(response)
            size = sizing.size_of(prompt) if self.ask.compaction else self.measured.size
            row, spent = accounting.account(self._row(self.id), self.endpoint, size, response, answer)
            note_on_span(row)
        asked = ModelResult(answer=self._for_history(answer), spent=spent + Usage(model_requests=len(self.lost)))
        row = row.but(seconds=round(time.time() - sent_at, 3), asked=asked)
        row = row.but(outcome="lost", error_class=None) if interrupted else row
        bodies = {**await live.rest(), f"response/{self.id}": row, **kept}
        failure = answer.failure if isinstance(answer, Failed) else None
        taken, open_breakers = await store.keep(self._end, bodies, failure, None if interrupted else sent_at)
        if open_breakers is not None:
            accounting.report_open_breakers(open_breakers)
        log.info("request", request_id=self.id, model=self.ask.model, outcome=row.outcome, error_class=row.error_class)
        if taken:
            raise StoreUnreachable("another attempt at this request got there first")
        return asked

    def _prompt(self) -> Prompt:
        prompt = self.measured.prompt
        if self.ask.compaction:
            plan = plan_for(self.runtime, self.turn, self.records, self.ask.compaction)
            prompt = plan.request(self.measured.budget, prompt.max_output_tokens)
        if dialect_of(self.endpoint).NEEDS_OUTPUT_LIMIT and not prompt.max_output_tokens:
            return replace(prompt, max_output_tokens=self.measured.budget.reserve)
        return prompt

    def _begin(self, connection: Connection) -> Failure | None:
        for name in self.lost:
            lost = self._row(name).but(error_class=ErrorClass.TRANSIENT, error="its worker went away")
            if _finished(self.turn.log.append(connection, {f"response/{name}": lost})):
                raise StoreUnreachable("an earlier attempt at this request has just finished")
        if not self.ask.insist and (cooling := breakers.admit(connection, self.endpoint, time.time())):
            return cooling
        sent = Sent(id=self.id, step=self.ask.step, model=self.ask.model)
        self.turn.log.append(connection, {f"request/{self.id}": sent})
        return None

    async def _send(self, prompt: Prompt, live: LiveText) -> tuple[Response, bool]:
        response, task = Response(), asyncio.current_task()
        assert task
        self.runtime.repeatable.add(task)
        try:
            on_text = None if self.ask.compaction else live.add
            repeated_chars = self.turn.spec.settings.detector.repeated_chars
            await self.runtime.providers.send(self.endpoint, prompt, repeated_chars, response, on_text)
        except asyncio.CancelledError:
            await live.rest()
            if not asked_by_workflow():
                raise
            task.uncancel()
            return response, True
        finally:
            self.runtime.repeatable.discard(task)
        return response, False

    async def _judge(self, response: Response) -> tuple[Answer, dict[str, Body]]:
        """What the workflow is told, and what joins the transcript."""
        match result := response.result:
            case Failure(error_class=ErrorClass.CONTEXT_OVERFLOW):
                return Failed(
                    failure=result.but(window=sizing.taught_window(result.window, self.measured.estimate))
                ), {}
            case Failure():
                return Failed(failure=result), {}
            case Degenerated():
                return result, {}
        assert isinstance(result, Completion)
        wanted = self.ask.compaction
        answer = replies.judge(replace(result, calls=()) if wanted else result, response.tokens.output)
        if not isinstance(answer, Replied):
            return answer, {}
        if wanted:
            plan = plan_for(self.runtime, self.turn, self.records, wanted)
            return Replied(), {summary_key(wanted): plan.summary(result.text)}
        reply = await reply_record(
            self.runtime, self.turn, self.measured, self.ask.step, self.ask.model, result, answer
        )
        reply = reply.but(size=self.measured.size.total, input_tokens=response.tokens.input)
        return reply.answer, {f"reply/{self.ask.step}": reply}

    def _end(
        self, connection: Connection, bodies: dict[str, Body], failure: Failure | None, sent_at: float | None
    ) -> tuple[dict[str, Body], int | None]:
        if (taken := self.turn.log.append(connection, bodies)) or sent_at is None:
            return taken, None
        now, policy = time.time(), self.runtime.project.config.breaker
        if not breakers.record(connection, self.endpoint, failure, policy, sent_at, now):
            return {}, None
        return {}, sum(health.state(now) != "closed" for health in breakers.everything(connection, now))

    def _row(self, request_id: str) -> RequestRow:
        return RequestRow(
            id=request_id,
            step=self.ask.step,
            provider=self.endpoint.provider_name,
            model=self.endpoint.model_name,
            purpose="summary" if self.ask.compaction else "step",
            outcome="lost",
            waited_s=self.ask.waited,
        )

    def _for_history(self, answer: Answer) -> Answer:
        if self.turn.spec.settings.previews:
            return answer
        if isinstance(answer, Failed):
            return Failed(failure=answer.failure.but(message=wording.HIDDEN))
        return answer.but(excerpt=wording.HIDDEN) if isinstance(answer, Degenerated) else answer
