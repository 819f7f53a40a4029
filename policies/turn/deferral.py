"""Decides how long a call may wait, what the end of a turn does to its waits, and how a later turn goes on."""

from typing import Any

from headway._types.deferred import DeferredCall
from headway._types.settings import Limits
from headway._types.stored import StoredTurn
from headway._types.turn import Status, StopCode, Turn
from headway.policies.turn import limits

MAX_REASON_CHARS = 500
MAX_DELIVERIES = 5  # The turns that may be started for one call, if each ends before it has taken the outcome.


def seconds_to_wait(wanted: float | None, turns_limits: Limits) -> float:
    longest = turns_limits.max_wait_seconds
    return longest if wanted is None else min(wanted, longest)


def job_of(top: StoredTurn) -> str:
    return top.spec.job_id or top.id


def cancels_its_job(ending: Turn) -> bool:
    """A turn that a newer message has replaced is CANCELLED too, but no one has asked for its job to stop."""
    is_superseded = ending.stop is not None and ending.stop.code is StopCode.SUPERSEDED
    return ending.status is Status.CANCELLED and not is_superseded


def request_like(turn: StoredTurn) -> dict[str, Any]:
    """The input, apart from its message, of a turn that is started as this one was."""
    spec = turn.spec
    return {
        "agent": spec.agent,
        **({} if turn.view.owner is None else {"owner": turn.view.owner}),
        "context": spec.context,
        "models": list(spec.chosen_models or ()),
        "labels": turn.view.labels,
        "budget": spec.budget,
        "limits": spec.chosen_limits,
        "on_stuck": spec.chosen_on_stuck,
    }


def continued_limits(own: Limits, earlier: Limits) -> Limits:
    """A turn that continues a job has the job's budgets, with any changes that a `resume` has made to them."""
    return own.but(**{name: getattr(earlier, name) for name in limits.BUDGETS})


def may_deliver(call: DeferredCall, message_id: str) -> bool:
    """Whether the turn with this message id is the one that is to deliver the call's outcome."""
    return call.state == "detached" and call.message_id == message_id
