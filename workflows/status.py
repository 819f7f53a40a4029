"""Moves a turn from one status to the next, and tells the store, the Temporal UI, its parent and the webhook."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import FailureError

from headway._types import operations as ops
from headway._types import temporal_names as names
from headway._types.text import instant, preview
from headway._types.turn import Pending, Status, Stop, StopCode, Turn, Waiting
from headway.policies.turn import transitions
from headway.workflows.dispatch import Dispatcher, Fault
from headway.workflows.display import display, index
from headway.workflows.state import ChildReport

MAX_SHOWN = 16  # The rest are shown as these are answered, which keeps the status within the memo's limit.


class StatusBoard:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._state = dispatcher.state
        self._before_ending: Turn | None = None
        self._announcing = asyncio.Lock()

    async def move_to(
        self,
        status: Status,
        stop: Stop | None = None,
        waiting: Waiting | None = None,
        pending: tuple[Pending, ...] = (),
        question: ops.UserQuestion | None = None,
    ) -> ops.Published:
        """Changes the turn's status and publishes it. The revision rises if a person would see a change."""
        state = self._state
        before = state.turn
        transitions.check(before.status, status)
        question_id = question.id if question else None
        changed = (status, pending, question_id) != (before.status, before.pending, before.question_id)
        if state.settings.rules >= 2 and stop and before.stop:  # A `resume` must not answer a stop that no one saw.
            changed = changed or (stop.code, stop.reason) != (before.stop.code, before.stop.reason)
        if question_id != before.question_id:
            state.asked_at = workflow.time()
        if status is not before.status:
            state.seconds_worked = self._dispatcher.seconds_worked()
            state.status_since = workflow.time()
        revision = before.revision + 1 if changed else before.revision
        state.turn = before.but(status=status, stop=stop, waiting=waiting, pending=pending, revision=revision)
        state.turn = state.turn.but(question=question.text if question else None, question_id=question_id)
        if status.ended:
            state.turn = state.turn.but(ended_at=instant(workflow.time()))
        self._before_ending = before if status.ended else None
        try:
            return await self._publish(notify=changed)
        except Exception:
            if status.ended and not before.status.ended:
                state.turn = before  # The turn has not ended until the store says so.
            raise
        finally:
            self._before_ending = None

    @property
    def turn(self) -> Turn:
        """The turn as queries see it. An ending is hidden until the store has given the answer that goes with it."""
        now = self._state.turn
        return self._before_ending.but(waiting=now.waiting) if self._before_ending else now

    async def show_again(self) -> None:
        """Shows the status in a new run.

        A new run has no details of its own yet, and an outage may have kept the previous run from publishing.
        """
        if self._state.unpublished and not self._state.ending:
            await self._publish(notify=True)
        elif self._state.admitted:
            display(self._state)

    async def pause(self, until: float, why: str) -> None:
        """Sleeps on a durable timer, while the status says why and until when."""
        seconds = until - workflow.time()
        await self.move_to(Status.RUNNING, waiting=Waiting(reason=why, until=instant(until)))
        await self._sleep(seconds, why, lambda: False)

    async def pause_on_wait_list(self, until: float, why: str, longest: float) -> None:
        """Sleeps until the turn is woken for a model. That may take hours, so the parent shows the wait too."""
        await self.move_to(Status.RUNNING, waiting=Waiting(reason=why, until=instant(until)))
        await self.report_to_parent()
        await self._sleep(min(until - workflow.time(), longest), why, lambda: self._state.inbox.called_to)
        await self.report_to_parent()

    async def _sleep(self, seconds: float, why: str, woken: Callable[[], object]) -> None:
        dispatcher = self._dispatcher
        await dispatcher.wait(lambda: dispatcher.interrupted() or woken(), seconds, f"wait {seconds:.1f} s: {why}")
        self._state.turn = self._state.turn.but(waiting=None)
        display(self._state)

    def out_of_date(self) -> bool:
        """Whether the status differs from what this turn and its descendants now need or wait for."""
        state = self._state
        shown = (state.turn.pending, state.turn.stop, self._shown_question())
        if self._needs() != shown or self._below() != state.waiting_below:
            return True
        return not state.turn.status.needs_person and self._is_idle() != (state.turn.status is Status.WAITING)

    async def announce(self) -> None:
        """Shows what this turn and its descendants need of a person, or else what they wait for."""
        async with self._announcing:
            if self.out_of_date():
                pending, stop, question = self._needs()
                status = transitions.awaiting(stop is not None, bool(pending), question is not None, self._is_idle())
                waiting = self._below()
                self._state.waiting_below = waiting
                await self.move_to(status, stop, None if status.needs_person else waiting, pending, question)
                await self.report_to_parent()

    async def report_to_parent(self) -> None:
        """Tells the parent, if there is one, what this turn needs of a person or waits for."""
        turn = self._state.turn
        if lineage := self._state.lineage:
            waiting = None
            if turn.waiting and turn.waiting.until:
                reason = preview(f"its sub-agent {turn.agent} waits: {turn.waiting.reason}", 900)
                waiting = turn.waiting.but(reason=reason)
            report = ChildReport(
                turn_id=turn.turn_id,
                pending=turn.pending,
                stop=turn.stop,
                waiting=waiting,
                is_idle=turn.status is Status.WAITING,
                question=self._shown_question(),
            )
            await tell(lineage.parent_id, names.CHILD_PENDING, report.model_dump(mode="json"))

    def _below(self) -> Waiting | None:
        """The wait to show: that of the first deferred call, or else the first that a child has reported."""
        own_waits = self._state.own_waits
        if own_waits:
            return own_waits[min(own_waits)].shown
        return next((report.waiting for report in self._state.reports if report.waiting), None)

    def _is_idle(self) -> bool:
        """Whether the turn waits for a deferred call: its own, or one in each of its sub-agents."""
        state = self._state
        idle_children = {report.turn_id for report in state.reports if report.is_idle}
        return bool(state.own_waits) or (bool(idle_children) and idle_children == state.children.keys())

    def _shown_question(self) -> ops.UserQuestion | None:
        turn = self._state.turn
        return ops.UserQuestion(id=turn.question_id, text=turn.question) if turn.question_id and turn.question else None

    def _needs(self) -> tuple[tuple[Pending, ...], Stop | None, ops.UserQuestion | None]:
        """The pending calls, the child's stop and the question that should be shown now."""
        state = self._state
        questions = [each.question for each in (state.own_question, *state.reports) if each and each.question]
        if any(report.is_answered for report in state.reports):
            questions = []  # No question is shown until the child has reported on the answer that it was sent.
        question = self._shown_question()  # One question is shown at a time, and it stays until it is answered.
        if question not in questions:
            question = questions[0] if questions else None
        stop = next((report.stop for report in state.reports if report.stop), None)
        return state.awaited[:MAX_SHOWN], stop, question

    async def _publish(self, notify: bool) -> ops.Published:
        """Writes the status to the store and the Temporal UI, and calls the webhook if a person is needed."""
        state = self._state
        turn = state.turn
        published = ops.Published()
        if state.admitted:
            state.unpublished = True
            try:
                given = ops.Publish(turn=turn, stamp=self._dispatcher.stamp(), seconds_worked=state.seconds_worked)
                published = await self._dispatcher.local(ops.PUBLISH, given, f"status {turn.status}")
            except Fault:
                # A turn that is blocking on a fault must show that, even if the store cannot record it.
                if not state.fault:
                    raise
            state.unpublished = False
            state.searchable = state.searchable or published.searchable
        elif turn.status.ended and workflow.patched("give-up-its-place"):
            with suppress(Fault):  # If this fails, the conversation's next turn records this turn's end.
                leaving = ops.GiveUpPlace(turn=turn, started_at=state.sent_at)
                published = await self._dispatcher.local(ops.GIVE_UP_PLACE, leaving, "give up its place")
        elif state.store and not turn.status.ended and self._has_stopped_unadmitted():
            with suppress(Fault):  # The turn must show its stop in Temporal, even if the store cannot record it.
                given = ops.Publish(turn=turn, stamp=self._dispatcher.stamp())
                await self._dispatcher.local(ops.PUBLISH_UNADMITTED, given, f"status {turn.status}")
        if turn.status.ended:
            ended = _as_it_ended(published.ending, turn) if published.ending else turn
            state.turn = ended.but(output=published.output, output_source=published.output_source)
        display(state)
        index(state)
        if notify and turn.status.needs_person and turn.status is not Status.AWAITING_INPUT and state.settings.notify:
            _notify(ops.encoded(turn))
        return published

    def _has_stopped_unadmitted(self) -> bool:
        """Whether a turn that could not open is stopped, or has just been resumed. 0.2 told the store of neither."""
        state = self._state
        return (state.turn.status.needs_person or state.resumes > 0) and workflow.patched("publish-unadmitted")


async def tell(turn_id: str, signal: str, payload: object) -> bool:
    """Signals another turn, and returns whether that turn was still open."""
    with suppress(FailureError):  # The return value reports that the turn has closed.
        await workflow.get_external_workflow_handle(turn_id).signal(signal, payload)
        return True
    return False


def _as_it_ended(stored: Turn, own: Turn) -> Turn:
    """Gives the store's ending. If this run failed only because the turn had ended before, the stop says so."""
    fenced_off = own.status is Status.FAILED and own.stop is None
    if stored.status is Status.COMPLETED or not fenced_off:
        return stored
    reason = f"it had already ended as {stored.status}, and an ended turn never runs again; send a new message"
    evidence = (stored.stop.reason,) if stored.stop else ()
    return stored.but(stop=Stop(code=StopCode.INVALID_INPUT, reason=reason, evidence=evidence))


def _notify(turn: dict[str, Any]) -> None:
    """Starts the webhook's activity. Nothing waits for it, so a dead webhook harms no turn."""
    handle: asyncio.Future[Any] = workflow.start_activity(
        ops.NOTIFY.name,
        turn,
        start_to_close_timeout=timedelta(seconds=15),
        retry_policy=RetryPolicy(maximum_attempts=8, backoff_coefficient=3, maximum_interval=timedelta(minutes=10)),
        summary=f"tell the webhook: {turn['status']}",
    )
    # Reading the exception keeps asyncio from logging it as never retrieved. The history shows the failure.
    handle.add_done_callback(lambda done: done.cancelled() or done.exception())
