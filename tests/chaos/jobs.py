"""The messages of a run. Most are drawn at random. The staged ones each set up one situation that chance would miss."""

import random
from dataclasses import dataclass, field

import headway

BACKLOG = "backlog"

# A staged job's name begins with one of these, and that decides its plan.
LONG_WRITE = "job-long-"
OUTAGE_WRITE = "job-outage-"
THROTTLED = "job-throttled-"
TWO_OPERATORS = "job-operators-"
POISONED = "job-poisoned-"
BEFORE_DELETE = "job-delete-"
WAITING = "job-waiting-"
RETURNING = "job-returning-"


@dataclass
class Job:
    name: str
    conversation: str
    agent: str
    budgeted: bool = False
    cue: str | None = None  # It is held back until the havoc gives this cue,
    delay: float = 0  # and for so many seconds more.
    is_staged: bool = False
    sent_at: float | None = None
    turn_ids: set = field(default_factory=set)
    cancelled: bool = False
    note: str | None = None  # A steering message.
    first_stop: headway.Turn | None = None
    first_stop_at: float | None = None
    ended: headway.Turn | None = None


def random_jobs(seed, turns, with_budgets):
    chance = random.Random(seed)
    shared = [f"talk-{n}" for n in range(turns // 8 + 1)]
    return [
        Job(
            name=f"job-{n}",
            conversation=chance.choice(shared) if n and chance.random() < 0.4 else f"alone-{n}",
            agent=chance.choice(["default", "default", "solo", "newcomer"]),
            budgeted=with_budgets and chance.random() < 0.3,
            cue=BACKLOG if n > 0 and chance.random() < 0.15 else None,
        )
        for n in range(turns)
    ]


def staged_jobs(turns, outage_cues):
    """Each has a conversation to itself. `outage_cues` are given shortly before the store goes down."""
    few = 2 + turns // 50
    jobs = [_staged(f"{POISONED}0", "poisoned", cue=POISONED)]
    jobs += [_staged(f"{LONG_WRITE}{n}", "solo", cue=f"{LONG_WRITE}{n}") for n in range(few)]
    jobs += [_staged(f"{TWO_OPERATORS}{n}", "solo", cue=f"{TWO_OPERATORS}{n}") for n in range(few)]
    # Spread out, so that every worker meets a 429 while other turns are on their way to the same model.
    jobs += [_staged(f"{THROTTLED}{n}", "impatient", cue=THROTTLED, delay=n) for n in range(3 * few)]
    for cue in outage_cues:
        jobs += [_staged(f"{cue}{n}", "solo", cue=cue) for n in range(3 * min(few, 3))]
    return jobs


def waiting_jobs(turns):
    """Each sleeps, and then waits for a result from outside."""
    return [_staged(f"{WAITING}{n}", "solo", cue=f"{WAITING}{n}") for n in range(4 + turns // 25)]


def _staged(name, agent, **when):
    return Job(name, conversation=name.replace("job-", "staged-"), agent=agent, is_staged=True, **when)
