"""Checks a call against the current rules before it runs. An approval covers one call, as it was shown."""

import asyncio
import json
import os
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from headway._types.completion import RawCall
from headway._types.errors import HeadwayError, StoreUnreachable
from headway._types.operations import CallResult, EditCall, Edited, Review, Screened, ShowCall
from headway._types.records import Shown
from headway._types.stored import StoredCall
from headway._types.text import digest, preview
from headway._types.turn import Pending, Stop
from headway.activities.hooks import HookFailed
from headway.activities.model.interpret import prepare, signed
from headway.activities.runtime import Runtime
from headway.activities.tools import results
from headway.activities.tools.binding import BoundTool, schema_digest
from headway.activities.tools.builtin.files import diff_of
from headway.activities.tools.invoke import call_for
from headway.activities.tools.screening import is_screened, new_seal
from headway.policies import redaction, wording
from headway.policies.control_tools import CONTROL_TOOLS, READ_RESULT
from headway.policies.turn import abilities, approval, previews

_WRITES_FILES = ("write_file", "edit_file")
_READS_FILES = ("read_file", "search_files")
_TOO_LONG = f"the arguments are over {approval.MAX_SHOWN_BYTES:,} bytes, too long to show for approval"


@dataclass(frozen=True)
class MayRun:
    stored: StoredCall


@dataclass(frozen=True)
class Rejected:
    text: str
    stop: Stop | None = None


async def show_call(runtime: Runtime, request: ShowCall) -> Review:
    stored = await runtime.ledger.read_call((await runtime.session(request.edition)).turn, request.slot)
    if not stored.result:  # After a workflow reset, a call that already has a result may be shown again.
        verdict = await review(runtime, stored)
        if isinstance(verdict, Pending):
            return Review(**dict(verdict))
    return Review(id=stored.call.id, tool=stored.call.name, arguments={}, needed=False)


async def screen_call(runtime: Runtime, request: ShowCall) -> Screened:
    """Runs `before_call` in an activity of its own, so that a signal that comes meanwhile can still stop the call."""
    stored = await runtime.ledger.read_call((await runtime.session(request.edition)).turn, request.slot)
    await runtime.require(stored.turn.spec)
    if stored.call.name != READ_RESULT and (refusal := await _refused_by_a_hook(runtime, stored)):
        return Screened(refused=await reject(runtime, stored, refusal))
    return Screened(seal=new_seal() if is_screened(runtime, stored) else "")


async def reject(runtime: Runtime, stored: StoredCall, rejected: Rejected) -> CallResult:
    return await results.answer(runtime, stored, rejected.text, CallResult(stop=rejected.stop), True)


async def edit_call(runtime: Runtime, request: EditCall) -> Edited:
    """Validates a reviewer's new arguments for a call, and stores them as the version that is shown."""
    turn = (await runtime.session(request.edition)).turn
    stored = await runtime.ledger.read_call(turn, request.slot)
    await runtime.require(turn.spec, abilities.tool(turn.spec.agent, stored.call.name))
    edit = request.arguments
    if bound := runtime.toolbox.of(turn.spec.agent).function(stored.call.name):
        convert = partial(bound.tool.as_if_written, stored.call, edit)
        edit = await runtime.users_code.call(f"a validator of {stored.call.name}", convert)
    written = json.dumps(edit)
    contracts = turn.spec.settings.contracts | {stored.call.name: stored.contract}  # The turn may have gained the tool.
    turn_now = replace(turn, spec=turn.spec.but(settings=turn.spec.settings.but(contracts=contracts)))
    raw = RawCall("", stored.call.name, runtime.redacted(written), masked=runtime.redacted(written) != written)
    call, attempt = await prepare(runtime, turn_now, raw, stored.call.id)
    if call.problem:
        return Edited(problem=preview(call.problem, 300))
    unseen = sorted(set(call.arguments) - set(request.arguments) - set(stored.call.arguments))
    if unseen:
        return Edited(problem=f"the tool has changed since the call was made; give {', '.join(unseen)} too")
    shown = Shown(id=f"{call.id}-edit-{attempt.signature}", call=call, attempt=attempt, edited=True)
    await runtime.ledger.show_call(stored, shown)
    return Edited(pending_id=shown.id, attempt=attempt)


async def review(runtime: Runtime, stored: StoredCall) -> MayRun | Rejected | Pending:
    """Decides whether a call may run, is rejected, or needs a person's approval."""
    spec = stored.turn.spec
    name = stored.call.name
    if name in CONTROL_TOOLS:
        return MayRun(stored)
    await runtime.require(spec, abilities.tool(spec.agent, name))
    await runtime.deps.ready()
    try:
        bound = await runtime.tools_of(stored.turn).find(name)
        if bound is None:
            raise HeadwayError(f"the tool {name} is no longer available")
        stored = replace(stored, contract=approval.stricter(stored.contract, bound.contract))
        current = stored if stored.starts else await _as_it_would_run(runtime, stored, bound)
    except StoreUnreachable:
        raise
    except HeadwayError as error:
        return MayRun(stored) if stored.starts else Rejected(f"Error: {error}")
    if stored.starts:  # The call passed review before its first start, and now only its outcome matters.
        return MayRun(stored)
    if await _would_write_a_mask(runtime, current):
        return Rejected(wording.MASK_IN_ARGUMENTS)
    if refusal := await _refused_by_a_hook(runtime, current):
        return refusal
    if current.approved and current.diff and await _diff(runtime, current) != current.diff:
        # The file has changed since the person saw the diff.
        return await ask_a_person(runtime, current)
    changes_something = current.contract.effect in ("write", "idempotent")
    if changes_something and not current.approved and (made := await runtime.ledger.write_before_rewind(current)):
        return await ask_a_person(runtime, current, wording.made_before_rewind(made.preview))
    if current.approved or not (stored.approved or await _needs_approval(runtime, current, bound)):
        return MayRun(current)
    return await ask_a_person(runtime, current)


async def ask_a_person(runtime: Runtime, stored: StoredCall, reason: str = "") -> Rejected | Pending:
    """Stores the call as it will be shown for approval, unless it was denied before or is too long to show."""
    call = stored.call
    if denial := await runtime.ledger.denial_of(stored):
        return Rejected(wording.denied_before(denial.reason))
    if len(json.dumps(call.arguments)) > approval.MAX_SHOWN_BYTES:
        return Rejected(f"Error: {_TOO_LONG}")
    diff = await _diff(runtime, stored)
    is_as_first_shown = not (stored.is_revised or stored.diff)
    pending_id = call.id if is_as_first_shown else f"{call.id}-{digest(call.arguments, diff, length=6)}"
    await runtime.ledger.show_call(stored, Shown(id=pending_id, call=call, attempt=stored.attempt, diff=diff))
    return previews.of_call(Pending(id=pending_id, tool=call.name, arguments=call.arguments, reason=reason))


async def _refused_by_a_hook(runtime: Runtime, stored: StoredCall) -> Rejected | None:
    """Runs `before_call`. The verdict is stored by arguments, so a reviewer's edit is checked afresh."""
    turn = stored.turn
    call = stored.call
    hooks = runtime.hooks(turn.view, turn.spec)
    if not hooks.at("before_call"):
        return None
    subject = f"call {call.id} {digest(call.arguments)}"
    verdict = await runtime.verdict(turn, subject, lambda: hooks.before_call(call.name, call.arguments))
    return None if verdict.passed else Rejected(verdict.text, verdict.stop)


async def _diff(runtime: Runtime, stored: StoredCall) -> str:
    bound = runtime.toolbox.of(stored.turn.spec.agent).function(stored.call.name)
    if bound is None or bound.builtin not in _WRITES_FILES:
        return ""
    return runtime.redacted(
        await asyncio.to_thread(diff_of, call_for(runtime, stored), bound.builtin, stored.call.arguments)
    )


async def _as_it_would_run(runtime: Runtime, stored: StoredCall, bound: BoundTool) -> StoredCall:
    """Validates the arguments again if the tool's schema has changed.

    A deploy may have added a default that the reviewer never saw, so a call whose arguments change loses its approval.
    """
    spec = stored.turn.spec
    call = stored.call
    schema = schema_digest(bound.tool.spec)
    validated_against = call.fits or next((schema_digest(tool) for tool in spec.tools if tool.name == call.name), "")
    if schema == validated_against:
        return stored
    workspace = Path(spec.workspace)
    today = await runtime.users_code.call(
        f"a validator of {call.name}", partial(bound.tool.revalidated, call, workspace)
    )
    if today.arguments == call.arguments:
        return stored
    call = today.but(fits=schema)
    return replace(stored, call=call, attempt=signed(spec, call, bound.action_type), approved=False)


async def _needs_approval(runtime: Runtime, stored: StoredCall, bound: BoundTool) -> bool:
    contract = stored.contract
    arguments = stored.call.arguments
    allowed = approval.is_allowed(contract.allow, arguments)
    guarded = allowed or bound.builtin in (*_WRITES_FILES, *_READS_FILES)
    if guarded and await asyncio.to_thread(_touches_own_files, runtime, stored, bound):
        return True
    if allowed:
        return False
    if contract.approval == "always" or (contract.approval == "repeat" and await runtime.ledger.ran_before(stored)):
        return True
    condition = bound.needs_approval
    if condition is None:
        return False
    what = f"the approval function of {stored.call.name}"
    ask = partial(condition, call_for(runtime, stored), deepcopy(arguments))
    try:
        return bool(await runtime.users_code.call(what, ask))
    except StoreUnreachable:
        raise
    except Exception as error:  # Even one of headway's own errors counts as the function's fault, not as an outage.
        raise HookFailed(what) from error


def _touches_own_files(runtime: Runtime, stored: StoredCall, bound: BoundTool) -> bool:
    """Says whether the call needs approval because it reaches a secret, or a file that sets the agent's rules."""
    own = runtime.own_files
    workspace = Path(stored.turn.spec.workspace)
    call = stored.call
    if not runtime.protects_own_files(stored.turn.spec):
        return False
    if "command" in call.arguments:
        return own.are_named_in(call.arguments["command"], workspace)
    real = Path(call.arguments["path"]).resolve()
    if own.is_state(real, workspace) or not real.is_relative_to(workspace):
        return False  # The tool refuses this path, so there is nothing to approve.
    as_written = Path(os.path.normpath(workspace / str(call.written.get("path", "."))))  # A link's name counts too.
    is_guarded = own.sets_the_rules if bound.builtin in _WRITES_FILES else own.is_secret
    return any(is_guarded(path, workspace) for path in {real, as_written})


async def _would_write_a_mask(runtime: Runtime, stored: StoredCall) -> bool:
    """Says whether the model may have copied a masked secret's placeholder from a result into a write."""
    if stored.contract.effect in ("read", "poll") or redaction.MARK not in json.dumps(stored.call.arguments):
        return False
    return await runtime.ledger.has_masked_result(stored.turn)
