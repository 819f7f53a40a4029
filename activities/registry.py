"""Binds each operation to the function that performs it, as a Temporal activity."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import structlog
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from headway._types import operations as ops
from headway._types import temporal_names as names
from headway._types.errors import HeadwayError
from headway._types.operations import In, Operation, Out
from headway.activities.cancellation import asked_by_workflow
from headway.activities.model import compact, request
from headway.activities.runtime import Runtime
from headway.activities.telemetry import log
from headway.activities.tools import answer, run
from headway.activities.turn import admission, lifecycle, order, webhook

HEARTBEAT_SECONDS = 0.5


def activities(runtime: Runtime) -> list[Callable[..., Any]]:
    def bound(operation: Operation[In, Out], perform: Callable[[Runtime, In], Awaitable[Out]]) -> Callable[..., Any]:
        # Plain JSON both ways, so that any data converter and any payload codec will do.
        @activity.defn(name=operation.name)
        async def run(given: Any) -> Any:
            info = activity.info()
            structlog.contextvars.bind_contextvars(turn_id=info.workflow_id, step=given.get("step"))
            beating = None if info.is_local else asyncio.create_task(_beat())
            try:
                return ops.encoded(await perform(runtime, operation.takes.model_validate(given)))
            except HeadwayError as error:
                log.info(str(error))  # Whoever waits for the turn is warned.
                category = ApplicationErrorCategory.BENIGN
                raise ApplicationError(str(error), type=names.UNREACHABLE, category=category) from None
            except asyncio.CancelledError:
                if asked_by_workflow():
                    raise
                category = ApplicationErrorCategory.BENIGN  # The workflow dispatches it again.
                raise ApplicationError("its worker is stopping", category=category) from None
            finally:
                if beating:
                    beating.cancel()

        return run

    return [
        bound(ops.OPEN, admission.open_turn),
        bound(ops.CHECK_QUEUE, order.check_queue),
        bound(ops.LOOK_UP, order.look_up),
        bound(ops.PUBLISH, lifecycle.publish),
        bound(ops.ADD_NOTE, lifecycle.add_note),
        bound(ops.AMEND, lifecycle.amend),
        bound(ops.REQUEST_CANCEL, lifecycle.request_cancel),
        bound(ops.NOTIFY, webhook.notify),
        bound(ops.ASK_MODEL, request.ask_model),
        bound(ops.PLAN_COMPACTION, compact.plan_compaction),
        bound(ops.DROP_RESULTS, compact.drop_results),
        bound(ops.SHOW_CALL, answer.show_call),
        bound(ops.RUN_TOOL, run.run_tool),
        bound(ops.ANSWER_CALL, answer.answer_call),
    ]


async def _beat() -> None:
    """Cancellation reaches an activity only in answer to a heartbeat."""
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        activity.heartbeat()
