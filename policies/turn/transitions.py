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


def awaiting(stop: bool, approval: bool, answer: bool) -> Status:
    """Picks the status for what a turn waits for. Sub-agents that work side by side may need all three at once."""
    if stop:
        return Status.BLOCKED
    if approval:
        return Status.AWAITING_APPROVAL
    if answer:
        return Status.AWAITING_INPUT
    return Status.RUNNING
