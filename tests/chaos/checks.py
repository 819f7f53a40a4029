"""What must hold after a run. It is judged from the tools' journal, the providers' logs, Temporal and plain SQL."""

import json
from collections import Counter, defaultdict
from itertools import pairwise

from tests.chaos import staged_checks
from tests.chaos.jobs import POISONED, THROTTLED, WAITING
from tests.chaos.model import WRITES, place_of
from tests.rig import is_well_formed

REQUESTS_A_STEP = 18  # The documented bound for two models.
STARTS_A_CALL = 3
LISTINGS_A_MESSAGE = 0.5  # For 90 s after a store outage every turn may list, which is much of a short run.


def every_message_is_answered_once(seen):
    yield from (f"{turn_id} is still running" for turn_id in seen.running)
    for job in seen.people.jobs:
        if job.ended is None:
            yield f"{job.name} never ended"
        elif len(job.turn_ids) != 1:
            yield f"{job.name} became {len(job.turn_ids)} turns"
        elif job.ended.status == "COMPLETED":
            if job.ended.output != f"finished {job.name}":
                yield f"{job.name} was answered with {job.ended.output!r}"
        elif job.ended.status != "CANCELLED" or not (job.cancelled or job.ended.stop.code == "SUPERSEDED"):
            yield f"{job.name} was lost: {job.ended.status} {job.ended.stop}"


def no_client_call_fails(seen):
    yield from seen.people.errors
    yield from seen.outsiders.errors
    if seen.deletions:
        yield from seen.deletions.errors


def no_write_runs_twice(seen):
    for what, starts in seen.starts_by_call.items():
        tool = seen.tool_of(what)
        if tool in (*WRITES, "payment", "deferred"):
            is_too_often = len(starts) > 1
        else:
            is_too_often = len(starts) - _cut_by_a_deploy(seen, starts) > STARTS_A_CALL
        if is_too_often:
            yield f"the {tool} {what} ran {len(starts)} times"
        # A read that dies in a local activity leaves no history, so after a steer the model may ask for it anew.
        elif tool != "read" and len({start.key for start in starts}) > 1:
            yield f"{what} got different keys"


def _cut_by_a_deploy(seen, starts):
    """How many starts were on a worker that had been sent SIGTERM by the time of the next start."""
    return sum("stopped" in seen.timeline.kinds(start.pid, start.at, after.at) for start, after in pairwise(starts))


def no_call_runs_unapproved(seen):
    for start in seen.runs:
        tool = seen.tool_of(start.what)
        needs_approval = tool == "approved" or (tool == "tightened" and start.deploy != 1)
        if needs_approval and start.what not in seen.people.approved:
            yield f"the {tool} call {start.what} ran unapproved"


def every_request_is_sound(seen):
    ran = {start.what for start in seen.runs}
    for request in seen.requests:
        if not is_well_formed(request):
            yield f"request {request.number} parts a call from its result"
        sent = Counter(text for text in request.user_messages if "job-" in text and "is now known" not in text)
        yield from (f"request {request.number} holds {text} {n} times" for text, n in sent.items() if n > 1)
        claimed = {result.split()[1] for result in request.results if result.startswith("did ")}
        yield from (f"request {request.number} has a result of {what}, which never ran" for what in claimed - ran)


def requests_are_bounded(seen):
    conversations = {job.name: job.conversation for job in seen.people.jobs}
    for (name, step), count in Counter(map(place_of, seen.requests)).items():
        resumes = seen.people.resumes[conversations.get(name.partition("/")[0])] if name else 0
        if name and count > REQUESTS_A_STEP * (1 + resumes) + seen.blows:
            yield f"step {step} of {name} took {count} requests"


def order_is_kept_and_no_steering_message_is_lost(seen):
    said = defaultdict(list)
    for conversation, _, kind, body in seen.records:
        if kind == "message":
            said[conversation].append(json.loads(body)["text"])
    for conversation, sent in seen.people.sent.items():
        if (ran := [text for text in said[conversation] if text in sent]) != [text for text in sent if text in ran]:
            yield f"{conversation} was sent {sent}, and ran {ran}"
    for job in seen.people.jobs:
        if job.note and (times := said[job.conversation].count(job.note)) != 1:
            yield f"{job.note} is in its conversation {times} times"


def each_outcome_of_a_wait_comes_once(seen):
    for job in (job for job in seen.people.jobs if job.name.startswith(WAITING)):
        results = [text for kind, text in seen.transcript(job.conversation) if kind == "result"]
        accepted = seen.outsiders.accepted.get(job.name, 0)
        # A `complete` whose answer was lost is sent again, and so may have taken effect without saying so.
        if not accepted <= (taken := results.count(f"did {job.name}/1")) <= 1:
            yield f"{job.name} had {accepted} results accepted, and {taken} taken"
        wake_ups = sum(text.startswith("Slept for") for text in results)
        if wake_ups > 1 or (not wake_ups and any(text.startswith("Still sleeping") for text in results)):
            yield f"{job.name} was woken {wake_ups} times"


def the_store_agrees_with_temporal(seen):
    yield from (f"the store has {row.id} as {row.phase}" for row in seen.turns if row.phase not in ("ended", "joined"))
    stored = {row.id: json.loads(row.view) for row in seen.turns}
    for ended in filter(None, (job.ended for job in seen.people.jobs)):
        view = stored.get(ended.turn_id, {"status": "CANCELLED", "output": None})  # It was cancelled before it opened.
        if (view["status"], view["output"]) != (ended.status, ended.output):
            yield f"{ended.turn_id} is {ended.status} in Temporal, and {view['status']} in the store"


def nothing_stays_blocked_that_time_would_fix(seen):
    for turn in seen.people.stops:
        if turn.message_id.startswith((POISONED, THROTTLED)):  # These have checks of their own.
            continue
        waits_in_vain = turn.stop.code == "PROVIDERS_EXHAUSTED" and turn.agent != "default"  # Its model only blips.
        if waits_in_vain or turn.stop.code == "INTERNAL_ERROR":
            yield f"{turn.message_id} stopped with {turn.stop.code}: {turn.stop.reason}"
    for turn, living in seen.people.left_alone:
        for entry in seen.entries("ended"):
            if entry.pid in living and f'"{entry.what}"' in turn.stop.reason.replace("'", '"'):
                yield f"{turn.message_id} stayed stopped, though a living worker had finished {entry.what}"


def the_budget_holds(seen):
    if not seen.people.budgets:
        return
    budgeted = {row.id for row in seen.turns if json.loads(row.view).get("labels")}
    rows = [json.loads(body) for _, turn_id, kind, body in seen.records if kind == "response" and turn_id in budgeted]
    counts = ("input_tokens", "output_tokens", "estimated_tokens")
    spent = [sum(row["asked"]["spent"][name] for name in counts) for row in rows if row["asked"]]
    is_final = all(job.ended for job in seen.people.jobs)  # A run that timed out never took the last reading.
    if is_final and (total := seen.people.budgets[-1].total_tokens) != sum(spent):
        yield f"the budget was charged {total} tokens, and its turns spent {sum(spent)}"
    in_flight = sum(sorted(spent)[-sum(job.budgeted for job in seen.people.jobs) :])  # One request for each, at most.
    for budget in seen.people.budgets:
        if budget.total_tokens > budget.max_total_tokens + in_flight:
            yield f"the budget of {budget.max_total_tokens} tokens went to {budget.total_tokens}"


def workers_seldom_list(seen):
    if seen.staged and seen.listings > LISTINGS_A_MESSAGE * seen.messages:
        yield f"the workers made {seen.listings} visibility calls for {seen.messages} messages"


def workers_share_no_temporary_folder(seen):
    """This checks the rig. Workers that share the folder can see each other's lock files, which hides lost leases."""
    folders = Counter(entry.what for entry in seen.entries("booted"))
    yield from (f"{count} workers had {folder}" for folder, count in folders.items() if count > 1)


CHECKS = [
    every_message_is_answered_once,
    no_client_call_fails,
    no_write_runs_twice,
    no_call_runs_unapproved,
    every_request_is_sound,
    requests_are_bounded,
    order_is_kept_and_no_steering_message_is_lost,
    each_outcome_of_a_wait_comes_once,
    the_store_agrees_with_temporal,
    nothing_stays_blocked_that_time_would_fix,
    the_budget_holds,
    workers_seldom_list,
    workers_share_no_temporary_folder,
    *staged_checks.CHECKS,
]
