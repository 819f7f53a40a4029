"""Messages that come while a turn is at work. Each joins its transcript, or else becomes a turn of its own."""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from headway._types import operations as ops
from headway._types import temporal_names as names
from headway._types.turn import Stop
from headway.policies.turn.dispatching import LONGEST_OUTAGE_SECONDS
from headway.workflows.dispatch import Dispatcher
from headway.workflows.state import State
from headway.workflows.status import tell


async def take_messages(dispatcher: Dispatcher) -> Stop | None:
    """Adds the steering messages to the transcript.

    Call it only between steps, since nothing may stand between a call and its result.
    """
    state = dispatcher.state
    waiting = state.inbox.steering
    while waiting and not dispatcher.interrupted():
        taken = await dispatcher.local(ops.TAKE_MESSAGE, waiting[0], "take the user's message")
        message = waiting.pop(0)
        if taken.stop:
            return taken.stop
        if taken.is_new:
            state.has_answered = False
            state.start_afresh()
            if message.turn_id and not message.passed_down:
                await tell(message.turn_id, names.WAKE, None)
    return None


async def keep_the_superseded(dispatcher: Dispatcher) -> None:
    """Adds interrupted steering messages to the transcript, so they stay ahead of the message that interrupted them."""
    waiting = dispatcher.state.inbox.steering
    while waiting and waiting[0].superseded and dispatcher.state.started:
        await dispatcher.local(ops.TAKE_MESSAGE, waiting[0], "keep the user's message")
        message = waiting.pop(0)
        if message.turn_id:
            await tell(message.turn_id, names.WAKE, None)


async def forward(state: State, turn_id: str) -> None:
    """Sends a duplicate's steering messages to `turn_id`, the turn that is answering its message."""
    while waiting := state.inbox.steering:
        if not waiting[0].turn_id:  # A message that came as a turn is still in the queue, and needs nothing.
            delivered = await _steer(turn_id, waiting[0])
            if not delivered:
                state.inbox.left_over.append(waiting[0])
        del waiting[0]


def give_up(state: State) -> None:
    """Marks an ended turn's steering messages as left over.

    A message that came as a turn is still in the queue, and the parent holds one that was passed down, so those need
    nothing.
    """
    inbox = state.inbox
    inbox.left_over += [message for message in inbox.steering if not (message.turn_id or message.passed_down)]
    inbox.steering.clear()


async def pass_on_what_is_left(state: State) -> None:
    """Starts a follow-up turn for each left-over message, or returns the message to the parent.

    This runs beside the main loop, and the workflow does not close until no message is left.
    """
    left = state.inbox.left_over
    while True:
        await workflow.wait_condition(lambda: bool(left))
        if state.lineage:
            await _steer(state.lineage.parent_id, left[0])
        else:
            # The server has retried as far as it may. Giving the message up lets the workflow close, and the history
            # shows the failure.
            with suppress(ActivityError):
                await workflow.execute_activity(
                    ops.START_FOLLOW_UP.name,
                    ops.encoded(left[0]),
                    start_to_close_timeout=timedelta(seconds=10),
                    schedule_to_close_timeout=timedelta(seconds=LONGEST_OUTAGE_SECONDS),
                    retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=10)),
                    summary="start a turn for the user's message",
                )
        del left[0]


async def _steer(turn_id: str, message: ops.Incoming) -> bool:
    return await tell(turn_id, "steer", {"message": message.text, "message_id": message.message_id})
