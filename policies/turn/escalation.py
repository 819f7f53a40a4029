"""Decides who hears of a stop, and what they can do next."""

from enum import Enum, auto

from headway._types.settings import Settings
from headway._types.turn import STOPPED, Status, Stop, StopCode, Turn
from headway.policies import wording
from headway.policies.turn import budgets

# Guidance can fix these stops. A manager cannot grant a budget, fix a key, or find out whether a write happened.
_FIXED_BY_GUIDANCE = {
    StopCode.LOOP_DETECTED,
    StopCode.DEGENERATE_OUTPUT,
    StopCode.OUTPUT_TRUNCATED,
    StopCode.AGENT_BLOCKED,
    StopCode.TOOL_BLOCKED,
    StopCode.ESCALATION_REQUESTED,
}


# Resuming from these stops without guidance would send the model the request that just went wrong.
_NEEDS_GUIDANCE = {
    StopCode.LOOP_DETECTED,
    StopCode.DEGENERATE_OUTPUT,
    StopCode.OUTPUT_TRUNCATED,
    StopCode.AGENT_BLOCKED,
    StopCode.HOOK_BLOCKED,
}


class Route(Enum):
    BLOCK = auto()
    MANAGER = auto()
    PERSON = auto()


def route(stop: Stop, settings: Settings, asked: bool, consultations: int) -> Route:
    """Decides whether a stop blocks the turn, goes to its manager, or goes to a person."""
    by_setting = settings.on_stuck == "escalate" and stop.code is not StopCode.INTERNAL_ERROR
    if not (asked or by_setting or stop.code is StopCode.ESCALATION_REQUESTED):
        return Route.BLOCK
    if settings.manager and stop.code in _FIXED_BY_GUIDANCE and consultations < settings.limits.max_escalations:
        return Route.MANAGER
    return Route.PERSON


def superseded(newer: str, *evidence: str) -> Stop:
    return Stop(code=StopCode.SUPERSEDED, reason=f"the conversation went on with {newer}", evidence=evidence)


def guidance(stop: Stop, given: str | None) -> str:
    """Gives what the model is told on `resume`: the person's guidance, or a default if the stop needs some."""
    text = (given or "").strip()
    if not text and stop.code in _NEEDS_GUIDANCE:
        return wording.RESUMED
    return text


def after_manager(stop: Stop, manager: str, answer: Turn) -> str | Stop:
    """Gives the manager's guidance, or the stop that remains if the manager could not help."""
    if answer.status is Status.COMPLETED:
        return f"Guidance from {manager}: {answer.output}"
    if answer.stop and answer.stop.code is StopCode.OUTCOME_UNKNOWN:
        return answer.stop.adding(f"in the turn {answer.turn_id} of {manager}, asked about: {stop.reason}")
    return stop.adding(f"{manager} could not help: {answer.stop.reason if answer.stop else answer.status}")


def next_signal(turn: Turn) -> tuple[str, dict[str, object]] | None:
    """The signal that moves a turn on, with an example of its payload."""
    if turn.pending:
        return "approve", {"call_id": turn.pending[0].id}
    if turn.status is Status.AWAITING_INPUT:
        return "answer", {"text": "Your answer."}
    if turn.stop is None or turn.status not in STOPPED:
        return None
    match turn.stop.code:
        case StopCode.LIMIT_REACHED if budgets.is_its_stop(turn.stop):
            return "resume", {}
        case StopCode.LIMIT_REACHED:
            spent = turn._spent
            doubled = {
                "max_steps": 2 * spent.steps,
                "max_total_tokens": 2 * spent.total_tokens,
                "max_cost_usd": spent.cost_usd and round(2 * spent.cost_usd, 4),
            }
            name = turn.stop.evidence[0]
            return "resume", {"limits": {name: doubled.get(name)}}
        case StopCode.PROVIDERS_EXHAUSTED | StopCode.INTERNAL_ERROR:
            return "resume", {}
        case StopCode.CONTEXT_OVERFLOW | StopCode.CONTENT_POLICY | StopCode.DEGENERATE_OUTPUT:
            return "resume", {"model": "provider/model"}
        case StopCode.OUTCOME_UNKNOWN:
            # People paste this guidance unchanged. If it said that the write failed, the model might pay twice.
            return "resume", {"guidance": "Check whether the write happened, and say so here."}
    return "resume", {"guidance": "What to do differently."}
