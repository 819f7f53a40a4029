"""What follows from a tool's effect when something goes wrong, and from the way that a sub-agent ended."""

from collections.abc import Iterable, Sequence

from headway._types.operations import CallResult
from headway._types.settings import Effect
from headway._types.turn import Stop, StopCode, Turn
from headway.policies import wording

MAX_DEATHS = 3  # This bounds a call, or a function of the application's, that kills its worker.


def may_repeat(effect: Effect) -> bool:
    """Whether a call that was cut short can be started again without knowing what became of it."""
    return effect != "write"


def matters_late(effect: Effect) -> bool:
    """Says whether a late result is worth keeping. That of a read or a poll is of no use once the call is given up."""
    return effect in ("write", "idempotent")


def lost_track(call_id: str, preview: str, effect: Effect, why: str, runs: int) -> tuple[str, CallResult]:
    """What the model and the workflow are told of a call whose result never came."""
    ran = CallResult(runs=max(runs, 1), unknown=(call_id,))
    if effect != "write":
        return f"Error: {why}", ran
    stop = Stop(code=StopCode.OUTCOME_UNKNOWN, reason=f"{preview} may or may not have happened: {why}")
    return f"{wording.MAY_HAVE_HAPPENED} Cause: {why}.", ran.but(stop=stop)


def with_writes_in_flight(stop: Stop | None, writes: Sequence[str]) -> Stop | None:
    """Gives the stop of a turn that is ending, with a warning that any writes still running may have happened."""
    if not writes:
        return stop
    reason = f"{', '.join(writes[:5])} may or may not have happened: it was running when the turn ended"
    return stop.adding(reason) if stop else Stop(code=StopCode.OUTCOME_UNKNOWN, reason=reason)


def stop_for_parent(child: Turn, preview: str) -> Stop | None:
    """Gives the stop that a sub-agent passes to its parent, if a write may have happened or a hook blocked it.

    Any other failure is only reported to the parent's model.
    """
    if not child.status.ended or (child.stop and child.stop.code is StopCode.SUPERSEDED):
        stop = Stop(code=StopCode.OUTCOME_UNKNOWN, reason=f"{preview} was terminated, perhaps during a write")
    elif child.stop and child.stop.code in (StopCode.OUTCOME_UNKNOWN, StopCode.HOOK_BLOCKED):
        stop = child.stop
    else:
        return None
    return stop.adding(f"in the sub-agent's turn {child.turn_id}")


def gravest(stops: Iterable[Stop]) -> Stop | None:
    """Picks the stop to report. A write that may have happened matters more than anything else that went wrong."""
    return min(stops, key=lambda stop: stop.code is not StopCode.OUTCOME_UNKNOWN, default=None)
