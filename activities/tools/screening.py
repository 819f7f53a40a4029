"""Passes a call's result through `after_call`. Meanwhile it waits under a seal, so that no fault loses it."""

import base64
import secrets
from dataclasses import replace

from headway._types.files import FileRef
from headway._types.records import Withheld
from headway._types.stored import StoredCall
from headway.activities.runtime import Runtime
from headway.activities.tools.invoke import Returned, blocked_by_tool
from headway.policies import control_tools, wording


def is_screened(runtime: Runtime, stored: StoredCall) -> bool:
    """`read_result` reads only what has passed."""
    hooks = runtime.hooks(stored.turn.view, stored.turn.spec)
    return stored.call.name != control_tools.READ_RESULT and bool(hooks.at("after_call"))


async def screened(runtime: Runtime, stored: StoredCall, returned: Returned) -> Returned:
    if not is_screened(runtime, stored):
        return returned
    hooks, text = runtime.hooks(stored.turn.view, stored.turn.spec), runtime.redacted(returned.text)
    verdict = await hooks.after_call(stored.call.name, text, returned.failed)
    stop = verdict.stop or (returned.stop and blocked_by_tool(runtime, stored, verdict.text.removeprefix("Blocked: ")))
    masked = returned.masked or text != returned.text
    return replace(returned, text=verdict.text, stop=stop, masked=masked, withheld=not verdict.passed)


def new_seal() -> str:
    """It is kept in history, and never in the store."""
    return base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()


def sealed(runtime: Runtime, stored: StoredCall, returned: Returned, files: tuple[FileRef, ...], seal: str) -> Withheld:
    from cryptography.fernet import Fernet

    text = Fernet(seal).encrypt(runtime.redacted(returned.text).encode(errors="replace")).decode()
    return Withheld(
        call_id=stored.call.id, sealed=text, failed=returned.failed, blocked=bool(returned.stop), files=files
    )


def unsealed(runtime: Runtime, stored: StoredCall, held: Withheld, seal: str) -> Returned:
    from cryptography.fernet import Fernet, InvalidToken

    stop = blocked_by_tool(runtime, stored, "") if held.blocked else None
    try:
        return Returned(Fernet(seal).decrypt(held.sealed).decode(), held.failed, stop)
    except (InvalidToken, ValueError):  # Its worker died before history had the seal.
        return replace(stand_in(held), stop=stop)


def stand_in(held: Withheld) -> Returned:
    """For a result that can no longer be checked."""
    return Returned(wording.withheld(held.failed), held.failed, withheld=True)
