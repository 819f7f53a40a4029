"""Runs a turn from a user's own workflow."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from temporalio import workflow
from temporalio.exceptions import ChildWorkflowError

from headway._types import temporal_names as names
from headway._types.settings import IfBusy
from headway._types.turn import Turn

if TYPE_CHECKING:
    from headway._setup.agent import Agent


async def execute_turn(
    agent: "Agent | str",
    message: str,
    *,
    conversation: str | None = None,
    message_id: str | None = None,
    owner: str | None = None,
    context: Any = None,
    models: Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
    budget: str | None = None,
    limits: Mapping[str, float] | None = None,
    on_stuck: Literal["block", "escalate", "fail"] | None = None,
    if_busy: IfBusy = "queue",
    task_queue: str | None = None,
) -> Turn:
    """Run a turn as a child workflow, until it ends. A failed or cancelled turn is returned, and not raised.

    Call it from a workflow of your own. The arguments that are not listed here are those of `Client.start`.

    Args:
        on_stuck: With "fail", a stopped turn ends, so the calling workflow does not wait for a person.
        task_queue: The task queue of headway's workers, if it differs from the calling workflow's.
    """
    request = {
        "agent": agent if isinstance(agent, str) else agent.name,
        "message": message,
        "conversation_id": conversation,
        "message_id": message_id,
        "context": context,
        "models": list(models),
        "labels": dict(labels or {}),
        "budget": budget,
        "limits": dict(limits or {}),
        "on_stuck": on_stuck,
        "if_busy": if_busy,
    }
    if owner is not None:  # 0.2's workers refuse the field.
        request["owner"] = owner
    try:
        ended = await workflow.execute_child_workflow(
            names.WORKFLOW,
            request,
            id=f"turn-{workflow.uuid4().hex[:20]}",
            task_queue=task_queue,
            task_timeout=timedelta(seconds=names.TASK_TIMEOUT_SECONDS),
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
        )
    except ChildWorkflowError as error:
        details = getattr(error.cause, "details", None)
        # The turn was terminated, or the calling workflow is itself being cancelled.
        if not details or workflow.cancellation_reason() is not None:
            raise
        ended = details[0]
    return Turn.model_validate(ended)
