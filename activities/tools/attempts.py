"""Claims a call, runs it, reconciles it if its answer is lost, and stores what came of it."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from headway._retrying import retry_through_outage
from headway._returned import Returned
from headway._setup.deferred import Deferred, Timer
from headway._store.ledger.calls import CallState, Late
from headway._telemetry.logs import log
from headway._types.claims import AlreadyPending, Claimed, Finished, Lost, Running, Unapproved
from headway._types.deferred import Terms
from headway._types.errors import HeadwayError, StoreBehind
from headway._types.files import FileRef
from headway._types.operations import CallResult
from headway._types.records import Holder, Withheld
from headway._types.stored import StoredCall
from headway._types.text import preview, well_formed
from headway.activities import faults
from headway.activities.hooks import HookFailed
from headway.activities.runtime import Runtime
from headway.activities.tools import results, screening
from headway.activities.tools.invoke import Invocation, Unknown
from headway.activities.tools.progress import ProgressWriter
from headway.activities.tools.reconcile import DidNotHappen, reconcile, reconciler
from headway.activities.work.lease import SURE_SECONDS
from headway.policies import wording
from headway.policies.turn import deferral, effects

_OVERDUE_SECONDS = 30  # Past a tool's time-out, a live worker that has still not answered is waited for this long.
_CLEAN_UP_SECONDS = 1
_RECONCILE_SECONDS = 30  # `reconcile` gets at least this long, whatever the tool's time-out.
_STRAGGLER_SECONDS = 86400  # How long a thread that outlives its time-out is listened to.


@dataclass
class CallAttempts:
    runtime: Runtime
    stored: StoredCall
    holder: Holder
    note: str  # From headway to the model, beside the result.
    approved_by: str | None
    seal: str  # Opens the result while `after_call` has yet to pass it.

    _starts: int = 0
    _failed_starts: int = 0  # Those whose answer or worker was lost. A start that a deploy cut short is not one.
    _undone: int = 0  # The starts that `reconcile` has found to have had no effect.
    _can_reconcile: bool = False
    _straggler: Invocation | None = None  # A run of the tool that has not returned.
    _progress: ProgressWriter | None = None

    async def until_answered(self) -> CallResult | Unapproved:
        if self.stored.withheld:
            return await self._screen_again(self.stored.withheld)
        self._can_reconcile = await reconciler(self.runtime, self.stored) is not None
        marks = self.runtime.write_marks
        if self._can_reconcile:
            marks.add()
        try:
            return await self._attempt_and_reconcile()
        finally:
            if self._straggler:
                self.runtime.runner.in_background(self._keep_late_result(self._straggler))
            if self._can_reconcile and self._straggler:
                self._straggler.when_over(marks.remove)
            elif self._can_reconcile:
                marks.remove()

    async def _attempt_and_reconcile(self) -> CallResult | Unapproved:
        seconds = max(self.stored.contract.timeout, _RECONCILE_SECONDS)
        while isinstance(outcome := await self._attempt(), Unknown):
            check = partial(reconcile, self.runtime, self.stored, outcome, self.approved_by, seconds)
            match await retry_through_outage(check):
                case Returned() | Deferred() as found:
                    self._straggler = None
                    outcome = found
                    break
                case Unknown(why):
                    return await self._give_up(why)
                case DidNotHappen() if self._failed_starts >= effects.MAX_DEATHS or self._starts == self._undone:
                    return await self._finish(Returned(wording.did_not_happen(self._starts, outcome.why), True))
            self._undone = self._starts
        if isinstance(outcome, Deferred):
            return await self._defer(outcome)
        return await self._finish(outcome) if isinstance(outcome, Returned) else outcome

    async def _attempt(self) -> Returned | Deferred | Unknown | CallResult | Unapproved:
        """Runs the call, or waits for the worker that runs it."""
        longest = self.stored.contract.timeout + _OVERDUE_SECONDS
        if self._can_reconcile:  # The other worker may run the call several times, and reconcile each.
            longest *= 3 * effects.MAX_DEATHS
        match state := await self.runtime.runner.until_not_running(self._claim, longest):
            case Claimed(earlier):
                self._starts = earlier + 1
                self._failed_starts += 1  # This is read only if the start does fail.
                return await self._invoke()
            case Running():
                return Unknown("its worker is alive, and has not answered in time", over=False)
            case Lost(starts, deaths, holder):
                self._starts = starts
                self._failed_starts = deaths
                why = "its worker went away" if deaths else "its worker was stopped"
                if deaths > 1:
                    why += f" {deaths} times"
                return Unknown(f"{why} while it ran", lost_with=holder)
            case Finished(result):
                return result
            case Withheld():
                return await self._screen_again(state)
            case AlreadyPending():
                return await results.answer(self.runtime, self.stored, wording.ALREADY_PENDING, CallResult(), True)
            case Unapproved():
                return state

    async def _claim(self) -> CallState:
        ledger = self.runtime.ledger
        lease = self.runtime.lease
        claim_in_store = ledger.claim_write if self.stored.contract.effect == "write" else ledger.claim_call
        claim = partial(claim_in_store, self.stored, self.holder, self._undone)
        began = time.time()
        await lease.make_sure()
        state = await retry_through_outage(claim, seconds=3)  # The claim may be stored, and only the answer lost.
        if isinstance(state, Running):
            self._undone = 0  # The earlier holder is back, so what `reconcile` found may not hold any longer.
        if isinstance(state, Claimed) and time.time() - began > SURE_SECONDS:
            # This worker may have been frozen for so long that the call was given up, so it asks again.
            await retry_through_outage(lease.make_sure)
            state = await retry_through_outage(claim)
            if isinstance(state, Finished) and state.result.unknown:
                await self._finish(Returned(wording.NEVER_BEGUN, failed=True))
        return state

    async def _invoke(self) -> Returned | Deferred | Unknown | Unapproved:
        invocation = Invocation(self.runtime, self.stored, self.approved_by, self._starts)
        self._straggler = invocation
        self._progress = invocation.progress
        task = invocation.task
        timed_out = f"it timed out after {self.stored.contract.timeout:g} s"
        try:
            in_time, _ = await asyncio.wait([task], timeout=self.stored.contract.timeout)
        finally:
            if not task.done():
                invocation.interrupt()
                await asyncio.wait([task], timeout=_CLEAN_UP_SECONDS if task.cancelling() else 0)
        if not task.done() and self._can_reconcile:  # `reconcile` is of most use once the attempt is over.
            await asyncio.wait([task], timeout=_OVERDUE_SECONDS)
        if not task.done():
            return Unknown(timed_out, over=False)
        self._straggler = None
        outcome = Unknown("it was cancelled") if task.cancelled() else task.result()
        if isinstance(outcome, Unapproved):
            await retry_through_outage(
                partial(self.runtime.ledger.send_back_for_approval, self.stored, self.holder, outcome.reason)
            )
            return outcome
        return outcome if in_time or isinstance(outcome, Returned | Deferred) else Unknown(timed_out)

    async def _keep_late_result(self, invocation: Invocation) -> None:
        with suppress(TimeoutError, HeadwayError, StoreBehind):  # The call has been answered, so no one waits for this.
            if isinstance(outcome := await asyncio.wait_for(invocation.task, _STRAGGLER_SECONDS), Returned):
                await self._finish(outcome)

    async def _defer(self, deferred: Deferred) -> CallResult:
        """Begins the wait for the call's result."""
        runtime = self.runtime
        stored = self.stored
        settings = stored.turn.spec.settings
        seconds = deferral.seconds_to_wait(deferred._seconds, settings.limits)
        is_timer = isinstance(deferred, Timer)
        if is_timer and seconds != deferred._seconds:  # Waking early would mislead the model about the time.
            return await self._finish(Returned(wording.sleep_too_long(seconds), failed=True))
        reason = preview(runtime.redacted(well_formed(deferred.reason)), deferral.MAX_REASON_CHARS)
        plain_reason = "a timer" if is_timer else f"the result of {stored.call.name}"
        terms = Terms(
            reason=reason or plain_reason,
            reason_for_temporal=reason if reason and settings.previews else plain_reason,
            seconds=seconds,
            is_timer=is_timer,
            client=deferred.client,
            note=self.note,
            approved_by=self.approved_by,
        )
        await self._flush_progress()
        waiting = await retry_through_outage(lambda: runtime.ledger.defer_call(stored, terms))
        return waiting or await self._give_up("this turn was opened by an older headway, and so cannot wait")

    async def _give_up(self, why: str) -> CallResult:
        """Answers the call with the news that its result never came."""
        runtime = self.runtime
        stored = self.stored
        try:
            why = (await self._screened(Returned(why, True))).text  # The cause may quote the tool.
        except HookFailed as error:
            faults.reported(runtime, error)
            why = "its answer was lost"
        text, ran = results.lost(stored, why, self._starts)
        result, whole = await results.result_of(runtime, stored, text, ran, True, note=self.note)
        return await retry_through_outage(lambda: runtime.ledger.give_up_call(stored, result, whole))

    async def _flush_progress(self) -> None:
        if self._progress:
            with suppress(asyncio.CancelledError):  # The result must be kept, whatever happens now.
                await self._progress.flush()

    async def _finish(self, returned: Returned) -> CallResult:
        await self._flush_progress()
        runtime = self.runtime
        stored = self.stored
        files = await retry_through_outage(lambda: results.keep(runtime, stored.turn, returned.files))
        if not screening.is_screened(runtime, stored):
            return await self._store(returned, files)
        self.seal = self.seal or screening.new_seal()  # A deploy has only just added the hook.
        withheld = screening.sealed(runtime, stored, returned, files, self.seal)
        self.stored = replace(stored, withheld=withheld)
        is_in_time = await retry_through_outage(lambda: runtime.ledger.withhold_result(stored, withheld))
        try:
            returned = await self._screened(returned)
        except HookFailed as error:
            cause = faults.reported(runtime, error)
            if is_in_time:
                return CallResult(fault=cause, seal=self.seal)
            returned = screening.stand_in(withheld)
        return await self._store(returned, files)

    async def _screen_again(self, withheld: Withheld) -> CallResult:
        """For a result that the tool gave earlier, and that `after_call` failed on or died in."""
        self.stored = replace(self.stored, withheld=withheld)
        self._starts = max(self.stored.starts, 1)
        returned = screening.unsealed(self.runtime, self.stored, withheld, self.seal)
        return await self._store(await self._screened(returned), withheld.files)

    async def _screened(self, returned: Returned) -> Returned:
        return await retry_through_outage(lambda: screening.screened(self.runtime, self.stored, returned))

    async def _store(self, returned: Returned, files: tuple[FileRef, ...]) -> CallResult:
        runtime = self.runtime
        stored = self.stored
        ran = CallResult(runs=self._starts, stop=returned.stop)
        files = () if returned.withheld else files
        fields = {"note": self.note, "masked": returned.masked, "found": () if returned.withheld else returned.found}
        result, whole = await results.result_of(runtime, stored, returned.text, ran, returned.failed, files, **fields)
        kept = await retry_through_outage(lambda: runtime.ledger.finish_call(stored, result, whole))
        if not isinstance(kept, Late):
            return kept
        log.warning("a result came after its call had been given up", call_id=stored.call.id, tool=stored.call.name)
        runtime.notifier.nudge()
        return kept.answered
