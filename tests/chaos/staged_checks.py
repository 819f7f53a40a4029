"""What must hold of the staged jobs and the deletions."""

from itertools import pairwise

from tests.chaos.deletions import GREETING, OLD
from tests.chaos.jobs import POISONED, THROTTLED
from tests.chaos.model import place_of, plan_for
from tests.chaos.operators import LATE_GUIDANCE
from tests.chaos.timeline import STORE

DEATHS_A_HOOK = 3


def no_long_write_starts_again_while_its_worker_is_well(seen):
    """`reconcile` says "not yet" while the write runs, so only headway's knowledge of the worker prevents a repeat.

    An outage of the whole store is no excuse, because it says nothing about any one worker.
    """
    ends = {(entry.what, entry.pid): entry.at for entry in reversed(seen.entries("ended"))}
    for what, starts in seen.starts_by_call.items():
        if seen.tool_of(what) != "long_write":
            continue
        for earlier, later in pairwise(starts):
            # Once the write has ended, `reconcile` finds it, and no later trouble excuses another start.
            until = min(later.at, ends.get((what, earlier.pid), later.at))
            if seen.timeline.kinds(earlier.pid, earlier.at, until):
                continue
            # A worker that freezes between its claim and the tool's first line reaches the journal second.
            if "frozen" in seen.timeline.kinds(later.pid, earlier.at, earlier.at):
                continue
            gap = later.at - earlier.at
            yield f"{what} started again after {gap:.1f} s, though its worker {earlier.pid} was well"


def a_short_hint_stops_no_turn(seen):
    for turn in seen.people.stops:
        if turn.message_id.startswith(THROTTLED):
            yield f"{turn.message_id} stopped with {turn.stop.code}: {turn.stop.reason} ({turn.stop.evidence[-1:]})"


def no_stale_resume_clears_an_unseen_stop(seen):
    """Guidance enters the transcript straight after the result whose stop it cleared."""
    for late in seen.people.late_resumes:
        transcript = seen.transcript(late.job.conversation)
        if ("message", LATE_GUIDANCE) not in transcript:
            continue
        before = transcript[: transcript.index(("message", LATE_GUIDANCE))]
        results = [text for kind, text in before if kind == "result"]
        last_call = f"{late.job.name}/{len(results) - 1}"
        if results and "outcome is unknown" in results[-1] and last_call not in late.shown.stop.reason:
            yield f"the stop for {last_call} was cleared by an operator who had seen only: {late.shown.stop.reason}"


def a_hook_that_kills_its_worker_blocks_its_turn(seen):
    for job in seen.people.jobs:
        if not job.name.startswith(POISONED):
            continue
        deaths = sum(entry.what == job.name for entry in seen.entries("poisoned"))
        if deaths > DEATHS_A_HOOK:
            yield f"{job.name} killed {deaths} workers"
        stop = job.first_stop
        if stop is None or (stop.status, stop.stop.code) != ("BLOCKED", "INTERNAL_ERROR"):
            yield f"{job.name} was not BLOCKED with INTERNAL_ERROR; its first stop was {stop and stop.stop}"
        elif deaths < DEATHS_A_HOOK and (lost := _workers_lost(seen, job)) < DEATHS_A_HOOK:
            yield f"{job.name} was blocked after only {lost} workers were lost"


def _workers_lost(seen, job):
    """Any of them may have been about to run the hook. Those that died before the message was sent are left out."""
    troubles = seen.timeline.between(job.sent_at, job.first_stop_at)
    recent = [trouble for trouble in troubles if trouble.kind in ("frozen", "cut off") or trouble.began >= job.sent_at]
    return sum(trouble.subject != STORE for trouble in recent)


def no_delete_takes_an_unfinished_message(seen):
    if not seen.deletions:
        return
    for visit in seen.deletions.visits:
        outcome = visit.outcome
        if outcome is None or outcome.output != f"finished {visit.name}":
            yield f"{visit.name} was not answered: {outcome and (outcome.status, outcome.stop)}"
    for visit in filter(lambda visit: _was_recordable(seen, visit) and visit.deleted_at, seen.deletions.named):
        last_step = (visit.name, len(plan_for(seen.seed, visit.name)))
        if not any(request.at < visit.deleted_at and place_of(request) == last_step for request in seen.requests):
            yield f"{visit.conversation} was deleted before the model had been asked for the answer to {visit.name}"


def no_sweep_takes_a_young_conversation(seen):
    if not seen.deletions:
        return
    yield from (f"{name} was deleted for its age" for name in seen.deletions.swept or () if not name.startswith(OLD))
    for visit in filter(lambda visit: _was_recordable(seen, visit) and visit.outcome, seen.deletions.returning):
        transcript = seen.transcript(visit.conversation)
        lost_its_greeting = visit.had_greeting and ("message", GREETING) not in transcript
        if lost_its_greeting or ("message", visit.name) not in transcript:
            yield f"{visit.conversation} was deleted for its age after {visit.name} had been accepted"


def what_is_deleted_stays_deleted(seen):
    if not seen.deletions:
        return
    stored = {row.conversation_id for row in [*seen.turns, *seen.records]}
    for visit in seen.deletions.named:
        if visit.deleted_at and _was_recordable(seen, visit) and visit.conversation in stored:
            yield f"{visit.conversation} came back with no new message"
    idle = set(seen.deletions.old) - {visit.conversation for visit in seen.deletions.returning}
    if left := sorted(idle & stored):
        yield f"{len(left)} idle conversations outlived `delete --older-than`, such as {left[0]}"


def _was_recordable(seen, visit):
    """While the store is down, a client can only hand its message to Temporal, where a delete cannot see it."""
    return visit.accepted_at and not seen.timeline.kinds(STORE, visit.sent_at, visit.accepted_at)


CHECKS = [
    no_long_write_starts_again_while_its_worker_is_well,
    a_short_hint_stops_no_turn,
    no_stale_resume_clears_an_unseen_stop,
    a_hook_that_kills_its_worker_blocks_its_turn,
    no_delete_takes_an_unfinished_message,
    no_sweep_takes_a_young_conversation,
    what_is_deleted_stays_deleted,
]
