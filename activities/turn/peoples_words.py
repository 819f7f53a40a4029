"""Passes what people say to a turn through `on_message`, before it is stored or shown to anyone else."""

from headway._types.operations import Decided
from headway._types.records import HookVerdict
from headway._types.stored import StoredTurn
from headway._types.text import digest
from headway.activities import faults
from headway.activities.hooks import HookFailed
from headway.activities.runtime import Runtime
from headway.policies import wording


async def checked_text(runtime: Runtime, turn: StoredTurn, subject: str, text: str) -> HookVerdict:
    """Gives `on_message`'s verdict on a text. The verdict is stored, so the hooks run once for each `subject`."""
    if turn.spec.hooked:
        await runtime.require(turn.spec)
    hooks = runtime.hooks(turn.view, turn.spec)
    if not hooks.at("on_message"):  # The text is only masked, so there is no verdict to keep.
        return await hooks.on_message(text)
    verdict = await runtime.verdict(turn, subject, lambda: hooks.on_message(text))
    return verdict.but(text=verdict.text or wording.EMPTIED)


async def checked_reason(runtime: Runtime, turn: StoredTurn, reason: str) -> str:
    """Checks the reason that comes with a decision.

    If a hook blocks it or fails, the decision stands without a reason.
    """
    try:
        verdict = await checked_text(runtime, turn, f"reason {digest(reason)}", reason)
    except HookFailed as error:
        faults.reported(runtime, error)
        return wording.REASON_WITHHELD
    return wording.REASON_WITHHELD if verdict.stop else verdict.text


async def checked_decision(runtime: Runtime, turn: StoredTurn, decided: Decided) -> Decided:
    reason = decided.reason and await checked_reason(runtime, turn, decided.reason)
    return decided.but(reason=reason)
