"""Waits for a call whose result comes later: a question to the user, a sleep, or a result from outside.

All three follow the loop in `LaterResult.wait`. They differ in what the news is, and in what the deadline means.
"""

import asyncio
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from temporalio import workflow

from headway._types import operations as ops
from headway._types import temporal_names as names
from headway._types.observation import CallPosition
from headway._types.turn import Status, Stop, StopCode, Waiting
from headway.workflows.dispatch import Dispatcher, Ended
from headway.workflows.state import OwnQuestion, OwnWait
from headway.workflows.status import StatusBoard, tell

Outcome = TypeVar("Outcome")


class LaterResult(ABC, Generic[Outcome]):
    def __init__(self, dispatcher: Dispatcher, board: StatusBoard, slot: CallPosition) -> None:
        self._dispatcher = dispatcher
        self._state = dispatcher.state
        self._board = board
        self._slot = slot

    async def wait(self) -> Outcome | None:
        """Gives the call's outcome, or None if something else has ended the waiting first."""
        while self._has_news() or not self._is_diverted():
            if self._has_news():
                outcome = await self._take_news()
                if outcome is not None:
                    return outcome
                continue
            await self._board.announce()
            deadline, why = self._timer()
            is_in_time = await self._dispatcher.wait(
                lambda: self._has_news() or self._is_diverted(), deadline - workflow.time(), why
            )
            if not is_in_time:
                self._at_deadline()
        return None

    @abstractmethod
    def _has_news(self) -> bool:
        """Whether a signal has said that the outcome may be there."""

    @abstractmethod
    async def _take_news(self) -> Outcome | None:
        """Stores the outcome as the call's result. Gives None if there is none after all."""

    @abstractmethod
    def _is_diverted(self) -> bool: ...

    @abstractmethod
    def _timer(self) -> tuple[float, str]:
        """The deadline, and what the Temporal UI says of the timer."""

    @abstractmethod
    def _at_deadline(self) -> None: ...


class UsersAnswer(LaterResult[bool]):
    """The answer to `ask_user`. It comes as a signal or a message, and a turn that gets none in time fails."""

    async def ask(self) -> bool:
        """Returns whether the call has its answer. If not, the turn was escalated or steered first."""
        state = self._state
        if state.own_question is None:
            wanted = ops.ShowCall(slot=self._slot)
            question = await self._dispatcher.local(ops.READ_QUESTION, wanted, "read the question")
            deadline = workflow.time() + state.settings.limits.max_wait_seconds
            state.own_question = OwnQuestion(question=question, deadline=deadline)
        self._own = state.own_question
        answered = await self.wait()
        self._dispatcher.interruption()
        state.own_question = None
        state.inbox.answers.pop(self._own.question.id, None)
        return bool(answered)

    def _has_news(self) -> bool:
        return self._own.question.id in self._state.inbox.answers

    async def _take_news(self) -> bool | None:
        answers = self._state.inbox.answers
        answer = answers[self._own.question.id]
        wanted = ops.TakeAnswer(slot=self._slot, answer=answer)
        taken = await self._dispatcher.local(ops.TAKE_ANSWER, wanted, "take the answer")
        if not taken.is_new:  # The message has been used elsewhere.
            del answers[self._own.question.id]
            await self._board.report_to_parent()  # The parent stopped showing the question, and must show it again.
            return None
        if answer.turn_id:
            # This signal is not awaited, because the delay would let the sender still see the question that it has
            # answered. If the signal is lost, the answer's own turn finds out when it next checks the queue.
            asyncio.create_task(tell(answer.turn_id, names.WAKE, None))  # noqa: RUF006
        return True

    def _is_diverted(self) -> bool:
        return self._dispatcher.diverted()

    def _timer(self) -> tuple[float, str]:
        return self._own.deadline, "the user's answer"

    def _at_deadline(self) -> None:
        seconds = self._state.settings.limits.max_wait_seconds
        reason = f"max_wait_seconds reached: no one answered its question in {seconds:g} s"
        raise Ended(Status.FAILED, Stop(code=StopCode.LIMIT_REACHED, reason=reason))


class DeferredOutcome(LaterResult[ops.CallResult]):
    """The outcome of a sleep or a `Deferred`. The store says whether it is there; signals and the timer only prompt."""

    async def collect(self, outstanding: ops.Outstanding, preview: str) -> ops.CallResult:
        """Gives the call's result. If the waiting ends first, that result says that the call is still pending."""
        state = self._state
        self._name = str(self._slot)
        self._preview = preview
        if self._name not in state.own_waits:
            self._expect(outstanding)
        try:
            ran = await self.wait()
        except Ended:
            state.own_waits.pop(self._name, None)
            raise
        if ran is None:
            self._dispatcher.interruption()
            if state.inbox.steering:  # Its sender waits for this turn's answer, so no later call may hold that up.
                state.inbox.gives_way = True
            ran = await self._look(detach=True)
        state.own_waits.pop(self._name, None)
        return ran

    def _expect(self, outstanding: ops.Outstanding) -> None:
        if outstanding.seconds:
            shown = Waiting(reason=outstanding.reason, until=outstanding.until)
            self._state.own_waits[self._name] = OwnWait(shown=shown, deadline=workflow.time() + outstanding.seconds)
        else:
            self._at_deadline()

    async def _look(self, detach: bool) -> ops.CallResult:
        summary = f"{'go on without' if detach else 'collect'} {self._preview}"
        return await self._dispatcher.local(ops.COLLECT, ops.Collect(slot=self._slot, detach=detach), summary)

    def _has_news(self) -> bool:
        return self._name in self._state.inbox.ready

    async def _take_news(self) -> ops.CallResult | None:
        ready = self._state.inbox.ready
        ready.remove(self._name)  # First, so that a signal which comes during the look prompts another.
        try:
            ran = await self._look(detach=False)
        except Exception:
            self._at_deadline()  # After a `resume` or a rollover, the turn must look again.
            raise
        if ran.outstanding is None:
            return ran
        self._expect(ran.outstanding)
        return None

    def _is_diverted(self) -> bool:
        return self._dispatcher.interrupted() or self._state.is_wanted

    def _timer(self) -> tuple[float, str]:
        own = self._state.own_waits[self._name]
        return own.deadline, f"wait for {self._preview}: {own.shown.reason}"

    def _at_deadline(self) -> None:
        if not self._has_news():
            self._state.inbox.ready.append(self._name)
