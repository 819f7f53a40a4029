"""Hands a request or a tool call to a worker, and sleeps while that worker has it parked.

`headway/_store/ledger/work.py` explains the protocol. Here it comes to this: dispatch the work, and dispatch it again
whenever a wake-up brings no result. The store makes that safe.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from temporalio import workflow

from headway._types import operations as ops
from headway._types.operations import Operation, Out
from headway._types.text import code_span
from headway.policies.backoff import Backoff
from headway.workflows.dispatch import Dispatcher, Ended, Fault, Retries, Rollover, Unanswered
from headway.workflows.state import read

Given = TypeVar("Given", ops.ModelRequest, ops.RunTool)

# Dispatching again on a timer matters only if the store has lost the wake-up, as after a restore.
_LOOKS = Backoff(120, 3600)
_WIND_DOWN_SECONDS = 2  # How long withdrawn work has to report what it spent.


class Assignment(Generic[Given, Out]):
    """One piece of work. It is cut short once `give_up` comes true, and goes on unharmed through a rollover."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        operation: Operation[Given, Out],
        given: Given,
        summary: str,
        give_up: Callable[[], bool],
    ) -> None:
        self._dispatcher = dispatcher
        self._inbox = dispatcher.state.inbox
        self._operation: Operation[Given, Out] = operation
        self._given: Given = given
        self._summary = summary
        self._give_up = give_up
        self._has_outbox = dispatcher.state.settings.rules >= 2
        self._is_over = False

    async def result(self, seconds: float) -> Out:
        """Gives the work's result. `seconds` is the longest that the work itself may take."""
        if not self._has_outbox:
            return read(self._operation.gives, await self._until_answered(seconds))
        withdrawing = asyncio.create_task(self._withdraw_if_given_up())
        try:
            answer = await self._until_answered(seconds)
        except Exception:  # Not `finally`, which also runs when a workflow is dropped from memory, and must not wait.
            await self._settle(withdrawing)
            raise
        await self._settle(withdrawing)
        return read(self._operation.gives, answer)

    async def _settle(self, withdrawing: "asyncio.Task[None]") -> None:
        """Ends the task that would withdraw the work, and waits for any withdrawal that it has begun."""
        self._is_over = True
        await withdrawing

    async def _until_answered(self, seconds: float) -> Any:
        dispatcher = self._dispatcher
        name = self._given.name
        retries = Retries(dispatcher, self._operation.name, self._give_up)
        looks = 0
        while not (result := self._inbox.ended_calls.pop(name, None)):
            self._inbox.failed_work.pop(name, None)
            nudges = self._inbox.nudges
            answer = await dispatcher.remote(self._operation, self._given, self._summary, seconds, self._give_up)
            if not answer.get("parked"):
                self._inbox.ended_calls.pop(name, None)
                return answer
            await self._sleep(_LOOKS.after(looks), nudges)
            looks += 1
            if not self._inbox.ended_calls.get(name):
                await self._prepare_to_dispatch_again(retries)
        return result

    async def _sleep(self, seconds: float, nudges: int) -> None:
        """Sleeps until a wake-up, a rollover or the time-out. Work that is given up gets a moment to report."""

        def is_woken() -> bool:
            return self._given.name in self._inbox.ended_calls or self._inbox.nudges != nudges

        with suppress(TimeoutError):  # The caller then dispatches the work again.
            await workflow.wait_condition(
                lambda: is_woken() or self._give_up() or self._dispatcher.unwinding,
                timeout=seconds,
                timeout_summary=code_span(f"running: {self._summary}", 180),
            )
        if self._has_outbox and self._give_up() and not is_woken():
            with suppress(TimeoutError):  # The turn goes on without the work's report.
                summary = code_span(f"stopping: {self._summary}", 180)
                await workflow.wait_condition(is_woken, timeout=_WIND_DOWN_SECONDS, timeout_summary=summary)

    async def _prepare_to_dispatch_again(self, retries: Retries) -> None:
        if self._give_up():
            self._dispatcher.interruption()
            raise Unanswered("it was interrupted")
        if self._dispatcher.unwinding:
            raise Rollover
        failure = self._inbox.failed_work.get(self._given.name)
        if not self._has_outbox:  # Under the older rules, only an activity can say how the work failed.
            self._given = self._given.but(may_park=self._given.name not in self._inbox.ended_calls)
        elif failure:
            await retries.after(failure)

    async def _withdraw_if_given_up(self) -> None:
        await workflow.wait_condition(lambda: self._is_over or self._give_up())
        if not self._is_over:
            # If the withdrawal fails, the worker still stops the work when the turn ends.
            with suppress(Ended, Fault, Rollover):
                await self._dispatcher.local(ops.WITHDRAW, ops.Withdraw(name=self._given.name), f"stop {self._summary}")
