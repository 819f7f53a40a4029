"""Makes the record of a call's result: masked, digested, and windowed if it is large."""

import asyncio
from collections.abc import Sequence
from functools import partial

from headway._retrying import retry_through_outage
from headway._setup.file import File, contents_of
from headway._telemetry.logs import log
from headway._types.files import FileRef
from headway._types.operations import CallResult
from headway._types.records import Result
from headway._types.stored import StoredCall, StoredTurn
from headway._types.text import digest
from headway.activities.model.compact import token_budget_for
from headway.activities.runtime import Runtime
from headway.policies import control_tools, wording
from headway.policies.context import large_results, sizing
from headway.policies.detector.action_types import what_it_does
from headway.policies.detector.fingerprint import outcome_of
from headway.policies.turn import effects

_HEAVY_CHARS = 10_000  # Past this, digesting a result would hold up other turns.


def window_chars(runtime: Runtime, stored: StoredCall) -> int:
    """Gives how many characters of a result the model is shown at once."""
    budget = token_budget_for(runtime, stored.turn, stored.reply.model, None)
    return sizing.result_chars(stored.turn.spec.settings.limits, budget)


async def keep(runtime: Runtime, turn: StoredTurn, files: Sequence[File]) -> tuple[FileRef, ...]:
    """Stores a result's files, and gives references to them."""
    if files:
        await runtime.ledger.add_result_files(turn, await asyncio.to_thread(contents_of, files))
    return tuple(file._ref for file in files)


async def result_of(
    runtime: Runtime,
    stored: StoredCall,
    text: str,
    ran: CallResult,
    failed: bool,
    files: tuple[FileRef, ...] = (),
    **fields: object,
) -> tuple[Result, str | None]:
    """Makes a result's record. Also gives the whole text, if the record holds only a window on it."""
    plain = large_results.as_text(text) if failed else text
    call = stored.call
    text = runtime.redacted(plain)
    fields["masked"] = fields.get("masked") or text != plain
    read = partial(outcome_of, text, failed, what_it_does(call.name, call.arguments) == "searches")
    outcome = await asyncio.to_thread(read) if len(text) > _HEAVY_CHARS else read()
    if files:  # Different files may have the same name, so their digests are made part of the outcome.
        outcome = outcome.but(digest=digest(outcome.digest, [file.digest for file in files]), says="much", ageless="")
    if (failed or outcome.error) and not stored.turn.spec.settings.previews:
        outcome = outcome.but(error=wording.HIDDEN)
    result = Result(call_id=call.id, tool=call.name, text=text, files=files, ran=ran.but(outcome=outcome)).but(**fields)
    log.info("call", call_id=call.id, step=stored.slot.step, tool=call.name, failed=failed)
    chars = window_chars(runtime, stored)
    if len(text) <= chars or call.name == control_tools.READ_RESULT:
        return result, None
    window = large_results.window(text, call.id, 0, chars, stored.turn.spec.settings.has_controls)
    return result.but(text=window, total_chars=len(text)), text


def lost(stored: StoredCall, why: str, runs: int) -> tuple[str, CallResult]:
    """Gives what the model and the workflow are told of a call whose result never came."""
    preview = stored.attempt.preview
    text, ran = effects.lost_track(stored.call.id, preview, stored.contract.effect, why, runs)
    if ran.stop and not stored.turn.spec.settings.previews:
        ran = ran.but(stop=ran.stop.but(reason=f"{preview} may or may not have happened"))
    return text, ran


async def answer(
    runtime: Runtime, stored: StoredCall, text: str, ran: CallResult, failed: bool, **fields: object
) -> CallResult:
    """Stores a result for a call that no tool has answered."""
    result, whole = await result_of(runtime, stored, text, ran, failed, (), **fields)
    return await retry_through_outage(lambda: runtime.ledger.answer_call(stored, result, whole), seconds=10)
