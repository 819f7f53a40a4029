"""Decides what follows an activity that gave no answer."""

from enum import Enum, auto

from headway._types import temporal_names as names
from headway.policies.backoff import Backoff
from headway.policies.turn.limits import MAX_LOST_WORKERS

OUTAGE_PAUSES = Backoff(0.25, 60)
WORKER_PAUSES = Backoff(0.25, 10)
LONGEST_OUTAGE_SECONDS = 86400
HEARTBEAT_SLACK_SECONDS = 4  # A heartbeat that is this late has been missed.


class Next(Enum):
    AGAIN = auto()  # Dispatch it again, because its worker went away.
    ELSEWHERE = auto()  # Offer it to the task queue's other workers.
    WAIT = auto()
    GIVE_UP = auto()
    FAULT = auto()  # Trying again would only meet the same fault.
    END = auto()


def max_lost_dispatches(rules: int) -> int:
    """Bounds how often an activity that timed out is dispatched again.

    The bound is high because a missed heartbeat proves nothing, and the store counts the real deaths of claimed work.
    """
    return 50 if rules >= 2 else MAX_LOST_WORKERS


def after(
    failure: str | None, may_dispatch_again: bool, was_offered_to_all: bool, cancelling: bool, outage_seconds: float
) -> Next:
    """`failure` is the error's type, or None if the activity timed out or its worker stopped."""
    match failure:
        case names.FAULT:
            return Next.FAULT
        case names.TURN_ENDED:
            return Next.END
        case names.WRONG_WORKER if not was_offered_to_all:
            return Next.ELSEWHERE
        case names.WRONG_WORKER if cancelling:  # The right worker may never come, and `cancel` must work.
            return Next.GIVE_UP
        case names.WRONG_WORKER | names.UNREACHABLE:
            return Next.WAIT if outage_seconds < LONGEST_OUTAGE_SECONDS else Next.GIVE_UP
    return Next.AGAIN if may_dispatch_again else Next.GIVE_UP


def pause(failure: str | None, pauses: int) -> float:
    return (WORKER_PAUSES if failure == names.WRONG_WORKER else OUTAGE_PAUSES).after(pauses)
