"""Binds each operation to the function that performs it, as a Temporal activity."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import structlog
from temporalio import activity

from headway._types import operations as ops
from headway._types.base import recorded
from headway._types.operations import In, Operation, Out
from headway._types.temporal_names import WRONG_WORKER
from headway.activities import failures
from headway.activities.model import compact, request
from headway.activities.runtime import Runtime
from headway.activities.tools import answer, collect, review, run
from headway.activities.turn import admission, incoming, lifecycle, order, webhook
from headway.activities.work import users_code
from headway.activities.work.runner import PARK_AFTER_SECONDS
from headway.policies.turn.dispatching import HEARTBEAT_SLACK_SECONDS


def activities(runtime: Runtime) -> list[Callable[..., Any]]:
    def bound(
        operation: Operation[In, Out], perform: Callable[[Runtime, In], Awaitable[Out | ops.Parked]]
    ) -> Callable[..., Any]:
        # The input and the result are plain JSON, so that any data converter and any payload codec will do.
        @activity.defn(name=operation.name)
        async def run(payload: Any) -> Any:
            info = activity.info()
            structlog.contextvars.bind_contextvars(turn_id=info.workflow_id, step=payload.get("step"))
            subject = f"{payload.get('slot')} {payload.get(ops.RESUMES, 0)}"
            users_code.scope.set(users_code.Scope(str(info.workflow_id), subject))
            heartbeats = None if info.is_local else asyncio.create_task(_send_heartbeats())
            try:
                with failures.classified(runtime):
                    return runtime.encoded(await perform(runtime, recorded(operation.takes, payload)))
            except asyncio.CancelledError:
                details = activity.cancellation_details()
                if details and details.cancel_requested:
                    raise
                # The workflow dispatches it again. A local activity would come straight back to a worker that is
                # stopping, so that worker declines it, and the workflow offers it to the others.
                kind = WRONG_WORKER if info.is_local and runtime.lease.is_draining else None
                raise failures.failure(kind, "its worker is stopping") from None
            finally:
                if heartbeats:
                    heartbeats.cancel()

        return run

    return [
        bound(ops.OPEN, admission.open_turn),
        bound(ops.CHECK_QUEUE, order.check_queue),
        bound(ops.LOOK_UP, order.look_up),
        bound(ops.PUBLISH, lifecycle.publish),
        bound(ops.PUBLISH_UNADMITTED, lifecycle.publish_unadmitted),
        bound(ops.GIVE_UP_PLACE, lifecycle.give_up_place),
        bound(ops.ADD_NOTE, lifecycle.add_note),
        bound(ops.AMEND, lifecycle.amend),
        bound(ops.REQUEST_CANCEL, lifecycle.request_cancel),
        bound(ops.WITHDRAW, lifecycle.withdraw),
        bound(ops.SCREEN_REASON, incoming.screen_reason),
        bound(ops.CATCH_UP, lifecycle.do_nothing),
        bound(ops.NOTIFY, webhook.notify),
        bound(ops.ASK_MODEL, request.ask_model),
        bound(ops.JOIN_WAIT_LIST, request.join_wait_list),
        bound(ops.PLAN_COMPACTION, compact.plan_compaction),
        bound(ops.DROP_RESULTS, compact.drop_results),
        bound(ops.SHOW_CALL, review.show_call),
        bound(ops.SCREEN_CALL, review.screen_call),
        bound(ops.EDIT_CALL, review.edit_call),
        bound(ops.READ_PENDING, answer.read_pending),
        bound(ops.RUN_TOOL, run.run_tool),
        bound(ops.ANSWER_CALL, answer.answer_call),
        bound(ops.COLLECT, collect.collect),
        bound(ops.TAKE_RESULT, collect.take_result),
        bound(ops.TAKE_MESSAGE, incoming.take_message),
        bound(ops.READ_QUESTION, incoming.read_question),
        bound(ops.TAKE_ANSWER, incoming.take_answer),
        bound(ops.START_FOLLOW_UP, incoming.start_follow_up),
    ]


async def _send_heartbeats() -> None:
    """Sends heartbeats, starting late enough that most work is parked first, because Temporal Cloud bills them."""
    timeout = activity.info().heartbeat_timeout
    seconds = timeout.total_seconds() - HEARTBEAT_SLACK_SECONDS if timeout else 1
    await asyncio.sleep(PARK_AFTER_SECONDS + 0.5)
    while True:
        await asyncio.sleep(max(seconds - 0.5, 0.5))
        activity.heartbeat()
