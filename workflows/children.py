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

_LOOKS = Backoff(5, 3600)  # A detached child says when it ends. Looking matters only if it is terminated.


def child_id(state: State, place: object) -> str:
    return f"turn-{digest(state.turn.turn_id, str(place), length=20)}"


class ChildTurn:
    def __init__(self, dispatcher: Dispatcher, board: StatusBoard, turn_id: str, task: CallPosition | Stop) -> None:
        self._dispatcher = dispatcher
        self._state = dispatcher.state
        self._board = board
        self._id = turn_id
        self._task = task

    async def run(self, agent: str, siblings: int, summary: str) -> Turn:
        ended = await (self._follow() if self._id in self._state.children else self._start(agent, siblings, summary))
        self._state.children.pop(self._id, None)
        return ended

    async def _start(self, agent: str, siblings: int, summary: str) -> Turn:
        state, child = self._state, Turn(turn_id=self._id)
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
                parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,  # So that it cleans up.
                static_summary=code_span(summary, 180),
            )
            await self._attend(handle.done)
            await self._dismiss()
            return read(Turn, handle.result())
        except FailureError as error:
            details = getattr(error.cause, "details", None)
            return read(Turn, details[0]) if details else child.but(status=Status.FAILED)

    async def _follow(self) -> Turn:
        """One that an earlier run started. Temporal tells only that run how it ends."""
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
        child.looks += timer.done()
        timer.cancel()

    async def _attend(self, until: Callable[[], bool]) -> None:
        dispatcher, state, board = self._dispatcher, self._state, self._board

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
                approvals.forget_child(state, self._id)
                if state.settings.rules >= 1:  # First, so that whoever sent it does not see the old state.
                    await board.announce()
                await self._tell(self._id, signal, {"reason": f"its parent was sent {signal}"})
            decided, messages = approvals.hand_over(state, self._id), self._hand_over_messages()
            # Beside the new status, and not before it, so that whoever sent them does not see the old one.
            passing_down = asyncio.create_task(self._pass_down(messages))
            try:
                await board.announce()
            finally:
                await passing_down  # First, so that it holds back a call that was approved after it.
                for approved, decision in decided:
                    await self._tell(
                        self._id, "approve" if approved else "deny", decision.model_dump(exclude_none=True)
                    )

    def _messages(self) -> list[tuple[str | None, ops.Incoming]]:
        """The answer to its question, and the steering messages that it has yet to see. A manager sees none."""
        inbox, report = self._state.inbox, approvals.report_of(self._state, self._id)
        question_id = report.question.id if report and report.question else ""
        answers = [(question_id, inbox.answers[question_id])] if question_id in inbox.answers else []
        seen = self._state.children[self._id].messages
        unseen = [] if isinstance(self._task, Stop) else [m for m in inbox.steering if m.message_id not in seen]
        return [*answers, *((None, message.but(passed_down=True, superseded=False)) for message in unseen)]

    def _hand_over_messages(self) -> list[tuple[str | None, ops.Incoming]]:
        """What each will settle is shown no longer, so that its sender does not see the old state."""
        state, messages, report = self._state, self._messages(), approvals.report_of(self._state, self._id)
        for question_id, message in messages:
            if question_id is None:
                state.children[self._id].messages.append(message.message_id)
            else:
                del state.inbox.answers[question_id]
            if report:
                report.is_answered = report.is_answered or question_id is not None
                report.question, report.pending = None, report.pending if question_id else ()
        return messages

    async def _pass_down(self, messages: list[tuple[str | None, ops.Incoming]]) -> None:
        for question_id, message in messages:
            await self._tell(self._id, names.PASS_DOWN, {"question_id": question_id, "message": ops.encoded(message)})

    async def _tell(self, turn_id: str, signal: str, payload: object) -> None:
        if not await tell(turn_id, signal, payload) and turn_id in self._state.children:
            self._state.children[turn_id].ended = True  # It was terminated, and so never said.

    async def _dismiss(self) -> None:
        approvals.forget_child(self._state, self._id)
        await self._board.announce()

    def _due(self) -> str | None:
        report = approvals.report_of(self._state, self._id)
        is_advising = isinstance(self._task, Stop) and not (report and report.stop)
        escalated = self._dispatcher.interrupted() and not is_advising
        cancel = names.INTERRUPT if self._state.inbox.gently else "cancel"
        wanted = cancel if self._dispatcher.cancelled() else "escalate" if escalated else None
        return None if wanted in self._state.children[self._id].passed_down else wanted

    def _is_answered(self) -> bool:
        """It has met a fault, which this turn shows as its own, and a person has answered."""
        report, inbox = approvals.report_of(self._state, self._id), self._state.inbox
        return bool(report and report.stop and (inbox.resume or inbox.superseded_by))

    async def _answer_its_stop(self) -> None:
        if not self._is_answered():
            return
        state, inbox = self._state, self._state.inbox
        resume, newer, inbox.resume, inbox.superseded_by = inbox.resume, inbox.superseded_by, None, None
        if resume is None:
            inbox.cancel, inbox.superseded = "a newer message came", escalation.superseded(str(newer))
            return
        stopped = [report for report in state.reports if report.stop]
        refusal = await amend(self._dispatcher, resume)  # Its limits are this turn's totals.
        for report in stopped:
            report.stop = report.stop.adding(refusal) if refusal and report.stop else None
        try:
            await self._board.announce()
        finally:
            for report in () if refusal else stopped:
                await self._tell(report.turn_id, "resume", resume.model_dump(exclude_defaults=True, exclude={"limits"}))


async def detach_children(state: State) -> None:
    """Before continuing as new, which would otherwise cancel them."""
    for turn_id in sorted(state.children):
        if not state.children[turn_id].detached:
            state.children[turn_id].detached = True
            await tell(turn_id, names.DETACH, None)


async def cancel_children(state: State) -> None:
    """Temporal does this for those that the present run started."""
    for turn_id in sorted(state.children):
        if state.children[turn_id].detached:
            await tell(turn_id, "cancel", {"reason": "its parent has ended"})
