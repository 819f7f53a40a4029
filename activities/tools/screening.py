"""Passes a call's result through `after_call`.

Until the hook has passed it, the result is stored encrypted, so that a fault neither loses it nor shows it. The key is
called the seal.
"""

import base64
import secrets
from dataclasses import replace

from headway._returned import Returned
from headway._types.files import FileRef
from headway._types.records import Withheld
from headway._types.stored import StoredCall
from headway.activities.runtime import Runtime
from headway.activities.tools.invoke import blocked_by_tool
from headway.policies import control_tools, wording


def is_screened(runtime: Runtime, stored: StoredCall) -> bool:
    """Says whether `after_call` must check the result. `read_result` is exempt, as it reads only checked results."""
    hooks = runtime.hooks(stored.turn.view, stored.turn.spec)
    return stored.call.name != control_tools.READ_RESULT and bool(hooks.at("after_call"))


async def screened(runtime: Runtime, stored: StoredCall, returned: Returned) -> Returned:
    if not is_screened(runtime, stored):
        return returned
    hooks = runtime.hooks(stored.turn.view, stored.turn.spec)
    text = runtime.redacted(returned.text)
    verdict = await hooks.after_call(stored.call.name, text, returned.failed)
    stop = verdict.stop
    if not stop and returned.stop:  # The tool's own stop is worded again, from the text that the hook gave.
        stop = blocked_by_tool(runtime, stored, verdict.text.removeprefix("Blocked: "), returned.for_people)
    masked = returned.masked or text != returned.text
    return replace(returned, text=verdict.text, stop=stop, masked=masked, withheld=not verdict.passed)


def new_seal() -> str:
    """Makes a key for a withheld result. The key is kept in Temporal's history, and never in the store."""
    return base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()


def sealed(runtime: Runtime, stored: StoredCall, returned: Returned, files: tuple[FileRef, ...], seal: str) -> Withheld:
    from cryptography.fernet import Fernet

    text = Fernet(seal).encrypt(runtime.redacted(returned.text).encode(errors="replace")).decode()
    return Withheld(
        call_id=stored.call.id,
        sealed=text,
        failed=returned.failed,
        blocked=bool(returned.stop),
        found=returned.found,
        files=files,
    )


def unsealed(runtime: Runtime, stored: StoredCall, held: Withheld, seal: str) -> Returned:
    from cryptography.fernet import Fernet, InvalidToken

    stop = blocked_by_tool(runtime, stored, "") if held.blocked else None
    try:
        return Returned(Fernet(seal).decrypt(held.sealed).decode(), held.failed, stop, found=held.found)
    except (InvalidToken, ValueError):  # The worker that sealed the result died before the seal reached history.
        return replace(stand_in(held), stop=stop)


def stand_in(held: Withheld) -> Returned:
    """Gives the text that replaces a result which can no longer be checked."""
    return Returned(wording.withheld(held.failed), held.failed, withheld=True)
