"""Runs a sub-agent or a manager as a child turn, and passes signals down to it."""

import asyncio
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.exceptions import FailureError

from headway._types import operations as ops
from headway._types import temporal_names as names
from headway._types.observation import CallPosition
from headway._types.operations import Lineage
from headway._types.text import code_span, digest
from headway._types.turn import Status, Stop, StopCode, Turn
from headway.policies.backoff import Backoff
from headway.policies.turn import escalation, limits
from headway.workflows import approvals
from headway.workflows.amending import amend
from headway.workflows.dispatch import Dispatcher, Rollover
from headway.workflows.state import Child, State, read
from headway.workflows.status import StatusBoard, tell

_LOOKS = Backoff(5, 3600)  # A detached child signals its own end, so looking it up matters only if it was terminated.


def child_id(state: State, place: object) -> str:
    return f"turn-{digest(state.turn.turn_id, str(place), length=20)}"


class ChildTurn:
    """A parent's side of one child turn. `task` is a sub-agent's call, or the stop that a manager is asked about."""

    def __init__(self, dispatcher: Dispatcher, board: StatusBoard, turn_id: str, task: CallPosition | Stop) -> None:
        self._dispatcher = dispatcher
        self._state = dispatcher.state
        self._board = board
        self._id = turn_id
        self._task = task

    async def run(self, agent: str, siblings: int, summary: str) -> Turn:
        """Starts the child, or follows it if an earlier run started it. Gives the child as it ended."""
        if self._id in self._state.children:
            ended = await self._follow()
        else:
            ended = await self._start(agent, siblings, summary)
        self._state.children.pop(self._id, None)
        return ended

    async def _start(self, agent: str, siblings: int, summary: str) -> Turn:
        state = self._state
        child = Turn(turn_id=self._id)
        budget = limits.share(state.spent, self._dispatcher.seconds_worked(), state.settings.limits, siblings)
        if spent := [name for name, part in budget.items() if part <= 0]:
            stop = Stop(code=StopCode.LIMIT_REACHED, reason=f"too little of {spent[0]} is left to share")
            return child.but(status=Status.FAILED, stop=stop)
        lineage = Lineage(parent_id=state.turn.turn_id, depth=state.depth + 1, budget=budget, task=self._task)
        state.children[self._id] = Child()
        try:
            handle: workflow.ChildWorkflowHandle[Any, Any] = await workflow.start_child_workflow(
                names.WORKFLOW,
                args=[
                    {"agent": agent},
                    State(turn=child, lineage=lineage).model_dump(mode="json", exclude_defaults=True),
                ],
                id=self._id,
                task_timeout=timedelta(seconds=names.TASK_TIMEOUT_SECONDS),
                parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,  # So that the child can clean up.
                static_summary=code_span(summary, 180),
            )
            await self._attend(handle.done)
            await self._dismiss()
            return read(Turn, handle.result())
        except FailureError as error:
            # A failed or cancelled turn puts its view in the error's details. A terminated one has none.
            details = getattr(error.cause, "details", None)
            return read(Turn, details[0]) if details else child.but(status=Status.FAILED)

    async def _follow(self) -> Turn:
        """Waits for a child that an earlier run started. Temporal reports a child's end only to that run."""
        child = self._state.children[self._id]
        while True:
            child.ended = False
            turn = await self._dispatcher.local(ops.LOOK_UP, ops.Lookup(turn_id=self._id), f"look at {self._id}")
            if turn.status.ended:
                await self._dismiss()
                return turn
            await self._attend_until_next_look(child)

    async def _attend_until_next_look(self, child: Child) -> None:
        timer = asyncio.create_task(workflow.sleep(_LOOKS.after(child.looks), summary=f"wait for {self._id}"))
        await self._attend(lambda: child.ended or timer.done())
        if timer.done():
            child.looks += 1
        timer.cancel()

    async def _attend(self, until: Callable[[], bool]) -> None:
        """Passes signals down to the child, and shows what the child needs, until `until` comes true."""
        dispatcher = self._dispatcher
        state = self._state
        board = self._board

        def has_work() -> bool:
            return (
                bool(self._due() or approvals.decided_for(state, self._id) or self._is_answered() or self._messages())
                or board.out_of_date()
            )

        while not until():
            await workflow.wait_condition(lambda: until() or has_work() or dispatcher.unwinding)
            if dispatcher.unwinding and not (until() or has_work()):
                raise Rollover
            await self._answer_its_stop()
            if signal := self._due():
                state.children[self._id].passed_down.append(signal)
                if signal == names.GIVE_WAY and state.inbox.steering:
                    state.inbox.gives_way = True  # As when a message ends one of this turn's own waits.
                approvals.forget_child(state, self._id)
                # Announce first, so that the signal's sender does not see the old status.
                if state.settings.rules >= 1:
                    await board.announce()
                await self._tell(self._id, signal, {"reason": f"its parent was sent {signal}"})
            decided = approvals.hand_over(state, self._id)
            messages = self._hand_over_messages()
            # The messages go down while the new status is published. If they went before, their sender could still
            # see the old status.
            passing_down = asyncio.create_task(self._pass_down(messages))
            try:
                await board.announce()
            finally:
                await passing_down  # Messages go first, so that one holds back a call that was approved after it.
                for approved, decision in decided:
                    await self._tell(
                        self._id, "approve" if approved else "deny", decision.model_dump(exclude_none=True)
                    )

    def _messages(self) -> list[tuple[str | None, ops.Incoming]]:
        """The messages to send to the child, each with the id of the question that it answers, or None if it steers.

        A manager is sent no steering messages.
        """
        inbox = self._state.inbox
        report = approvals.report_of(self._state, self._id)
        messages: list[tuple[str | None, ops.Incoming]] = []
        question_id = report.question.id if report and report.question else ""
        if question_id in inbox.answers:
            messages.append((question_id, inbox.answers[question_id]))
        seen = self._state.children[self._id].messages
        is_manager = isinstance(self._task, Stop)
        if not is_manager:
            for message in inbox.steering:
                if message.message_id not in seen:
                    messages.append((None, message.but(passed_down=True, superseded=False)))
        return messages

    def _hand_over_messages(self) -> list[tuple[str | None, ops.Incoming]]:
        """Marks the child's messages as sent, and gives them.

        The question or the calls that a message will settle stop being shown now, so that its sender does not see the
        old status.
        """
        state = self._state
        messages = self._messages()
        report = approvals.report_of(state, self._id)
        for question_id, message in messages:
            if question_id is None:
                state.children[self._id].messages.append(message.message_id)
            else:
                del state.inbox.answers[question_id]
            if report:
                if question_id is not None:
                    report.is_answered = True
                report.question = None
                if not question_id:
                    report.pending = ()
        return messages

    async def _pass_down(self, messages: list[tuple[str | None, ops.Incoming]]) -> None:
        for question_id, message in messages:
            await self._tell(self._id, names.PASS_DOWN, {"question_id": question_id, "message": ops.encoded(message)})

    async def _tell(self, turn_id: str, signal: str, payload: object) -> None:
        if not await tell(turn_id, signal, payload) and turn_id in self._state.children:
            # The child has closed without saying so, as when it is terminated.
            self._state.children[turn_id].ended = True

    async def _dismiss(self) -> None:
        """Stops showing what a child that has ended needed."""
        approvals.forget_child(self._state, self._id)
        await self._board.announce()

    def _due(self) -> str | None:
        """The signal to cancel, to escalate or to stop waiting that the child has yet to be sent, if any."""
        report = approvals.report_of(self._state, self._id)
        is_advising = isinstance(self._task, Stop) and not (report and report.stop)
        if self._dispatcher.cancelled():
            wanted = names.INTERRUPT if self._state.inbox.gently else "cancel"
        elif self._dispatcher.interrupted() and not is_advising:  # A manager at work is the escalation already.
            wanted = "escalate"
        elif report and report.is_idle and self._state.is_wanted:
            wanted = names.GIVE_WAY
        else:
            return None
        return None if wanted in self._state.children[self._id].passed_down else wanted

    def _is_answered(self) -> bool:
        """Whether the child has a stop, which this turn shows as its own, and a resume or a newer message has come."""
        report = approvals.report_of(self._state, self._id)
        inbox = self._state.inbox
        return bool(report and report.stop and (inbox.resume or inbox.superseded_by))

    async def _answer_its_stop(self) -> None:
        """Passes a resume on to every stopped child, or cancels this turn if a newer message came instead."""
        if not self._is_answered():
            return
        state = self._state
        inbox = state.inbox
        resume = inbox.resume
        newer = inbox.superseded_by
        inbox.resume = None
        inbox.superseded_by = None
        if resume is None:
            inbox.cancel = "a newer message came"
            inbox.superseded = escalation.superseded(str(newer))
            return
        stopped = [report for report in state.reports if report.stop]
        # The resume's limits apply to this turn's totals, and not to a child's.
        refusal = await amend(self._dispatcher, resume)
        for report in stopped:
            report.stop = report.stop.adding(refusal) if refusal and report.stop else None
        try:
            await self._board.announce()
        finally:
            if not refusal:
                for report in stopped:
                    payload = resume.model_dump(exclude_defaults=True, exclude={"limits"})
                    await self._tell(report.turn_id, "resume", payload)


async def detach_children(state: State) -> None:
    """Tells each child that this turn is continuing as new, which would otherwise cancel the child."""
    for turn_id in sorted(state.children):
        if not state.children[turn_id].detached:
            state.children[turn_id].detached = True
            await tell(turn_id, names.DETACH, None)


async def cancel_children(state: State) -> None:
    """Cancels the children that earlier runs started. Temporal cancels those that the present run started."""
    for turn_id in sorted(state.children):
        if state.children[turn_id].detached:
            await tell(turn_id, "cancel", {"reason": "its parent has ended"})
