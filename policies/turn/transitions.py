"""The statuses that a turn can move between. The diagram in the docs is checked against this."""

from headway._types.turn import Status

MOVES: dict[tuple[Status, Status], str] = {
    (Status.QUEUED, Status.RUNNING): "earlier turns have ended",
    (Status.QUEUED, Status.BLOCKED): "a stop",
    (Status.QUEUED, Status.ESCALATED): "escalate",
    (Status.QUEUED, Status.COMPLETED): "a duplicate",
    (Status.RUNNING, Status.AWAITING_APPROVAL): "a call needs approval",
    (Status.RUNNING, Status.BLOCKED): "a stop",
    (Status.RUNNING, Status.ESCALATED): "escalate",
    (Status.RUNNING, Status.COMPLETED): "an answer",
    (Status.RUNNING, Status.AWAITING_INPUT): "ask_user",
    (Status.RUNNING, Status.WAITING): "sleep, Deferred",
    (Status.WAITING, Status.RUNNING): "a result, the time, a message",
    (Status.WAITING, Status.AWAITING_APPROVAL): "another call needs approval",
    (Status.WAITING, Status.AWAITING_INPUT): "a sub-agent has asked",
    (Status.WAITING, Status.BLOCKED): "a fault",
    (Status.WAITING, Status.ESCALATED): "escalate",
    (Status.AWAITING_APPROVAL, Status.WAITING): "another call waits",
    (Status.AWAITING_INPUT, Status.WAITING): "a sub-agent waits",
    (Status.BLOCKED, Status.WAITING): "resume",
    (Status.AWAITING_APPROVAL, Status.RUNNING): "approve, deny, steer",
    (Status.AWAITING_APPROVAL, Status.AWAITING_INPUT): "a sub-agent has asked",
    (Status.AWAITING_INPUT, Status.RUNNING): "answer, steer",
    (Status.AWAITING_INPUT, Status.AWAITING_APPROVAL): "a sub-agent needs approval",
    (Status.AWAITING_INPUT, Status.BLOCKED): "a fault",
    (Status.AWAITING_INPUT, Status.ESCALATED): "escalate",
    (Status.BLOCKED, Status.AWAITING_INPUT): "resume",
    (Status.AWAITING_APPROVAL, Status.BLOCKED): "a fault",
    (Status.AWAITING_APPROVAL, Status.ESCALATED): "escalate",
    (Status.BLOCKED, Status.QUEUED): "resume",
    (Status.BLOCKED, Status.RUNNING): "resume, a late result",
    (Status.BLOCKED, Status.AWAITING_APPROVAL): "resume",
    (Status.BLOCKED, Status.ESCALATED): "escalate",
    (Status.ESCALATED, Status.QUEUED): "resume",
    (Status.ESCALATED, Status.RUNNING): "resume, a late result",
    (Status.ESCALATED, Status.BLOCKED): "a fault",
}
FROM_ANY_OPEN = (Status.CANCELLED, Status.FAILED)


class IllegalMove(Exception):
    pass


def check(before: Status, after: Status) -> None:
    if before.ended or not (before is after or after in FROM_ANY_OPEN or (before, after) in MOVES):
        raise IllegalMove(f"a turn cannot go from {before} to {after}")


def awaiting(stop: bool, approval: bool, answer: bool, is_idle: bool = False) -> Status:
    """Picks the status for what a turn waits for. Sub-agents that work side by side may need all of these at once."""
    if stop:
        return Status.BLOCKED
    if approval:
        return Status.AWAITING_APPROVAL
    if answer:
        return Status.AWAITING_INPUT
    return Status.WAITING if is_idle else Status.RUNNING
