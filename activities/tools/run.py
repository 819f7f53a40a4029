"""The activity that runs a tool call: it checks the call against the current rules, and then makes its attempts."""

import json
from functools import partial

from headway._types.claims import Unapproved
from headway._types.operations import CallResult, Parked, RunTool
from headway._types.stored import StoredTurn
from headway.activities import failures
from headway.activities.runtime import Runtime
from headway.activities.tools.attempts import CallAttempts
from headway.activities.tools.review import MayRun, Rejected, ask_a_person, reject, review
from headway.activities.turn.peoples_words import checked_decision
from headway.activities.work.runner import LocalWork
from headway.policies import wording

QUICK_SECONDS = 1


async def run_tool(runtime: Runtime, run: RunTool) -> CallResult | Parked:
    turn = (await runtime.session(run.edition)).turn
    perform = partial(_perform, runtime, turn, run)
    if run.quick:
        result = await runtime.runner.run_briefly(turn.id, run.name, perform, QUICK_SECONDS)
        return result or CallResult(unfinished=True)
    result = await runtime.runner.run(turn.id, run.name, perform, run.may_park)
    if result and result.unfinished:  # This joined a quick run, which found that the call may not run as one.
        result = await runtime.runner.run(turn.id, run.name, perform, run.may_park)
    return result or Parked(parked=True)


async def _perform(runtime: Runtime, turn: StoredTurn, run: RunTool, work: LocalWork) -> CallResult:
    with failures.classified(runtime):
        return await _review_and_run(runtime, turn, run, work)


async def _review_and_run(runtime: Runtime, turn: StoredTurn, run: RunTool, work: LocalWork) -> CallResult:
    stored = await runtime.ledger.read_call(turn, run.slot)
    if stored.result:
        return stored.result.ran
    note = run.warning
    if run.decision:
        decision = await checked_decision(runtime, turn, run.decision)
        stored, was_edited = await runtime.ledger.decide(stored, decision)
        if was_edited:
            arguments = json.dumps(stored.call.arguments, ensure_ascii=False)
            note = f"{wording.edited_by_person(arguments, decision.reason)} {note}".rstrip()

    verdict = Rejected(wording.STEERED) if run.steered and not stored.starts else await review(runtime, stored)
    if isinstance(verdict, MayRun):
        stored = verdict.stored
        # A deploy made the tool a write, which may not run locally.
        if run.quick and stored.contract.effect == "write":
            return CallResult(unfinished=True)
        work.may_hold_a_claim = True
        approved_by = run.decision.by if run.decision else None
        result = await CallAttempts(runtime, stored, work.attempt.holder, note, approved_by, run.seal).until_answered()
        if not isinstance(result, Unapproved):
            return result
        verdict = await ask_a_person(runtime, stored, result.reason)
    if isinstance(verdict, Rejected):
        return await reject(runtime, stored, verdict)
    return CallResult(pending=verdict)
