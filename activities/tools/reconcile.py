"""Asks a tool's own `reconcile` what became of a write whose answer was lost."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

from headway._types.errors import HeadwayError, StoreUnreachable
from headway._types.stored import StoredCall
from headway._types.text import preview
from headway.activities.runtime import Runtime
from headway.activities.tools.function import arguments_for
from headway.activities.tools.invoke import Returned, Unknown, call_for, returned
from headway.activities.tools.toolbox import BoundTool
from headway.activities.tools.write_marks import may_still_write
from headway.policies.redaction import without_credentials
from headway.policies.turn.lost_answers import words_of

_SETTLE_SECONDS = 2  # The other side may still be at the request that our side gave up on.


@dataclass(frozen=True)
class DidNotHappen:
    pass


async def reconciler(runtime: Runtime, stored: StoredCall) -> BoundTool | None:
    with suppress(HeadwayError):
        bound = await runtime.toolbox.find(stored.turn.spec.agent, stored.call.name)
        return bound if bound and bound.reconcile and stored.contract.effect == "write" else None
    return None


async def reconcile(
    runtime: Runtime, stored: StoredCall, lost: Unknown, approved_by: str | None
) -> Returned | Unknown | DidNotHappen:
    if (bound := await reconciler(runtime, stored)) is None or (check := bound.reconcile) is None:
        return lost
    await asyncio.sleep(_SETTLE_SECONDS)
    is_over = lost.over and not may_still_write(lost.lost_with)  # First, or it could happen after the check.
    call = replace(call_for(runtime, stored), approved_by=approved_by)

    def ask() -> object:
        return check(**arguments_for(check, call, bound.tool.typed(stored.call.arguments)))

    try:
        found = await runtime.users_code.call("reconcile", ask, max(stored.contract.timeout, 30))
    except StoreUnreachable:
        raise
    except Exception as error:
        said = preview(without_credentials(words_of(error)), 200)
        return Unknown(f"{lost.why}, and reconcile failed with {type(error).__name__}: {said}")
    # An empty value reads as "no", and taking it for the result would report a write that never happened.
    if isinstance(found, int | str | list | tuple | dict) and not found:
        return Unknown(f"{lost.why}, and reconcile gave {found!r}, where it must give the result or None")
    if found is not None:
        return returned(found)
    return (
        DidNotHappen() if is_over else Unknown(f"{lost.why}. It has not happened yet, but its attempt may still go on")
    )
