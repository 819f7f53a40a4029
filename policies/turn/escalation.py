"""Decides who hears of a stop, and what they can do next."""

from enum import Enum, auto

from headway._types.settings import Settings
from headway._types.turn import Status, Stop, StopCode, Turn

# Words can fix these. A manager cannot grant a budget, fix a key, or find out whether a write happened.
_FIXED_BY_GUIDANCE = {
    StopCode.LOOP_DETECTED,
    StopCode.DEGENERATE_OUTPUT,
    StopCode.OUTPUT_TRUNCATED,
    StopCode.AGENT_BLOCKED,
    StopCode.TOOL_BLOCKED,
    StopCode.ESCALATION_REQUESTED,
}


class Route(Enum):
    BLOCK = auto()
    MANAGER = auto()
    PERSON = auto()


def route(stop: Stop, settings: Settings, asked: bool, consultations: int) -> Route:
    if not (asked or stop.code is StopCode.ESCALATION_REQUESTED or settings.on_stuck == "escalate"):
        return Route.BLOCK
    if settings.manager and stop.code in _FIXED_BY_GUIDANCE and consultations < settings.limits.max_escalations:
        return Route.MANAGER
    return Route.PERSON


def next_signal(turn: Turn) -> tuple[str, dict[str, object]] | None:
    """The signal that moves a turn on, with an example of its payload."""
    if turn.pending:
        return "approve", {"call_id": turn.pending[0].id}
    if turn.stop is None or turn.status not in (Status.BLOCKED, Status.ESCALATED):
        return None
    match turn.stop.code:
        case StopCode.LIMIT_REACHED:
            spent = turn.usage + turn.subagent_usage
            more = {
                "max_steps": 2 * spent.steps,
                "max_total_tokens": 2 * spent.total_tokens,
                "max_cost_usd": spent.cost_usd and round(2 * spent.cost_usd, 4),
            }
            name = turn.stop.evidence[0]
            return "resume", {"limits": {name: more.get(name)}}
        case StopCode.PROVIDERS_EXHAUSTED:
            return "resume", {}
        case StopCode.CONTEXT_OVERFLOW | StopCode.CONTENT_POLICY | StopCode.DEGENERATE_OUTPUT:
            return "resume", {"model": "provider/model"}
        case StopCode.OUTCOME_UNKNOWN:
            return "resume", {"guidance": "I checked: it did not happen."}
    return "resume", {"guidance": "What to do differently."}
