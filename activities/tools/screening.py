"""Passes a call's result through `after_call`. If that fails, the result waits under a seal, and is not run again."""

from dataclasses import replace

from headway._types.files import FileRef
from headway._types.records import Withheld
from headway._types.stored import StoredCall
from headway.activities.runtime import Runtime
from headway.activities.tools.invoke import Returned, blocked_by_tool
from headway.policies import control_tools, wording


async def screened(runtime: Runtime, asked: StoredCall, returned: Returned) -> Returned:
    hooks = runtime.hooks(asked.turn.view, asked.turn.spec)
    if asked.call.name == control_tools.READ_RESULT or not hooks.at("after_call"):  # That one reads what has passed.
        return returned
    verdict = await hooks.after_call(asked.call.name, runtime.redacted(returned.text), returned.failed)
    stop = verdict.stop or (returned.stop and blocked_by_tool(runtime, asked, verdict.text.removeprefix("Blocked: ")))
    masked = returned.masked or runtime.redacted(returned.text) != returned.text
    return replace(returned, text=verdict.text, stop=stop, masked=masked, withheld=not verdict.passed)


def sealed(runtime: Runtime, asked: StoredCall, returned: Returned, files: tuple[FileRef, ...]) -> tuple[Withheld, str]:
    """The record for the store, and the seal for history. Neither can be read without the other."""
    from cryptography.fernet import Fernet

    seal = Fernet.generate_key()
    text = Fernet(seal).encrypt(runtime.redacted(returned.text).encode(errors="replace")).decode()
    held = Withheld(
        call_id=asked.call.id, sealed=text, failed=returned.failed, blocked=bool(returned.stop), files=files
    )
    return held, seal.decode()


def unsealed(runtime: Runtime, asked: StoredCall, held: Withheld, seal: str) -> Returned:
    from cryptography.fernet import Fernet, InvalidToken

    stop = blocked_by_tool(runtime, asked, "") if held.blocked else None
    try:
        return Returned(Fernet(seal).decrypt(held.sealed).decode(), held.failed, stop)
    except (InvalidToken, ValueError):  # Its worker died before history had the seal.
        return Returned(wording.withheld(held.failed), held.failed, stop, withheld=True)
