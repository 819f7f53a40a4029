"""Runs a call until it ends. A long one is parked in its worker, and the turn sleeps until it is told."""

from collections.abc import Callable
from contextlib import suppress

from temporalio import workflow

from headway._types import operations as ops
from headway._types.text import code_span
from headway.policies.backoff import Backoff
from headway.policies.turn.call_plans import PlannedCall
from headway.workflows.dispatch import Dispatcher, Rollover

_LOOKS = Backoff(120, 3600)  # Looking matters only if every signal was lost.


async def run(
    dispatcher: Dispatcher, given: ops.RunTool, call: PlannedCall, give_up: Callable[[], bool]
) -> ops.CallResult:
    """The tool's own time-out bounds it."""
    inbox, looks, nudges = dispatcher.state.inbox, 0, 0

    def has_news() -> bool:
        return given.name in inbox.ended_calls or inbox.nudges != nudges or give_up() or dispatcher.unwinding

    while not (told := inbox.ended_calls.pop(given.name, None)):
        nudges = inbox.nudges
        ran = await dispatcher.remote(ops.RUN_TOOL, given, call.attempt.preview, call.contract.timeout, give_up)
        if not ran.parked:
            inbox.ended_calls.pop(given.name, None)
            return ran
        with suppress(TimeoutError):
            await workflow.wait_condition(
                has_news,
                timeout=_LOOKS.after(looks),
                timeout_summary=code_span(f"running: {call.attempt.preview}", 180),
            )
        looks += 1
        if not inbox.ended_calls.get(given.name):
            if give_up():
                dispatcher.interruption()
            if dispatcher.unwinding:
                raise Rollover
            given = given.but(may_park=given.name not in inbox.ended_calls)  # It failed, and an activity can say how.
    return told
