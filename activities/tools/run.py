"""Runs a tool. Each start is claimed first, so that a `write` is begun at most once."""

import asyncio
import json
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from temporalio import activity

from headway._retrying import for_up_to, retry_through_outage
from headway._store.ledger.calls import Late
from headway._telemetry.logs import log
from headway._temporal.executions import RPC_TIMEOUT, plain_errors
from headway._types import temporal_names as names
from headway._types.claims import Claimed, Finished, Lost, Repeated, StillRunning
from headway._types.errors import HeadwayError, StoreBehind
from headway._types.files import FileRef
from headway._types.operations import CallResult, RunTool
from headway._types.records import Holder, Withheld
from headway._types.stored import StoredCall, StoredTurn
from headway.activities import faults
from headway.activities.hooks import HookFailed
from headway.activities.in_flight import Flight
from headway.activities.lease import SURE_SECONDS
from headway.activities.runtime import Runtime
from headway.activities.tools import parking, results, screening
from headway.activities.tools.answer import redacted
from headway.activities.tools.invoke import Invocation, Returned, Unknown
from headway.activities.tools.progress import ProgressWriter
from headway.activities.tools.reconcile import reconcile, reconciler
from headway.activities.tools.review import MayRun, Rejected, ask_a_person, reject, review
from headway.policies import wording
from headway.policies.turn import effects

QUICK_SECONDS = 1
_OVERDUE_SECONDS = 30  # Past a tool's time-out, a live worker that has still not answered is waited for this long.
_CLEAN_UP_SECONDS = 1
_STRAGGLER_SECONDS = 86400  # How long a thread that outlives its time-out is listened to.


async def run_tool(runtime: Runtime, run: RunTool) -> CallResult:
    turn = (await runtime.session(run.edition)).turn
    work, flights = partial(_see_through, runtime, turn, run), runtime.in_flight
    if run.quick:
        return await flights.join(turn.id, run.name, work, QUICK_SECONDS) or CallResult(unfinished=True)
    name, seconds = run.name, parking.AFTER_SECONDS
    while True:  # As long as the activity's own time-out allows.
        result = await flights.join(turn.id, name, work, seconds)
        if result and result.unfinished:  # It joined a quick run, which has left the call to it.
            name = f"{run.name} in full"
        elif result:
            return result
        elif (flight := flights.get(turn.id, name)) and parking.park(runtime, turn.id, run, flight):
            return CallResult(parked=True)
        else:
            seconds = 1


async def _see_through(runtime: Runtime, turn: StoredTurn, run: RunTool, flight: Flight) -> CallResult:
    stored, notes = await runtime.ledger.read_call(turn, run.slot), [run.warning]
    if stored.result:
        return stored.result.ran
    if run.decision:
        stored, edited = await runtime.ledger.decide(stored, decision := redacted(runtime, run.decision))
        if edited:
            notes.insert(
                0, wording.edited_by_person(json.dumps(stored.call.arguments, ensure_ascii=False), decision.reason)
            )
    verdict = Rejected(wording.STEERED) if run.steered and not stored.starts else await review(runtime, stored)
    if isinstance(verdict, MayRun):
        stored, flight.precious = verdict.stored, verdict.stored.contract.effect == "write"
        if run.quick and flight.precious:  # A deploy has made it a write, which must not run in a local activity.
            return CallResult(unfinished=True)
        with runtime.lease.ticket() as holder:
            attempts = _Attempts(
                runtime, stored, holder, " ".join(filter(None, notes)), run.decision.by if run.decision else None
            )
            attempts.seal, flight.parkable = run.seal, True
            if stored.withheld:
                return await attempts.release(stored.withheld)
            if not isinstance(result := await attempts.until_answered(), Repeated):
                return result
        verdict = await ask_a_person(runtime, stored)
    if isinstance(verdict, Rejected):
        return await reject(runtime, stored, verdict)
    return CallResult(pending=verdict)


@dataclass
class _Attempts:
    runtime: Runtime
    stored: StoredCall
    holder: Holder
    note: str
    approved_by: str | None
    seal: str = ""
    starts: int = 0
    undone: int = 0  # Starts that `reconcile` has found to have had no effect.
    straggler: Invocation | None = None
    progress: ProgressWriter | None = None

    async def until_answered(self) -> CallResult | Repeated:
        try:
            while isinstance(outcome := await self._next(), Returned | Unknown):
                if isinstance(outcome, Returned):
                    return await self._finish(outcome)
                match await reconcile(self.runtime, self.stored, outcome, self.approved_by):
                    case Returned() as found:
                        self.straggler = None
                        return await self._finish(found)
                    case Unknown(why):
                        return await self._lost_track(why)
                    case _ if self.starts >= effects.MAX_STARTS:
                        return await self._finish(Returned(wording.did_not_happen(self.starts, outcome.why), True))
                self.undone = self.starts
            return outcome
        finally:
            if self.straggler:
                self.runtime.in_flight.follow_up(self._keep_late_result(self.straggler))

    async def release(self, held: Withheld) -> CallResult:
        """Gives a withheld result to the hooks again."""
        self.starts = self.stored.starts
        returned = screening.unsealed(self.runtime, self.stored, held, self.seal)
        return await self._keep(await screening.screened(self.runtime, self.stored, returned), held.files)

    async def _next(self) -> Returned | Unknown | CallResult | Repeated:
        """Runs the call, or waits for the worker that runs it."""
        patience = self.stored.contract.timeout + _OVERDUE_SECONDS
        async for _ in for_up_to(
            patience * (3 * effects.MAX_STARTS if await reconciler(self.runtime, self.stored) else 1)
        ):
            match await self._claim():
                case Finished(result):
                    return result
                case Repeated() as repeated:
                    return repeated
                case Claimed(earlier):
                    self.starts = earlier + 1
                    return await self._invoke()
                case Lost(starts, holder):
                    self.starts, over = starts, not self.runtime.lease.may_come_back(holder)
                    return Unknown(f"its worker went away {self.starts} time(s) while it ran", over)
        return Unknown("its worker is alive, and has not answered in time", over=False)

    async def _claim(self) -> Claimed | Finished[CallResult] | StillRunning | Lost | Repeated:
        """A worker that was frozen while it claimed the call asks again, since it may have been given up meanwhile."""
        ledger, lease, began = self.runtime.ledger, self.runtime.lease, time.time()
        claim = partial(
            ledger.claim_write if self.stored.contract.effect == "write" else ledger.claim_call,
            self.stored,
            self.holder,
            self.undone,
        )
        await lease.make_sure()
        standing = await retry_through_outage(claim, seconds=3)  # It may have been stored, and the word of that lost.
        if isinstance(standing, Claimed) and time.time() - began > SURE_SECONDS:
            await retry_through_outage(lease.make_sure)
            if isinstance(again := await retry_through_outage(claim), Finished) and again.result.unknown:
                await self._finish(Returned(wording.NEVER_BEGUN, failed=True))
            return again
        return standing

    async def _invoke(self) -> Returned | Unknown:
        invocation = self.straggler = Invocation(self.runtime, self.stored, self.approved_by, self.starts)
        self.progress = invocation.progress
        task, timeout = invocation.task, self.stored.contract.timeout
        try:
            in_time, _ = await asyncio.wait([task], timeout=timeout)
        finally:
            if not task.done():
                invocation.interrupt()
                await asyncio.wait([task], timeout=_CLEAN_UP_SECONDS if task.cancelling() else 0)
        if not task.done() and await reconciler(self.runtime, self.stored):
            await asyncio.wait([task], timeout=_OVERDUE_SECONDS)  # It is asked only once the attempt is over.
        if not task.done():
            return Unknown(f"it timed out after {timeout:g} s", over=False)
        self.straggler, outcome = None, Unknown("it was cancelled") if task.cancelled() else task.result()
        return outcome if in_time or isinstance(outcome, Returned) else Unknown(f"it timed out after {timeout:g} s")

    async def _keep_late_result(self, invocation: Invocation) -> None:
        with suppress(TimeoutError, HeadwayError, StoreBehind):
            if isinstance(outcome := await asyncio.wait_for(invocation.task, _STRAGGLER_SECONDS), Returned):
                await self._finish(outcome)

    async def _lost_track(self, why: str) -> CallResult:
        runtime, stored = self.runtime, self.stored
        try:
            why = (await screening.screened(runtime, stored, Returned(why, True))).text  # It may quote the tool.
        except HookFailed as error:
            faults.reported(runtime, error)
            why = "its answer was lost"
        text, ran = effects.lost_track(
            stored.call.id, stored.attempt.preview, stored.contract.effect, runtime.redacted(why), self.starts
        )
        if ran.stop and not stored.turn.spec.settings.previews:
            ran = ran.but(stop=ran.stop.but(reason=f"{stored.attempt.preview} may or may not have happened"))
        return await retry_through_outage(lambda: results.answer(runtime, stored, text, ran, True, note=self.note))

    async def _finish(self, returned: Returned) -> CallResult:
        if self.progress:
            with suppress(asyncio.CancelledError):  # The result must be kept, whatever happens now.
                await self.progress.flush()
        runtime, stored = self.runtime, self.stored
        files = await retry_through_outage(
            lambda: results.keep(runtime, stored.turn.root_conversation_id, returned.files)
        )
        if not screening.is_screened(runtime, stored):
            return await self._keep(returned, files)
        self.seal = self.seal or screening.new_seal()  # A deploy has only just added the hook.
        held = screening.sealed(runtime, stored, returned, files, self.seal)
        self.stored = replace(stored, withheld=held)
        in_time = await retry_through_outage(lambda: runtime.ledger.withhold_result(stored, held))
        try:
            returned = await screening.screened(runtime, stored, returned)
        except HookFailed as error:
            cause = faults.reported(runtime, error)
            if in_time:
                return CallResult(fault=cause, seal=self.seal)
            returned = screening.stand_in(held)
        return await self._keep(returned, files)

    async def _keep(self, returned: Returned, files: tuple[FileRef, ...]) -> CallResult:
        runtime, stored, ran = self.runtime, self.stored, CallResult(runs=self.starts, stop=returned.stop)
        files = () if returned.withheld else files
        result, whole = await results.result_of(
            runtime, stored, returned.text, ran, returned.failed, files, note=self.note, masked=returned.masked
        )
        kept = await retry_through_outage(lambda: runtime.ledger.finish_call(stored, result, whole))
        if not isinstance(kept, Late):
            return kept
        log.warning("a result came after its call had been given up", call_id=stored.call.id, tool=stored.call.name)
        runtime.in_flight.follow_up(_tell(kept.open_turns, stored.call.id))
        return kept.answered


async def _tell(turn_ids: tuple[str, ...], call_id: str) -> None:
    async def signal(turn_id: str) -> None:
        with plain_errors():
            handle = activity.client().get_workflow_handle(turn_id)
            await handle.signal(names.LATE_RESULT, {"call_id": call_id}, rpc_timeout=RPC_TIMEOUT)

    for turn_id in turn_ids:
        with suppress(HeadwayError):  # It has closed meanwhile.
            await retry_through_outage(partial(signal, turn_id))
