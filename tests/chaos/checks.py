"""What must hold after a run, judged from the ledger, the providers' logs and Temporal alone."""

from collections import Counter, defaultdict

from tests.chaos.model import WRITES, place_of, plan_for
from tests.rig import is_well_formed

REQUESTS_A_STEP = 11  # The documented bound for two models.
STARTS_A_CALL = 3


def broken_promises(seed, jobs, ledger, requests, kills, still_running):
    yield from (f"{turn_id} is still running" for turn_id in still_running)
    for job in jobs:
        if job.ended is None:
            yield f"{job.name} never ended"
        elif len(job.turn_ids) != 1:
            yield f"{job.name} became {len(job.turn_ids)} turns"
        elif job.ended.status == "COMPLETED":
            if job.ended.output != f"finished {job.name}":
                yield f"{job.name} was answered with {job.ended.output!r}"
        elif job.ended.status != "CANCELLED" or not (job.cancelled or job.ended.stop.code == "SUPERSEDED"):
            yield f"{job.name} was lost: {job.ended.status} {job.ended.stop}"

    keys = defaultdict(list)
    for what, key in map(str.split, ledger):
        keys[what].append(key)
    for what, runs in keys.items():
        job, _, position = what.rpartition("/")
        tool = plan_for(seed, job)[int(position)][0]
        if len(runs) > (1 if tool in WRITES else STARTS_A_CALL):
            yield f"the {tool} {what} ran {len(runs)} times"
        if len(set(runs)) > 1:
            yield f"{what} got different keys"

    for request in requests:
        if not is_well_formed(request):
            yield f"request {request.number} parts a call from its result"
        sent = Counter(text for text in request.user_messages if text.startswith("job-"))
        yield from (f"request {request.number} holds {text} {n} times" for text, n in sent.items() if n > 1)
        claimed = {result.split()[1] for result in request.results if result.startswith("did ")}
        yield from (f"request {request.number} has a result of {what}, which never ran" for what in claimed - set(keys))

    resumes = {job.name: job.resumes for job in jobs}
    for (name, step), count in Counter(map(place_of, requests)).items():
        if count > REQUESTS_A_STEP * (1 + resumes[name.partition("/")[0]]) + kills:
            yield f"step {step} of {name} took {count} requests"
