"""The scripted model. A message names its job, and the job's plan decides each reply."""

import random
import time
from collections import deque

from headway.testing import bad_key, call, cut_stream, endless, error, outage, reply, throttled
from tests.chaos import jobs

WRITES = ("write", "approved", "tightened", "lossy")
TOOLS = ("read", "poll", "idempotent", *WRITES)
STAGED_TOOLS = ("long_write", "payment", "deferred")
FAULTS = [outage(), throttled(0.2), throttled(), cut_stream(), endless(), error(529, "Overloaded"), bad_key()]
WORTH_ANOTHER_TRY = ("Not run: the user", "Error: TimeoutError")


def plan_for(seed, job):
    """The job's calls: each a tool and its arguments. Job 0 always kills its worker in a write."""
    chance = random.Random(f"{seed} {job}")
    if job == "job-0":
        return [("write", {"what": "job-0/0", "fatal": True})]
    if not job.removeprefix("job-")[0].isdigit():
        return _staged_plan(job, chance)
    steps = []
    for n, tool in enumerate(chance.choices([*TOOLS, *["child"] * (job.count("/") < 2)], k=chance.randint(0, 4))):
        slow = chance.choice([0, 0, 0, 0.3, 1.5])
        steps.append((tool, {"task": f"{job}/{n}"} if tool == "child" else {"what": f"{job}/{n}", "seconds": slow}))
    return steps


def _staged_plan(job, chance):
    if job.startswith(jobs.LONG_WRITE):
        return [("long_write", {"what": f"{job}/0", "seconds": round(chance.uniform(8, 15), 1)})]
    if job.startswith(jobs.OUTAGE_WRITE):
        # It must still be running after it has been parked, the store has restarted, and `reconcile` has been asked.
        return [("long_write", {"what": f"{job}/0", "seconds": round(chance.uniform(20, 24), 1)})]
    if job.startswith(jobs.TWO_OPERATORS):
        return [("payment", {"what": f"{job}/{n}"}) for n in range(2)]
    if job.startswith(jobs.WAITING):
        nap = {"seconds": round(chance.uniform(2, 12), 1), "reason": f"{job}/0"}
        return [("sleep", nap), ("deferred", {"what": f"{job}/1"})]
    if job.startswith(jobs.BEFORE_DELETE):
        return [("read", {"what": f"{job}/0", "seconds": 1.5})]
    return []


def place_of(request):
    """The job that a request is for, and how many of its calls are behind it."""
    job, done = None, 0
    for message in request.messages:
        content = message["content"]
        for block in content if isinstance(content, list) else [{"type": message["role"], "text": content}]:
            if block["type"] in ("user", "text") and block["text"].startswith("job-"):
                job, done = block["text"], 0
            elif block["type"] in ("tool", "tool_result"):
                done += not str(block.get("text") or block.get("content")).startswith(WORTH_ANOTHER_TRY)
    return job, done


class Model:
    def __init__(self, seed, fault_rate):
        self.down = False
        self.limit = None  # Requests a second.
        self._seed, self._fault_rate, self._chance = seed, fault_rate, random.Random(seed)
        self._served = deque()

    def __call__(self, request):
        if self.down:
            return error(503, "Service unavailable.")
        while self._served and self._served[0] < time.monotonic() - 1:
            self._served.popleft()
        if len(self._served) >= (self.limit or float("inf")):
            return throttled()
        self._served.append(time.monotonic())
        if self._chance.random() < self._fault_rate:
            return self._chance.choice(FAULTS)
        job, done = place_of(request)
        plan = plan_for(self._seed, job) if job else ()
        return call(plan[done][0], **plan[done][1]) if done < len(plan) else reply(f"finished {job}", pause=0.02)


class BrieflyThrottledModel(Model):
    """Answers each job's first request with a 429 that asks for a second's wait, and has no other fault."""

    def __init__(self, seed):
        super().__init__(seed, fault_rate=0)
        self._throttled = set()

    def __call__(self, request):
        job, _ = place_of(request)
        if job in self._throttled:
            return super().__call__(request)
        self._throttled.add(job)
        return throttled(1)
