"""Sub-agents that wait."""

import threading

import pytest

import headway
from headway.testing import call, calls, fast_forward, until_waiting
from tests.rig import agent, eventually, is_well_formed, reaches
from tests.workflows.waiting.jobs import Jobs, later_turn, starts


def team(*tools, **fields):
    builder = headway.Agent(name="builder", models=["b/m"], tools=tools, **fields)
    return agent(subagents=[builder]), builder


@pytest.mark.slow
async def test_a_parent_says_what_its_subagent_waits_for(scripted, connect):
    jobs = Jobs()
    async with connect(*team(jobs.tool), a=scripted(starts("builder", task="Build")), b=scripted(starts())) as client:
        handle = await client.start("default", "Go")
        waiting = (await until_waiting(handle)).waiting
        (child,) = (await client.show(handle.turn_id)).subagents
        assert waiting.reason == "its sub-agent builder waits: CI has started." and waiting.until == child.waiting.until
        await client.complete(jobs.token, "passed")
        assert (await handle.wait()).output == "passed"


@pytest.mark.slow
async def test_a_parent_is_waiting_only_while_none_of_its_subagents_works(scripted, connect):
    may_finish = threading.Event()

    def work() -> str:
        may_finish.wait(30)
        return "worked"

    def child(request):
        first = call("sleep", seconds=600, reason="x") if request.last_message == "nap" else call("work")
        return "Done." if request.results else first

    lead = scripted(calls(call("builder", task="nap"), call("builder", task="work")), "Both.")
    async with connect(*team("sleep", work), a=lead, b=scripted(child)) as client:
        handle = await client.start("default", "Go")

        async def shows_a_wait():
            return turn if (turn := await handle.status()).waiting else None

        assert (await eventually(shows_a_wait)).status == "RUNNING"
        may_finish.set()
        await until_waiting(handle)
        await fast_forward(client, 600)
        assert (await handle.wait()).output == "Both."


@pytest.mark.parametrize("context", [None, "another"])
@pytest.mark.slow
async def test_a_message_gets_an_answer_and_the_subagents_result_reaches_the_top(scripted, connect, context):
    class Shout(headway.Hooks):
        def after_call(self, run, tool, result, failed):
            return result.upper() if result == "passed" else result

    jobs = Jobs()
    lead = scripted(starts("builder", task="Build"))
    async with connect(*team(jobs.tool, hooks=[Shout]), a=lead, b=scripted(starts())) as client:
        await until_waiting(await client.start("default", "Go", conversation="c"))
        news = await client.run("default", "Any news?", conversation="c", context=context)
        assert "The sub-agent has left these calls pending: run_ci(" in news.output
        assert await client.complete(jobs.token, "passed")
        turn = await (await later_turn(client)).wait()
    assert (turn.agent, turn.output, turn.earlier_usage.steps >= 4) == ("default", "PASSED", True)
    assert all(map(is_well_formed, lead.requests))


@pytest.mark.slow
async def test_a_subagent_that_sleeps_again_does_not_keep_the_user_waiting(scripted, connect):
    nap = call("sleep", seconds=600, reason="x")
    child = scripted(nap, nap, "Still down.")
    async with connect(*team("sleep"), a=scripted(starts("builder", task="Watch")), b=child) as client:
        await until_waiting(await client.start("default", "Go", conversation="c"))
        assert (await client.run("default", "Any news?", conversation="c")).output.startswith("Still down.")


async def test_cancelling_the_parent_withdraws_the_subagents_call(scripted, connect):
    jobs = Jobs()
    async with connect(*team(jobs.tool), a=scripted(starts("builder", task="Build")), b=scripted(starts())) as client:
        handle = await client.start("default", "Go")
        await until_waiting(handle)
        await handle.cancel()
        assert not await client.complete(jobs.token, "passed") and (await handle.wait()).status == "CANCELLED"


@pytest.mark.slow
async def test_a_subagents_late_result_frees_the_parent_that_it_blocked(scripted, connect):
    jobs = Jobs()
    async with connect(*team(jobs.tool), a=scripted(starts("builder", task="Build")), b=scripted(starts())) as client:
        handle = await client.start("default", "Go")
        await until_waiting(handle)
        await fast_forward(client, 7200)
        assert (await handle.wait()).stop.code == "OUTCOME_UNKNOWN"
        assert await client.complete(jobs.token, "passed")
        assert (await reaches(handle, "COMPLETED")).output == "passed"
