"""Sends an update, for the signals whose sender must know whether they took effect."""

import asyncio
from typing import Any

from temporalio.client import WorkflowHandle, WorkflowUpdateFailedError, WorkflowUpdateStage
from temporalio.exceptions import TemporalError
from temporalio.service import RPCError, RPCStatusCode

from headway._types.errors import InvalidInput, UnknownName

_ACCEPT_SECONDS = 3
_FINISH_SECONDS = 60


async def answer_of(workflow: WorkflowHandle[Any, Any], name: str, payload: dict[str, Any]) -> bool | None:
    """None if no worker takes it in time."""
    try:
        async with asyncio.timeout(_ACCEPT_SECONDS):
            update = await workflow.start_update(name, payload, wait_for_stage=WorkflowUpdateStage.ACCEPTED)
        async with asyncio.timeout(_FINISH_SECONDS):
            return bool(await update.result())
    except WorkflowUpdateFailedError as error:
        match getattr(error.cause, "type", None):
            case "InvalidInput":
                raise InvalidInput(getattr(error.cause, "message", "")) from None
            case "NotFound":
                raise UnknownName(getattr(error.cause, "message", "")) from None
            case "Conflict":
                return False
    except RPCError as error:
        if error.status is RPCStatusCode.NOT_FOUND:  # The turn has just ended.
            return False
    except (TimeoutError, TemporalError):
        pass  # The caller falls back on a signal.
    return None
