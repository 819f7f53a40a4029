"""The scripted model. A message names its job, and the job's plan decides each reply."""

import random

from headway.testing import bad_key, call, cut_stream, endless, error, outage, reply, throttled

WRITES = ("write", "approved")
FAULTS = [outage(), throttled(0.2), throttled(), cut_stream(), endless(), error(529, "Overloaded"), bad_key()]
FAULT_RATE = 0.1


def plan_for(seed, job):
    """The job's calls: each a tool and its arguments. Job 0 always kills its worker in a write."""
    chance = random.Random(f"{seed} {job}")
    tools = ["read", "poll", "idempotent", *WRITES, *(["child"] if job.count("/") < 2 else [])]
    if job == "job-0":
        return [("write", {"what": "job-0/0", "fatal": True})]
    steps = []
    for n, tool in enumerate(chance.choices(tools, k=chance.randint(0, 4))):
        slow = chance.choice([0, 0, 0, 0.3, 1.5])
        steps.append((tool, {"task": f"{job}/{n}"} if tool == "child" else {"what": f"{job}/{n}", "seconds": slow}))
    return steps


def place_of(request):
    """The job that a request is for, and how many of its calls have been answered."""
    job, answered = None, 0
    for message in request.messages:
        content = message["content"]
        for block in content if isinstance(content, list) else [{"type": message["role"], "text": content}]:
            if block["type"] in ("user", "text") and block["text"].startswith("job-"):
                job, answered = block["text"], 0
            answered += block["type"] in ("tool", "tool_result")
    return job, answered


def model(seed):
    chance = random.Random(seed)

    def answer(request):
        job, done = place_of(request)
        if chance.random() < FAULT_RATE:
            return chance.choice(FAULTS)
        plan = plan_for(seed, job)
        return call(plan[done][0], **plan[done][1]) if done < len(plan) else reply(f"finished {job}", pause=0.02)

    return answer
