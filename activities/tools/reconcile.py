"""Asks a tool's own `reconcile` what became of a write whose answer was lost."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

from headway._returned import Returned, returned
from headway._setup.deferred import Deferred
from headway._types.errors import HeadwayError, StoreUnreachable, describe_error
from headway._types.stored import StoredCall
from headway._types.text import preview
from headway.activities.runtime import Runtime
from headway.activities.tools.binding import BoundTool
from headway.activities.tools.function import arguments_for
from headway.activities.tools.invoke import Unknown, call_for
from headway.activities.tools.write_marks import may_still_write
from headway.policies.redaction import without_credentials
from headway.policies.turn.lost_answers import words_of

_SETTLE_SECONDS = 2  # The other side may still be working on the request that our side gave up on.


@dataclass(frozen=True)
class DidNotHappen:
    pass


async def reconciler(runtime: Runtime, stored: StoredCall) -> BoundTool | None:
    """Gives the call's tool, if the call is a write and the tool has a `reconcile`."""
    with suppress(HeadwayError):  # The tool's MCP server is unreachable, so the call is not reconciled.
        bound = await runtime.tools_of(stored.turn).find(stored.call.name)
        return bound if bound and bound.reconcile and stored.contract.effect == "write" else None
    return None


async def reconcile(
    runtime: Runtime, stored: StoredCall, lost: Unknown, approved_by: str | None, seconds: float
) -> Returned | Deferred | Unknown | DidNotHappen:
    """`reconcile` may take `seconds`. It gives `Deferred` if the write has begun, and its result is yet to come."""
    bound = await reconciler(runtime, stored)
    if bound is None or bound.reconcile is None:
        return lost
    check = bound.reconcile
    await asyncio.sleep(_SETTLE_SECONDS)
    # This is decided before `reconcile` runs. Otherwise the write could happen between the two.
    is_over = lost.over and not may_still_write(lost.lost_with)
    call = replace(call_for(runtime, stored), approved_by=approved_by)

    def ask() -> object:
        arguments = bound.tool.typed(stored.call)
        return check(**arguments_for(check, call, arguments, bound.tool.argument_names))

    try:
        result = await runtime.users_code.call("reconcile", ask, seconds)
    except StoreUnreachable:
        raise
    except Exception as error:
        message = preview(without_credentials(words_of(error)), 200)
        return Unknown(f"{lost.why}, and reconcile failed with {describe_error(error, message)}")
    # An empty value probably means "no". Taking it for the result would report a write that never happened.
    if isinstance(result, int | str | list | tuple | dict) and not result:
        return Unknown(f"{lost.why}, and reconcile gave {result!r}, where it must give the result or None")
    if isinstance(result, Deferred):
        return result
    if result is not None:
        return returned(result, stored.call.name)
    if is_over:
        return DidNotHappen()
    return Unknown(f"{lost.why}. It has not happened yet, but its attempt may still go on")
