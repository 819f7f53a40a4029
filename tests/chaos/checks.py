"""What must hold after a run. It is judged from the tools' journal, the providers' logs, Temporal and plain SQL."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.chaos.model import WRITES, place_of, plan_for
from tests.chaos.people import People
from tests.rig import is_well_formed

REQUESTS_A_STEP = 18  # The documented bound for two models.
STARTS_A_CALL = 3


@dataclass
class Evidence:
    seed: int
    people: People
    journal: list  # Of (event, what, key, pid, deploy).
    requests: list
    blows: int
    running: list
    turns: list  # The store's, as (id, phase, view).
    records: list  # Its messages and requests, as (conversation, turn, kind, body).

    def tool_of(self, what):
        job, _, position = what.rpartition("/")
        return plan_for(self.seed, job)[int(position)][0]

    @property
    def runs(self):
        return [rest for event, *rest in self.journal if event == "began"]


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


def no_write_runs_twice(seen):
    keys = defaultdict(list)
    for what, key, *_ in seen.runs:
        keys[what].append(key)
    for what, runs in keys.items():
        if len(runs) > (1 if (tool := seen.tool_of(what)) in WRITES else STARTS_A_CALL):
            yield f"the {tool} {what} ran {len(runs)} times"
        elif len(set(runs)) > 1:
            yield f"{what} got different keys"


def no_call_runs_unapproved(seen):
    for what, _, _, deploy in seen.runs:
        needs_approval = (tool := seen.tool_of(what)) == "approved" or (tool == "tightened" and deploy != "1")
        if needs_approval and what not in seen.people.approved:
            yield f"the {tool} call {what} ran unapproved"


def every_request_is_sound(seen):
    ran = {what for what, *_ in seen.runs}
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
        resumes = seen.people.resumes[conversations[name.partition("/")[0]]] if name else 0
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


def the_store_agrees_with_temporal(seen):
    yield from (
        f"the store has {turn_id} as {phase}" for turn_id, phase, _ in seen.turns if phase not in ("ended", "joined")
    )
    stored = {turn_id: json.loads(view) for turn_id, _, view in seen.turns}
    for ended in filter(None, (job.ended for job in seen.people.jobs)):
        view = stored.get(ended.turn_id, {"status": "CANCELLED", "output": None})  # It was cancelled before it opened.
        if (view["status"], view["output"]) != (ended.status, ended.output):
            yield f"{ended.turn_id} is {ended.status} in Temporal, and {view['status']} in the store"


def nothing_stays_blocked_that_time_would_fix(seen):
    for turn in seen.people.stops:
        waits_in_vain = turn.stop.code == "PROVIDERS_EXHAUSTED" and turn.agent != "default"  # Its model only blips.
        if waits_in_vain or turn.stop.code == "INTERNAL_ERROR":
            yield f"{turn.message_id} stopped with {turn.stop.code}: {turn.stop.reason}"
    for turn, living in seen.people.left_alone:
        for event, what, _, pid, _ in seen.journal:
            if event == "ended" and int(pid) in living and f'"{what}"' in turn.stop.reason.replace("'", '"'):
                yield f"{turn.message_id} stayed stopped, though a living worker had finished {what}"


def the_budget_holds(seen):
    if not seen.people.budgets:
        return
    budgeted = {turn_id for turn_id, _, view in seen.turns if json.loads(view).get("labels")}
    rows = [json.loads(body) for _, turn_id, kind, body in seen.records if kind == "response" and turn_id in budgeted]
    counts = ("input_tokens", "output_tokens", "estimated_tokens")
    spent = [sum(row["asked"]["spent"][name] for name in counts) for row in rows if row["asked"]]
    if (total := seen.people.budgets[-1].total_tokens) != sum(spent):
        yield f"the budget was charged {total} tokens, and its turns spent {sum(spent)}"
    in_flight = sum(sorted(spent)[-sum(job.budgeted for job in seen.people.jobs) :])  # One request for each, at most.
    for budget in seen.people.budgets:
        if budget.total_tokens > budget.max_total_tokens + in_flight:
            yield f"the budget of {budget.max_total_tokens} tokens went to {budget.total_tokens}"


CHECKS = [
    every_message_is_answered_once,
    no_write_runs_twice,
    no_call_runs_unapproved,
    every_request_is_sound,
    requests_are_bounded,
    order_is_kept_and_no_steering_message_is_lost,
    the_store_agrees_with_temporal,
    nothing_stays_blocked_that_time_would_fix,
    the_budget_holds,
]
