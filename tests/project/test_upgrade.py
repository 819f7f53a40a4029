"""A deploy from each release: its worker leaves turns open on a real server, and today's worker finishes them."""

import asyncio
from datetime import timedelta

import pytest

from headway.testing import call, fast_forward, reply
from tests.fixtures import open_turns
from tests.rig import eventually, is_asleep, is_well_formed

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

# The help that a turn needs from a person to finish, for each state that it was left in.
HELP_IN_EVERY_RELEASE = {
    "continued": ["continued"],
    "awaiting": ["awaiting"],
    "queued": [],
    "delegating": ["delegated"],
    "consulting": ["manager"],
    "blocked": ["AGENT_BLOCKED"],
    "escalated": ["ESCALATION_REQUESTED"],
    "streaming": [],
    "writing": ["OUTCOME_UNKNOWN"],
    "on a timer": [],
}
HELP_SINCE_0_2 = {
    "parked": [],
    "parked write": ["OUTCOME_UNKNOWN"],
    "asking": ["Which order?"],
    "asking below": ["Which order?"],
    "unknown": ["OUTCOME_UNKNOWN"],
    "withheld": ["INTERNAL_ERROR"],
    "waiting for a model": [],
}
HELP_SINCE_0_3 = {
    "sleeping": [],
    "sleeping below": [],
    "deferred": [],
}
# HEAD stands for the next release, so that its open states are known to work before they are recorded.
HELP_BY_COMMIT = {
    open_turns.FIRST_RELEASE: HELP_IN_EVERY_RELEASE,
    open_turns.SECOND_RELEASE: HELP_IN_EVERY_RELEASE | HELP_SINCE_0_2,
    "HEAD": HELP_IN_EVERY_RELEASE | HELP_SINCE_0_2 | HELP_SINCE_0_3,
}


async def finish(turn):
    """Gives the help that the turn needed to reach its answer."""
    helped = []
    while not (now := await turn.wait()).status.ended:
        if now.pending:
            helped.append(now.pending[0].arguments["order"])
            await turn.approve()
        elif now.question:
            helped.append(now.question)
            await turn.answer("A-1")
        else:
            helped.append(now.stop.code)
            await turn.resume("Go on.")
        assert len(helped) < 3
    assert now.output == "done"
    return helped


@pytest.mark.parametrize("commit", list(HELP_BY_COMMIT))
async def test_todays_worker_finishes_every_turn_that_a_release_left_open(commit, releases, scripted, site, store_url):
    site.environment["HEADWAY_STORE"] = store_url
    provider = scripted()
    ids, model, old = await open_turns.leave_open(site, provider, commit, releases(commit))
    old.kill()
    model.is_down = False
    site.write("go", "")
    worker = site.worker()
    async with site.connect() as client:
        await fast_forward(client, timedelta(hours=1))
        for token in site.lines("tokens"):
            assert await client.complete(token, "green")
        helped = await asyncio.gather(*(finish(client.turn(each)) for each in ids.values()))
        listed = await client.conversations()
        assert len(listed) == len(ids) - 1 and all(each.agent and each.title for each in listed)
        runs = await client.temporal.count_workflows(f"WorkflowId = '{ids['continued']}'")
    assert dict(zip(ids, helped, strict=True)) == HELP_BY_COMMIT[commit]
    assert sorted(site.lines("payments")) == ["awaiting", "continued", "delegated", "manager"]
    assert site.lines("shipments") == ["writing"] and len(site.lines("letters")) <= 1 and runs.count > 1
    assert all(map(is_well_formed, provider.requests)) and "ondeterminis" not in worker.log.read_text()


def send_then_pay(request):
    """A long write, an approval, and a reply that is long enough to be parked."""
    order = request.last_message
    own_results = request.results[2 * (len(request.user_messages) - 1) :]
    script = [call("send", order=order), call("pay", order=order), reply("one two three four", pause=2)]
    return script[len(own_results)]


async def approve_and_finish(turn):
    while (now := await turn.wait()).pending:
        await turn.approve()
    return now.output


async def test_the_last_releases_workers_and_todays_share_a_queue(releases, scripted, site, store_url):
    site.environment["HEADWAY_STORE"] = store_url
    provider = scripted(send_then_pay)
    site.configure(provider, 'tools = ["mytools:send", "mytools:pay"]', tools=open_turns.TOOLS)
    old = site.worker(env=releases("cb11034"))
    async with site.connect() as client:

        async def send(phase):
            conversations = [f"{client.task_queue} {number}" for number in range(4)]
            alone = [await client.start("default", f"{phase} {number}") for number in range(4)]
            return alone + [await client.start("default", f"{phase} {c}", conversation=c) for c in conversations]

        turns = await send("old")
        for turn in turns:  # Their writes are parked in the old worker, whose lease today's worker must respect.
            await eventually(lambda turn=turn: is_asleep(client, turn.turn_id))
        new = site.worker()
        turns += await send("both")
        await eventually(lambda: len(site.lines("letters")) == 12)
        site.write("go", "")
        together = await asyncio.gather(*map(approve_and_finish, turns))
        turns = await send("handover")
        old.terminate()
        await asyncio.to_thread(old.wait)
        turns += await send("new")
        afterwards = await asyncio.gather(*map(approve_and_finish, turns))
    assert together + afterwards == ["one two three four"] * 32
    for journal in ("letters", "payments"):
        assert len(site.lines(journal)) == len(set(site.lines(journal))) == 32
    assert len(provider.requests) == 3 * 32 and all(map(is_well_formed, provider.requests))
    assert "ondeterminis" not in old.log.read_text() + new.log.read_text()
