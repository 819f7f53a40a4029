"""Runs a tool. Each start is claimed first, so that a `write` is begun at most once."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from temporalio import activity

from headway._store.ledger.calls import Late
from headway._types import temporal_names as names
from headway._types.claims import Claimed, Finished, Lost, StillRunning
from headway._types.errors import HeadwayError, StoreBehind
from headway._types.operations import CallResult, RunTool
from headway._types.records import Holder
from headway._types.stored import StoredCall, StoredTurn
from headway.activities.in_flight import Flight
from headway.activities.lease import SURE_SECONDS
from headway.activities.patience import for_up_to, patiently
from headway.activities.runtime import Runtime
from headway.activities.telemetry import log
from headway.activities.tools import results
from headway.activities.tools.invoke import Invocation, Returned
from headway.activities.turn.executions import RPC_TIMEOUT, plain_errors
from headway.policies import wording
from headway.policies.turn import abilities, effects

QUICK_SECONDS = 1
_OVERDUE_SECONDS = 30  # Past a tool's time-out, a live worker that has still not answered is waited for this long.
_CLEAN_UP_SECONDS = 1
_STRAGGLER_SECONDS = 86400  # How long a thread that outlives its time-out is listened to.


async def run_tool(runtime: Runtime, run: RunTool) -> CallResult:
    turn = (await runtime.session()).turn
    work, seconds = partial(_see_through, runtime, turn, run), QUICK_SECONDS if run.quick else None
    return await runtime.in_flight.join(turn.id, f"call {run.slot}", work, seconds) or CallResult(unfinished=True)


async def _see_through(runtime: Runtime, turn: StoredTurn, run: RunTool, flight: Flight) -> CallResult:
    asked = await runtime.ledger.read_call(turn, run.slot)
    if asked.result:
        return asked.result.ran
    if abilities.is_own_tool(turn.spec, asked.call.name):
        await runtime.require(turn.spec, abilities.tool(turn.spec.agent, asked.call.name))
    flight.precious = asked.contract.effect == "write"
    with runtime.lease.ticket() as holder:
        async for _ in for_up_to(asked.contract.timeout + _OVERDUE_SECONDS):
            match await _claim(runtime, asked, holder):
                case Finished(result):
                    return result
                case Claimed(earlier):
                    return await _run(runtime, asked, run, earlier + 1)
                case Lost(starts):
                    return await _lost_track(
                        runtime, asked, f"its worker went away {starts} time(s) while it ran", starts
                    )
                case StillRunning():
                    pass
    return await _lost_track(runtime, asked, "its worker is alive, and has not answered in time", 1)


async def _claim(
    runtime: Runtime, asked: StoredCall, holder: Holder
) -> Claimed | Finished[CallResult] | StillRunning | Lost:
    """A worker that was frozen while it claimed the call asks again, since it may have been given up meanwhile."""
    claim = runtime.ledger.claim_write if asked.contract.effect == "write" else runtime.ledger.claim_call
    began = time.time()
    await runtime.lease.make_sure()
    standing = await patiently(lambda: claim(asked, holder), seconds=3)  # It may have been stored, and the word lost.
    if isinstance(standing, Claimed) and time.time() - began > SURE_SECONDS:
        await patiently(runtime.lease.make_sure)
        if isinstance(again := await patiently(lambda: runtime.ledger.claim_call(asked, holder)), Finished):
            await _finish(runtime, asked, Returned(wording.NEVER_BEGUN, failed=True), 0)
        return again
    return standing


async def _run(runtime: Runtime, asked: StoredCall, run: RunTool, runs: int) -> CallResult:
    invocation, timeout = Invocation(runtime, asked), asked.contract.timeout
    try:
        in_time, _ = await asyncio.wait([invocation.task], timeout=timeout)
    except asyncio.CancelledError:
        await _interrupt(invocation)
        runtime.in_flight.follow_up(_keep_late_result(runtime, asked, invocation, runs))
        raise
    if not in_time:
        await _interrupt(invocation)
    outcome = invocation.task.result() if invocation.task.done() and not invocation.task.cancelled() else None
    if isinstance(outcome, Returned):
        return await _finish(runtime, asked, outcome, runs, run.warning)
    why = f"it timed out after {timeout:g} s" if not in_time else outcome.why if outcome else "it was cancelled"
    try:
        return await patiently(lambda: _lost_track(runtime, asked, why, runs))
    finally:
        runtime.in_flight.follow_up(_keep_late_result(runtime, asked, invocation, runs))


async def _interrupt(invocation: Invocation) -> None:
    invocation.interrupt()
    if invocation.task.cancelling():
        await asyncio.wait([invocation.task], timeout=_CLEAN_UP_SECONDS)


async def _keep_late_result(runtime: Runtime, asked: StoredCall, invocation: Invocation, runs: int) -> None:
    with suppress(TimeoutError, HeadwayError, StoreBehind):
        if isinstance(outcome := await asyncio.wait_for(invocation.task, _STRAGGLER_SECONDS), Returned):
            await _finish(runtime, asked, outcome, runs)


async def _lost_track(runtime: Runtime, asked: StoredCall, why: str, runs: int) -> CallResult:
    text, ran = effects.lost_track(asked.call.id, asked.attempt.preview, asked.contract.effect, why, runs)
    return await results.answer(runtime, asked, text, ran, True)


async def _finish(runtime: Runtime, asked: StoredCall, returned: Returned, runs: int, warning: str = "") -> CallResult:
    ran, note = CallResult(runs=runs, stop=returned.stop), "" if returned.stop else warning
    result, whole = await results.result_of(runtime, asked, returned.text, ran, returned.failed, note=note)
    kept = await patiently(lambda: runtime.ledger.finish_call(asked, result, whole))
    if not isinstance(kept, Late):
        return kept
    log.warning("a result came after its call had been given up", call_id=asked.call.id, tool=asked.call.name)
    runtime.in_flight.follow_up(_tell(kept.open_turns, asked.call.id))
    return kept.answered


async def _tell(turn_ids: tuple[str, ...], call_id: str) -> None:
    async def signal(turn_id: str) -> None:
        with plain_errors():
            handle = activity.client().get_workflow_handle(turn_id)
            await handle.signal(names.LATE_RESULT, {"call_id": call_id}, rpc_timeout=RPC_TIMEOUT)

    for turn_id in turn_ids:
        with suppress(HeadwayError):  # It has closed meanwhile.
            await patiently(partial(signal, turn_id))
