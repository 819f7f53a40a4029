"""One attempt at a request: claimed in the store, sent, judged and recorded."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from headway._retrying import retry_through_outage
from headway._setup.endpoint import Endpoint
from headway._store.ledger import requests
from headway._store.ledger.requests import RequestState
from headway._store.ledger.traffic import Report
from headway._telemetry.logs import log
from headway._types.claims import Booked, Cleared, Finished, Running, ToInterpret
from headway._types.completion import Completion, Tokens
from headway._types.errors import HeadwayError
from headway._types.failure import ErrorClass, Failure
from headway._types.operations import (
    Answer,
    Degenerated,
    Failed,
    Halted,
    ModelRequest,
    ModelResult,
    Replied,
)
from headway._types.prompt import Exchange, Prompt
from headway._types.records import CacheState, Received
from headway._types.stored import StoredTurn
from headway._types.turn import Usage
from headway.activities.model import accounting
from headway.activities.model.cost import cost_usd
from headway.activities.model.dialects import dialect_of
from headway.activities.model.live_text import LiveText
from headway.activities.model.prompts import features_of, with_file_data
from headway.activities.model.transport import ProviderResponse
from headway.activities.runtime import Runtime
from headway.activities.work.runner import LocalWork
from headway.policies import wording
from headway.policies.context import caching, compaction, sizing
from headway.policies.models import omissions, output_limit, replies
from headway.policies.models.classify import refused_feature
from headway.policies.turn import budgets

_PROBE_POLL_SECONDS = 0.5


@dataclass
class Sending:
    runtime: Runtime
    turn: StoredTurn
    ask: ModelRequest
    endpoint: Endpoint
    measured: compaction.MeasuredPrompt
    reduced: omissions.Reduced
    seen: int
    work: LocalWork

    async def make(self, prompt: Prompt, size: int) -> RequestState:
        """Claims the request and sends it. If the rate limit books it a moment ahead, it waits for that first."""
        async with self.runtime.providers.slot(self.endpoint):
            state = await self._claim_and_send(prompt, size)
            if isinstance(state, Booked):
                await asyncio.sleep(state.seconds)
                state = await self._claim_and_send(prompt, state)
        assert not isinstance(state, Booked)
        return state

    async def _claim_and_send(self, prompt: Prompt, size: int | Booked) -> RequestState | Booked:
        runtime = self.runtime
        await runtime.lease.make_sure()
        # Other turns may have spent the budget while this request waited.
        if refusal := await over_budget(runtime, self.turn, self.ask, self.endpoint):
            return refusal
        self.work.may_hold_a_claim = True
        state = await runtime.ledger.claim_request(self.turn, self.ask, self.endpoint, self.work.attempt.holder, size)
        match state:
            case Cleared():
                return await self._send_and_record(prompt, state)
            case Finished(ModelResult(answer=Failed(failure=Failure(line_s=None))) as result):
                return Finished(result.but(answer=self._for_history(result.answer)))
        return state

    async def _send_and_record(self, prompt: Prompt, cleared: Cleared) -> RequestState:
        earlier = cleared.earlier
        row = requests.blank_row(self.turn, self.ask, earlier)
        began = time.monotonic()
        live = LiveText(self.runtime.text_writer, self.turn, row.id, lambda: self.runtime.secrets)
        with accounting.request_span(self.endpoint, self.turn) as note_on_span:
            response, interrupted = await self._send(prompt, live, cleared.sent_at if cleared.probes else None)
            answer = self._judge(prompt, response)
            if isinstance(answer, Degenerated) and self._has_answer_hook:
                answer = answer.but(excerpt="…")
            size = sizing.size_of(prompt) if self.ask.compaction else self.measured.size
            row, spent = accounting.account(row, self.endpoint, size, response, answer)
            if isinstance(answer, Replied) and not self._has_answer_hook:  # No hook has checked what they quote.
                row = row.but(citations=response.citations)
            note_on_span(row, response)
        result = ModelResult(answer=self._for_history(answer), spent=spent + Usage(model_requests=earlier))
        row = row.but(seconds=round(time.monotonic() - began, 3), asked=result)
        if interrupted:
            row = row.but(outcome="lost", error_class=None)
        received = self._received(row.id, response, answer)
        if received:
            cache, cache_lost = self._cache_after(response.tokens)
            received = received.but(cache=cache)
            row = row.but(cache_lost=cache_lost, refused_files=self.reduced.names)
            accounting.warn_if_truncated(self.endpoint, prompt, size, response.tokens)
        report = Report(
            cleared.sent_at,
            answer.failure if isinstance(answer, Failed) else None,
            response.buckets,
            booked_tokens=cleared.tokens,
            used_tokens=spent.total_tokens,
            output_tokens=spent.output_tokens or response.chars // sizing.CHARS_PER_TOKEN,
        )
        records = requests.AttemptRecords(row, live.rest(), received, None if interrupted else report)

        ledger = self.runtime.ledger
        policy = self.runtime.project.config.breaker
        recorded = await retry_through_outage(
            lambda: ledger.finish_request(self.turn, self.ask, records, self.endpoint, policy)
        )
        self.runtime.text_writer.merge_later(live)
        log.info("request", request_id=row.id, model=self.ask.model, outcome=row.outcome, error_class=row.error_class)
        if recorded is None:
            log.warning("a reply came after its request had been given up", request_id=row.id)
            return Running()
        if recorded.open_breakers is not None:
            accounting.report_open_breakers(recorded.open_breakers)
        return ToInterpret(received, result.spent) if received else Finished(result)

    async def _send(self, prompt: Prompt, live: LiveText, probing_since: float | None) -> tuple[ProviderResponse, bool]:
        """Gives the response, and whether it was interrupted because the turn no longer wanted it."""
        response = ProviderResponse()
        self.work.is_cheap_to_cut = True
        probe_watcher = (
            asyncio.create_task(self._record_probe_once_streaming(response, probing_since)) if probing_since else None
        )
        try:
            on_text = None if self.ask.compaction or self._has_answer_hook else live.add
            repeated_chars = self.turn.spec.settings.detector.repeated_chars
            async with self.runtime.file_memory.reserved(sum(file.size for file in prompt.files)) as free_memory:
                prompt = await retry_through_outage(partial(with_file_data, self.runtime, self.turn, prompt), 10)
                await self.runtime.providers.send(self.endpoint, prompt, repeated_chars, response, on_text, free_memory)
        except BaseException as error:
            live.rest()
            if not (isinstance(error, asyncio.CancelledError) and self.work.is_unwanted):
                raise
            self.work.task.uncancel()
            return response, True
        finally:
            self.work.is_cheap_to_cut = False
            if probe_watcher:
                probe_watcher.cancel()
        return response, False

    async def _record_probe_once_streaming(self, response: ProviderResponse, sent_at: float) -> None:
        """Tells the circuit breaker when a probe's reply begins, so that the wait list need not wait for its end."""
        has_begun = False
        while not has_begun:
            has_begun = response.begun
            await asyncio.sleep(_PROBE_POLL_SECONDS)  # An error often follows the first event.
        with suppress(HeadwayError):  # If this fails, the breaker still hears of the outcome when the request ends.
            policy = self.runtime.project.config.breaker
            await self.runtime.ledger.record_probe(self.turn.id, self.endpoint, sent_at, policy)

    def _judge(self, prompt: Prompt, response: ProviderResponse) -> Answer:
        result = response.result
        match result:
            case Failure(error_class=ErrorClass.CONTEXT_OVERFLOW):
                return Failed(failure=result.but(window=sizing.taught_window(result.window, self.measured.estimate)))
            case Failure():
                return Failed(failure=self._with_what_to_leave_out(prompt, result))
            case Degenerated():
                return result
            case Completion() if prompt.is_summary:
                return replies.judge_summary(result, response.tokens.output)
            case Completion():
                limits = self.turn.spec.settings.limits
                tokens = response.tokens.output
                last = prompt.items[-1]
                settings = dialect_of(self.endpoint).output_settings(self.endpoint)
                may_grow = output_limit.may_grow(prompt, limits, self.ask.model, settings, tokens)
                return replies.judge(result, tokens, isinstance(last, Exchange) and bool(last.results), may_grow)

    def _with_what_to_leave_out(self, prompt: Prompt, failure: Failure) -> Failure:
        """Marks a failure after which the same model may be asked again, without a file, reasoning or a feature."""
        features = features_of(prompt, self.turn, self.endpoint, self.measured) - set(self.ask.without)
        refused = refused_feature(failure, features)
        may_search = self.turn.spec.settings.rules >= 2 and not prompt.is_summary
        if may_search and (suspect := omissions.suspect_in(failure, refused, self.reduced.untried)):
            return failure.but(suspect=suspect, own=True)
        return failure.but(refused=refused, own=True) if refused else failure

    def _cache_after(self, tokens: Tokens) -> tuple[CacheState | None, str | None]:
        """Gives the state of the provider's prompt cache, and the reason if this request has lost it."""
        state = None if self.ask.compaction else caching.state_after(self.measured, tokens, time.time())
        kept_seconds = 3600 if self.endpoint.model.cache == "1h" else 300
        return state, caching.why_lost(self.measured, self.ask.model, tokens, state, kept_seconds) if state else None

    @property
    def _has_answer_hook(self) -> bool:
        """Whether the turn has an `on_answer` hook. If so, none of the model's words may be shown until they pass."""
        return bool(self.runtime.hooks(self.turn.view, self.turn.spec).at("on_answer"))

    def _received(self, request_id: str, response: ProviderResponse, answer: Answer) -> Received | None:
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
            omitted=self.reduced.omitted,
        )

    def _for_history(self, answer: Answer) -> Answer:
        """Hides the provider's and the model's words from Temporal's history, if previews are off."""
        if self.turn.spec.settings.previews:
            return answer
        if isinstance(answer, Failed):
            return Failed(failure=answer.failure.but(message=wording.HIDDEN))
        return answer.but(excerpt=wording.HIDDEN) if isinstance(answer, Degenerated) else answer


async def over_budget(
    runtime: Runtime, turn: StoredTurn, ask: ModelRequest, endpoint: Endpoint
) -> Finished[ModelResult] | None:
    """Gives a result that stops the turn, if its named budget allows no more requests."""
    if not turn.spec.budget:
        return None
    has_price = cost_usd(endpoint, Tokens(1, 1)) is not None
    stop = budgets.check(await runtime.ledger.budget(turn.spec.budget), ask.model, has_price)
    return Finished(ModelResult(answer=Halted(stop=stop))) if stop else None
