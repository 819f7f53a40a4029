"""Runs a tool. Each start is recorded first, so that a `write` is begun at most once."""

import asyncio
from pathlib import Path

from pydantic_core import to_jsonable_python
from sqlalchemy import Connection

from headway._setup.tool import Call
from headway._store import records, turns
from headway._types.errors import Blocked, OutcomeUnknown, ToolFailed
from headway._types.operations import CallResult, RunTool
from headway._types.records import Started
from headway._types.text import digest, preview
from headway._types.turn import Stop, StopCode
from headway.activities.cancellation import asked_by_workflow
from headway.activities.runtime import Runtime
from headway.activities.telemetry import span
from headway.activities.tools.stored_call import StoredCall
from headway.policies import control_tools, wording
from headway.policies.context import large_results
from headway.policies.turn.limits import MAX_TOOL_STARTS

QUICK_SECONDS = 1


async def run_tool(runtime: Runtime, run: RunTool) -> CallResult:
    turn = (await runtime.session()).turn
    key = f"{turn.view.turn_id}/{run.slot}"
    task = runtime.in_flight.join(key, lambda: _run_once(runtime, turn, run))
    try:
        await asyncio.wait([task], timeout=QUICK_SECONDS if run.quick else None)
    except asyncio.CancelledError:
        if run.quick or asked_by_workflow():
            task.cancel()
            await asyncio.wait([task], timeout=1.5)
        raise
    if task.done():
        return task.result()
    runtime.in_flight.end_unless_joined(key)
    return CallResult(unfinished=True)


async def _run_once(runtime: Runtime, turn: turns.StoredTurn, run: RunTool) -> CallResult:
    def begin(connection: Connection) -> tuple[StoredCall, bool]:
        asked = StoredCall.read(connection, runtime, turn, run.slot)
        allowed = 1 if asked.contract.effect == "write" else MAX_TOOL_STARTS
        if asked.result or asked.starts >= allowed:
            return asked, False
        started = Started(call_id=asked.call.id, tool=asked.call.name, preview=asked.preview)
        return asked, not turn.log.append(connection, {f"started/{asked.call.id}/{asked.starts + 1}": started})

    asked, claimed = await runtime.store.write(begin)
    if asked.result:
        return asked.result.ran
    if not claimed:
        return await _lost_track(
            asked, f"its worker went away {max(asked.starts, 1)} time(s) while it ran", asked.starts
        )
    ran = CallResult(runs=asked.starts + 1)
    try:
        text = await _invoke(asked)
    except OutcomeUnknown as lost:
        return await _lost_track(asked, str(lost), ran.runs)
    except Blocked as blocked:
        reason = preview(runtime.redacted(str(blocked)), 500) if turn.spec.settings.previews else wording.HIDDEN
        stop = Stop(code=StopCode.TOOL_BLOCKED, reason=f"{asked.preview}: {reason}")
        return await asked.answer(f"Blocked: {blocked}", ran.but(stop=stop), failed=True, learn=True)
    except Exception as error:
        text = str(error) if isinstance(error, ToolFailed) else f"{type(error).__name__}: {error}"
        return await asked.answer(f"Error: {text}", ran, failed=True, note=run.warning, learn=True)
    return await asked.answer(text, ran, note=run.warning, learn=True)


async def _lost_track(asked: StoredCall, why: str, runs: int) -> CallResult:
    ran = CallResult(runs=max(runs, 1))
    if asked.contract.effect != "write":
        return await asked.answer(f"Error: {why}", ran, failed=True, learn=True)
    stop = Stop(code=StopCode.OUTCOME_UNKNOWN, reason=f"{asked.preview} may or may not have happened: {why}")
    return await asked.answer(f"{wording.MAY_HAVE_HAPPENED} Cause: {why}.", ran.but(stop=stop), failed=True)


async def _invoke(asked: StoredCall) -> str:
    runtime, turn, name, timeout = asked.runtime, asked.turn, asked.call.name, asked.contract.timeout
    if name == control_tools.READ_RESULT:
        return await _read_result(asked)
    if (bound := await runtime.toolbox.find(turn.spec.agent, name)) is None:
        raise ToolFailed(f"the tool {name} is no longer available")
    call = Call(
        key=digest(turn.view.turn_id, turn.started_at, asked.call.id, length=32),
        turn_id=turn.view.turn_id,
        conversation_id=turn.view.conversation_id,
        workspace=Path(turn.spec.workspace),
        context=turn.spec.context,
        _secret_variables=runtime.secret_variables,
        _timeout=timeout,
    )
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": asked.call.id,
    }
    try:
        with span(f"execute_tool {name}", attributes):
            async with asyncio.timeout(timeout) as limit:
                value = await bound.tool.run(asked.call.arguments, call)
    except (asyncio.CancelledError, TimeoutError):
        call.cancelled.set()
        if limit.expired():
            raise OutcomeUnknown(f"it timed out after {timeout:g} s") from None
        raise
    return large_results.as_text(_plain(value))


def _plain(value: object) -> object:
    if isinstance(value, str | bytes):
        return value
    try:
        return to_jsonable_python(value, bytes_mode="base64", fallback=str)
    except ValueError:  # The tool did its work, so this must not read as its failure.
        return repr(value)


async def _read_result(asked: StoredCall) -> str:
    result_id, offset = asked.call.arguments["id"], asked.call.arguments["offset"]
    text = await asked.runtime.store.keep(records.whole_result, asked.turn.view.conversation_id, preview(result_id))
    if text is None or offset > len(text):
        raise ToolFailed("no result has that id" if text is None else f"the result has only {len(text)} characters")
    return large_results.window(text, result_id, offset, asked.window_chars)
