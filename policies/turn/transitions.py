"""The statuses that a turn can move between. The diagram in the docs is checked against this."""

from headway._types.turn import Status

_Q, _R, _A, _B, _E = Status.QUEUED, Status.RUNNING, Status.AWAITING_APPROVAL, Status.BLOCKED, Status.ESCALATED
_I = Status.AWAITING_INPUT

MOVES: dict[tuple[Status, Status], str] = {
    (_Q, _R): "earlier turns have ended",
    (_Q, _B): "a stop",
    (_Q, _E): "escalate",
    (_Q, Status.COMPLETED): "a duplicate",
    (_R, _A): "a call needs approval",
    (_R, _B): "a stop",
    (_R, _E): "escalate",
    (_R, Status.COMPLETED): "an answer",
    (_R, _I): "ask_user",
    (_A, _R): "approve, deny, steer",
    (_A, _I): "a sub-agent has asked",
    (_I, _R): "answer, steer",
    (_I, _A): "a sub-agent needs approval",
    (_I, _B): "a fault",
    (_I, _E): "escalate",
    (_B, _I): "resume",
    (_A, _B): "a fault",
    (_A, _E): "escalate",
    (_B, _Q): "resume",
    (_B, _R): "resume, a late result",
    (_B, _A): "resume",
    (_B, _E): "escalate",
    (_E, _Q): "resume",
    (_E, _R): "resume, a late result",
    (_E, _B): "a fault",
}
FROM_ANY_OPEN = (Status.CANCELLED, Status.FAILED)


class IllegalMove(Exception):
    pass


def check(before: Status, after: Status) -> None:
    if before.ended or not (before is after or after in FROM_ANY_OPEN or (before, after) in MOVES):
        raise IllegalMove(f"a turn cannot go from {before} to {after}")


def awaiting(stop: bool, approval: bool, answer: bool) -> Status:
    """Sub-agents that work side by side may need all three at once."""
    return _B if stop else _A if approval else _I if answer else _R
