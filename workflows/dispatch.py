"""The few moves that the rest of a turn is made of: run an activity, wait, and change status."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, Literal

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError
from temporalio.exceptions import TimeoutError as TemporalTimeout
from temporalio.workflow import ActivityCancellationType

from headway._types import operations as ops
from headway._types import temporal_names as names
from headway._types.operations import In, Operation, Out
from headway._types.text import code_span
from headway._types.turn import Pending, Status, Stop, StopCode, Waiting
from headway.policies.turn.limits import MAX_LOST_WORKERS
from headway.workflows.display import display, index
from headway.workflows.state import State

# The server's own retries leave no history, so they would be invisible. Every retry is made here.
_ONCE = RetryPolicy(maximum_attempts=1)
_HEARTBEAT_TIMEOUT = timedelta(seconds=5)
_LOCAL_TIMEOUT = timedelta(minutes=2)
_LONGEST_OUTAGE = timedelta(hours=24)
_LONGEST_PAUSE_SECONDS = 60


class Ended(Exception):
    """Unwinds the turn to its close."""

    def __init__(self, status: Status, stop: Stop | None = None) -> None:
        self.status = status
        self.stop = stop


class Lost(Exception):
    """An activity never answered, however often it was dispatched."""


class Dispatcher:
    def __init__(self, state: State) -> None:
        self.state = state
        self.closing = False

    def cancelled(self) -> bool:
        return self.state.inbox.cancel is not None and not self.closing

    def interrupted(self) -> bool:
        return self.cancelled() or self.state.inbox.escalate is not None

    def interruption(self) -> Stop | None:
        """Ends a cancelled turn. For one that a person has escalated, gives the stop."""
        if self.cancelled():
            raise Ended(Status.CANCELLED, self.state.turn.stop)
        reason = self.state.inbox.escalate
        return None if reason is None else Stop(code=StopCode.ESCALATION_REQUESTED, reason=reason)

    def seconds_worked(self) -> float:
        running = self.state.turn.status is Status.RUNNING
        return self.state.seconds_worked + (workflow.time() - self.state.status_since if running else 0)

    async def wait(self, until: Callable[[], object], seconds: float, why: str) -> bool:
        """Returns whether `until` came true in time. Ends a cancelled turn."""
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: bool(until()) or self.cancelled(),
                timeout=max(seconds, 0.001),
                timeout_summary=code_span(why, 180),
            )
        self.interruption()
        return bool(until())

    async def pause(self, seconds: float, why: str) -> None:
        """A durable timer, with the status saying why and until when."""
        until = (workflow.now() + timedelta(seconds=seconds)).isoformat(timespec="milliseconds")
        await self.set_status(Status.RUNNING, waiting=Waiting(reason=why, until=until))
        await self.wait(self.interrupted, seconds, f"wait {seconds:.1f} s: {why}")
        self.state.turn = self.state.turn.but(waiting=None)
        display(self.state)

    async def local(self, operation: Operation[In, Out], given: In, summary: str) -> Out:
        """For short work. It costs no trip through a task queue, and its input stays out of history."""

        def start() -> workflow.ActivityHandle[Any]:
            return workflow.start_local_activity(
                operation.name,
                ops.encoded(given),
                start_to_close_timeout=_LOCAL_TIMEOUT,
                retry_policy=_ONCE,
                summary=code_span(summary, 180),
            )

        return await self._until_answered(operation, start, lambda: False)

    async def remote(
        self, operation: Operation[In, Out], given: In, summary: str, seconds: float, give_up: Callable[[], bool]
    ) -> Out:
        """For long work. It heartbeats, and is cancelled once `give_up` comes true."""

        def start() -> workflow.ActivityHandle[Any]:
            return workflow.start_activity(
                operation.name,
                ops.encoded(given),
                start_to_close_timeout=timedelta(seconds=seconds, hours=2),  # With time to outwait the store.
                heartbeat_timeout=_HEARTBEAT_TIMEOUT,
                retry_policy=_ONCE,
                cancellation_type=ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
                summary=code_span(summary, 180),
            )

        return await self._until_answered(operation, start, give_up)

    async def add_note(self, text: str, summary: str, source: Literal["person", "headway"] = "headway") -> None:
        await self.local(ops.ADD_NOTE, ops.Note(key=str(self.state.next_serial()), text=text, source=source), summary)

    async def set_status(
        self,
        status: Status,
        stop: Stop | None = None,
        waiting: Waiting | None = None,
        pending: tuple[Pending, ...] = (),
    ) -> ops.Published:
        state, before = self.state, self.state.turn
        changed = status is not before.status or pending != before.pending
        if status is not before.status:
            state.seconds_worked, state.status_since = self.seconds_worked(), workflow.time()
        state.turn = before.but(
            status=status, stop=stop, waiting=waiting, pending=pending, revision=before.revision + changed
        )
        turn, published = state.turn, ops.Published()
        if state.admitted:
            published = await self.local(ops.PUBLISH, turn, f"status {status}")
        display(state)
        index(state)
        if changed and status.needs_person and state.settings.notify:
            _notify(ops.encoded(turn))
        return published

    async def _until_answered(
        self,
        operation: Operation[In, Out],
        start: Callable[[], workflow.ActivityHandle[Any]],
        give_up: Callable[[], bool],
    ) -> Out:
        """Every activity is idempotent, so one that was lost, or found the store unreachable, is dispatched again."""
        lost, pause, deadline = 0, 0.25, workflow.now() + _LONGEST_OUTAGE
        while True:
            try:
                return operation.gives.model_validate(await _outcome(start(), give_up))
            except ActivityError as error:
                cause = error.cause
            except (ApplicationError, TemporalTimeout, CancelledError) as error:  # A local activity's come unwrapped.
                cause = error
            if give_up():
                self.interruption()
                raise Lost("it was interrupted")
            if not (isinstance(cause, ApplicationError) and cause.type == names.UNREACHABLE):
                if (lost := lost + 1) > MAX_LOST_WORKERS:
                    raise Lost(f"{operation.name} was dispatched {lost} times and never answered: {cause}")
            elif workflow.now() < deadline:
                await self._outwait(cause.message, pause)
                pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
            else:
                raise Lost(f"gave up after {_LONGEST_OUTAGE}: {cause.message}")

    async def _outwait(self, outage: str, seconds: float) -> None:
        before = self.state.turn.waiting
        self.state.turn = self.state.turn.but(waiting=Waiting(reason=outage, outage=True))
        display(self.state)
        await self.wait(lambda: False, seconds, outage)
        self.state.turn = self.state.turn.but(waiting=before)


async def _outcome(handle: workflow.ActivityHandle[Any], give_up: Callable[[], bool]) -> Any:
    await workflow.wait_condition(lambda: handle.done() or give_up())
    if not handle.done():
        handle.cancel()
    await workflow.wait([handle])
    if handle.cancelled():
        raise CancelledError("it was cancelled before it began")
    return handle.result()


def _notify(turn: dict[str, Any]) -> None:
    """Nothing waits for this, so a dead webhook harms no turn."""
    handle: asyncio.Future[Any] = workflow.start_activity(
        ops.NOTIFY.name,
        turn,
        start_to_close_timeout=timedelta(seconds=15),
        retry_policy=RetryPolicy(maximum_attempts=8, backoff_coefficient=3, maximum_interval=timedelta(minutes=10)),
        summary=f"tell the webhook: {turn['status']}",
    )
    handle.add_done_callback(lambda done: done.cancelled() or done.exception())
