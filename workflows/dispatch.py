"""The two things that the rest of a turn is built from: running an activity until it answers, and waiting."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, Literal

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError
from temporalio.exceptions import TimeoutError as TemporalTimeout
from temporalio.workflow import ActivityCancellationType

from headway._temporal.payloads import as_utf8
from headway._types import operations as ops
from headway._types import temporal_names as names
from headway._types.base import Frozen
from headway._types.operations import In, Operation, Out
from headway._types.stored import STAMPS_IN_A_TASK
from headway._types.text import code_span
from headway._types.turn import Status, Stop, StopCode, Waiting
from headway.policies.turn import dispatching
from headway.policies.turn.dispatching import Next
from headway.workflows.display import display
from headway.workflows.state import State, read

# The server's own retries leave no history, so they would be invisible. The workflow makes the retries instead.
_ONCE = RetryPolicy(maximum_attempts=1)
# The exception is work that a worker has declined, since only the server can offer it to the next worker.
_UNTIL_TAKEN = RetryPolicy(
    initial_interval=timedelta(milliseconds=10),
    backoff_coefficient=1.2,
    maximum_attempts=8,
    non_retryable_error_types=["TemporalTimeout:Heartbeat", "TemporalTimeout:StartToClose"],
)
_ROUND_OF_OFFERS_SECONDS = 12
_LOCAL_TIMEOUT = timedelta(minutes=2)
_RUN_USERS_CODE = {each.name for each in (ops.RUN_TOOL, ops.SCREEN_CALL, ops.SHOW_CALL, ops.EDIT_CALL)}


class Ended(Exception):
    """Unwinds the turn to its close."""

    def __init__(self, status: Status, stop: Stop | None = None) -> None:
        self.status = status
        self.stop = stop


class Rollover(Exception):
    """Unwinds the turn, to continue as new. `State` says where the next run goes on."""


class Fault(Exception):
    """Something is wrong that only a person can fix. The argument is the cause."""


class Unanswered(Fault):
    """An activity never answered, however often it was dispatched."""


class Dispatcher:
    def __init__(self, state: State) -> None:
        self.state = state
        self.closing = False  # The turn is recording its end, so a cancel no longer interrupts it.
        self.unwinding = False  # Every wait ends, so that the turn can continue as new.
        self.offers_to_all_workers = False  # Set once a worker declines work. Local activities then become normal ones.
        self._stamps = 0
        self._signals_held_in_task = 0  # The last workflow task in which a local activity may have taken long.

    def cancelled(self) -> bool:
        return self.state.inbox.cancel is not None and not self.closing

    def interrupted(self) -> bool:
        """Whether the turn has been cancelled or escalated."""
        return self.cancelled() or self.state.inbox.escalate is not None

    def diverted(self) -> bool:
        """Whether the turn is interrupted or steered. No call may then begin until the model is asked again."""
        return self.interrupted() or bool(self.state.inbox.steering)

    def interruption(self) -> Stop | None:
        """Raises `Ended` if the turn is cancelled. Gives the stop if a person has escalated it, and otherwise None."""
        if self.cancelled():
            raise Ended(Status.CANCELLED, self.state.inbox.superseded or self.state.turn.stop)
        reason = self.state.inbox.escalate
        return None if reason is None else Stop(code=StopCode.ESCALATION_REQUESTED, reason=reason)

    def seconds_worked(self) -> float:
        running = self.state.turn.status is Status.RUNNING
        return self.state.seconds_worked + (workflow.time() - self.state.status_since if running else 0)

    def stamp(self) -> int:
        """A number that rises through a run, by which the store refuses a stale worker's changes."""
        self._stamps += 1
        return workflow.info().get_current_history_length() * STAMPS_IN_A_TASK + self._stamps

    async def wait(self, until: Callable[[], object], seconds: float, why: str) -> bool:
        """Returns whether `until` came true in time. Ends a cancelled turn, and rolls a long history over."""
        with suppress(TimeoutError):  # The return value reports a time-out.
            await workflow.wait_condition(
                lambda: bool(until()) or self.cancelled() or self.unwinding,
                timeout=max(seconds, 0.001),
                timeout_summary=code_span(why, 180),
            )
        self.interruption()
        if self.unwinding and not until():
            raise Rollover
        return bool(until())

    async def local(self, operation: Operation[In, Out], given: In, summary: str) -> Out:
        """Runs short work as a local activity, which skips the task queue and keeps its input out of history."""

        def start() -> workflow.ActivityHandle[Any]:
            if self.offers_to_all_workers:
                return self._start_remote(operation, given, summary, _LOCAL_TIMEOUT)
            return workflow.start_local_activity(
                operation.name,
                self._input(given),
                start_to_close_timeout=_LOCAL_TIMEOUT,
                retry_policy=_ONCE,
                summary=code_span(summary, 180),
            )

        answer = await self._until_answered(operation.name, start, lambda: False, lambda: False)
        if operation.name in _RUN_USERS_CODE:
            self._signals_held_in_task = workflow.info().get_current_history_length()
        return read(operation.gives, answer)

    async def catch_up(self) -> None:
        """Lets in the signals that Temporal held back during a local activity.

        They wait for the next workflow task, which an empty normal activity brings on.
        """
        if (
            self.state.settings.rules >= 1
            and self._signals_held_in_task == workflow.info().get_current_history_length()
        ):
            await self.remote(ops.CATCH_UP, ops.Nothing(), "hear the latest signals", 60, lambda: False)

    async def remote(
        self, operation: Operation[In, Out], given: In, summary: str, seconds: float, give_up: Callable[[], bool]
    ) -> Any:
        """Gives the activity's answer as JSON. The activity is cancelled once `give_up` comes true."""
        timeout = timedelta(seconds=seconds, hours=2)  # With time to wait out an outage of the store.
        return await self._until_answered(
            operation.name,
            lambda: self._start_remote(operation, given, summary, timeout),
            give_up,
            lambda: self.unwinding and workflow.info().is_continue_as_new_suggested(),
        )

    async def add_note(self, text: str, summary: str, source: Literal["person", "headway"] = "headway") -> Stop | None:
        """Adds a note to the transcript. Gives a stop if a hook blocks the note."""
        note = ops.Note(key=str(self.state.serial + 1), text=text, source=source)
        noted = await self.local(ops.ADD_NOTE, note, summary)
        self.state.next_serial()  # Advanced only now, so that a note that is tried again has the same key.
        return noted.stop

    def _start_remote(
        self, operation: Operation[In, Out], given: In, summary: str, timeout: timedelta
    ) -> workflow.ActivityHandle[Any]:
        return workflow.start_activity(
            operation.name,
            as_utf8(self._input(given)) if self.offers_to_all_workers else self._input(given),
            start_to_close_timeout=timeout,
            heartbeat_timeout=timedelta(
                seconds=self.state.settings.heartbeat_seconds + dispatching.HEARTBEAT_SLACK_SECONDS
            ),
            retry_policy=_UNTIL_TAKEN if self.offers_to_all_workers else _ONCE,
            cancellation_type=ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            summary=code_span(summary, 180),
        )

    def _input(self, given: Frozen) -> dict[str, Any]:
        return ops.encoded(given) | ({ops.RESUMES: self.state.resumes} if self.state.resumes else {})

    async def _until_answered(
        self,
        name: str,
        start: Callable[[], workflow.ActivityHandle[Any]],
        give_up: Callable[[], bool],
        leave: Callable[[], bool],
    ) -> Any:
        """Every activity is idempotent, so one that was lost, or met an outage, is dispatched again."""
        retries = Retries(self, name, give_up)
        while True:
            retries.was_offered_to_all = self.offers_to_all_workers
            try:
                with self._showing_decline_reason(retries.declined):
                    answer = await _outcome(start(), give_up, leave)
            except ActivityError as error:
                cause = error.cause
            # A local activity's errors are not wrapped in an ActivityError.
            except (ApplicationError, TemporalTimeout, CancelledError) as error:
                cause = error
            else:
                self.state.outage_since = None
                return answer
            if isinstance(cause, ApplicationError):
                failure = ops.WorkFailure(type=cause.type, message=cause.message)
            else:
                failure = ops.WorkFailure(message=str(cause))
            await retries.after(failure)

    @contextmanager
    def _showing_decline_reason(self, declined: str) -> Iterator[None]:
        """Keeps showing why the turn waits while the activity is offered again.

        If the activity has not come back declined by the time that a round of offers must be over, a worker has
        accepted it.
        """
        if not declined:
            yield
            return
        state = self.state
        before = state.turn.waiting

        async def clear_once_accepted() -> None:
            await workflow.sleep(_ROUND_OF_OFFERS_SECONDS, summary="offer it to each worker")
            state.turn = state.turn.but(waiting=before)
            display(state)

        state.turn = state.turn.but(waiting=Waiting(reason=declined, outage=True))
        timer = asyncio.create_task(clear_once_accepted())
        try:
            yield
        finally:
            timer.cancel()
            state.turn = state.turn.but(waiting=None if before and before.outage else before)

    async def wait_out(self, outage: str, seconds: float) -> None:
        """Sleeps for `seconds`, and shows the outage as the reason."""
        state = self.state
        before = state.turn.waiting
        state.outage_since = state.outage_since or workflow.time()
        state.turn = state.turn.but(waiting=Waiting(reason=outage, outage=True))
        display(state)
        try:
            await self.wait(lambda: False, seconds, outage)
        finally:
            state.turn = state.turn.but(waiting=None if before and before.outage else before)


class Retries:
    """Acts on each failure of one piece of work, until the work may be dispatched again."""

    def __init__(self, dispatcher: Dispatcher, name: str, give_up: Callable[[], bool]) -> None:
        self.was_offered_to_all = dispatcher.offers_to_all_workers
        self.declined = ""  # The reason, if every worker declined the last dispatch.
        self._dispatcher = dispatcher
        self._name = name
        self._give_up = give_up
        self._lost = 0
        self._pauses = 0

    async def after(self, failure: ops.WorkFailure) -> None:
        dispatcher = self._dispatcher
        state = dispatcher.state
        if self._give_up():
            dispatcher.interruption()
            raise Unanswered("it was interrupted")
        self.declined = failure.message if failure.type == names.WRONG_WORKER and self.was_offered_to_all else ""
        outage_seconds = workflow.time() - (state.outage_since or workflow.time())
        may_dispatch_again = self._lost < dispatching.max_lost_dispatches(state.settings.rules)
        is_cancelling = state.inbox.cancel is not None
        next_move = dispatching.after(
            failure.type, may_dispatch_again, self.was_offered_to_all, is_cancelling, outage_seconds
        )
        match next_move:
            case Next.AGAIN:
                self._lost += 1
            case Next.ELSEWHERE:
                dispatcher.offers_to_all_workers = True
                self.was_offered_to_all = True
            case Next.WAIT:
                await dispatcher.wait_out(failure.message, dispatching.pause(failure.type, self._pauses))
                self._pauses += 1
            case Next.GIVE_UP:
                dispatcher.interruption()
                state.outage_since = None
                if self._pauses:
                    raise Unanswered(f"gave up waiting: {failure.message}")
                raise Unanswered(
                    f"{self._name} was dispatched {self._lost + 1} times and never answered: {failure.message}"
                )
            case Next.FAULT:
                raise Fault(failure.message)
            case Next.END:
                raise Ended(Status.FAILED)


async def _outcome(handle: workflow.ActivityHandle[Any], give_up: Callable[[], bool], leave: Callable[[], bool]) -> Any:
    """Waits for an activity. `give_up` cancels it, and `leave` rolls the turn over while the work goes on."""
    await workflow.wait_condition(lambda: handle.done() or give_up() or leave())
    if not handle.done():
        if not give_up():
            raise Rollover
        handle.cancel()
    await workflow.wait([handle])
    if handle.cancelled():
        raise CancelledError("it was cancelled before it began")
    return handle.result()
