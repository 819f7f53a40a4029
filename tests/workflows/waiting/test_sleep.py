"""The built-in tool `sleep`."""

from datetime import UTC, datetime, timedelta

import pytest

import headway
from headway.testing import call, calls, fast_forward, until_waiting
from tests.rig import agent, eventually, histories, is_asleep, is_well_formed
from tests.workflows.waiting.jobs import later_turn, starts

NAP = starts("sleep", seconds=7200, reason="the restart")


async def test_a_sleeping_turn_says_why_and_until_when_and_holds_no_activity(scripted, connect, store_url):
    async with connect(agent("sleep"), a=scripted(NAP), store=store_url) as client:
        handle = await client.start("default", "Go")
        turn = await until_waiting(handle)
        await eventually(lambda: is_asleep(client, handle.turn_id))
        memo = await (await client.temporal.get_workflow_handle(handle.turn_id).describe()).memo()
        listed = await eventually(lambda: client.turns(status="WAITING", conversation=turn.conversation_id))
        await fast_forward(client, timedelta(hours=2))
        ended = await handle.wait()
    left = datetime.fromisoformat(turn.waiting.until) - datetime.now(UTC)
    assert turn.waiting.reason == "the restart" and timedelta(minutes=110) < left <= timedelta(hours=2)
    assert memo["why"] == f"the restart (until {turn.waiting.until})" and not turn.status.needs_person
    assert [each.waiting for each in listed] == [turn.waiting]
    assert (ended.output, ended.waiting) == ("Slept for 7200 s. The reason was: the restart", None)


@pytest.mark.slow
async def test_run_waits_through_a_sleep_which_spends_no_max_seconds(scripted, connect):
    model = scripted(starts("sleep", seconds=4, reason="a moment"))
    async with connect(agent("sleep", limits={"max_seconds": 3.9}), a=model) as client:
        turn = await client.run("default", "Go")
    assert turn.output.startswith("Slept for 4 s") and model.requests[1].at - model.requests[0].at >= 4


async def test_part_of_the_time_does_not_wake_it(scripted, connect):
    model = scripted(NAP)
    async with connect(agent("sleep"), a=model) as client:
        handle = await client.start("default", "Go")
        before = await until_waiting(handle)
        await fast_forward(client, 3600)

        async def is_sooner():
            return (await until_waiting(handle)).waiting.until < before.waiting.until

        await eventually(is_sooner)
        assert len(model.requests) == 1
        await fast_forward(client, 3600)
        assert (await handle.wait()).status == "COMPLETED"


@pytest.mark.parametrize(
    ("seconds", "said"), [(601, "more than 600 s"), (0, "greater than 0"), (-1, "greater than 0"), ("soon", "number")]
)
async def test_a_sleep_that_cannot_be_kept_is_refused_with_the_reason(scripted, connect, seconds, said):
    model = scripted(starts("sleep", seconds=seconds, reason="x"))
    async with connect(agent("sleep", limits={"max_wait_seconds": 600}), a=model) as client:
        assert said in (await client.run("default", "Go")).output


@pytest.mark.slow
async def test_checking_again_after_each_sleep_is_no_loop_and_reuses_nothing(scripted, connect):
    checks = []

    @headway.tool(effect="read")
    def check() -> str:
        checks.append(1)
        return "firing" if len(checks) < 9 else "resolved"

    def watch(request):
        if request.results and request.results[-1] == "resolved":
            return "It is over."
        return calls(call("sleep", seconds=0.05, reason="the alert"), call("check"))

    model = scripted(watch)
    async with connect(agent("sleep", check), a=model) as client:
        turn = await client.run("default", "Watch it")
    assert (turn.output, len(checks), turn.usage.steps) == ("It is over.", 9, 10)
    assert set(model.requests[-1].results[1::2]) == {"firing", "resolved"}  # No warning was added.


@pytest.mark.slow
async def test_an_agent_that_only_sleeps_meets_its_limit(scripted, connect):
    model = scripted(call("sleep", seconds=0.02, reason="again"))
    async with connect(agent("sleep", limits={"max_steps": 6}), a=model) as client:
        turn = await client.run("default", "Go")
    assert (turn.status, turn.usage.steps) == ("BLOCKED", 6)


@pytest.mark.slow
async def test_a_message_ends_the_waiting_and_the_wake_up_still_comes(scripted, connect):
    ran = []

    def check() -> str:
        ran.append(1)
        return "up"

    model = scripted(calls(call("sleep", seconds=1200, reason="the restart"), call("check")), "Not yet.", "Awake.")
    async with connect(agent("sleep", check), a=model) as client:
        first = await client.start("default", "Restart it", conversation="c")
        await until_waiting(first)
        news = await client.run("default", "Any news?", conversation="c")
        assert news.output == (await first.wait()).output == "Not yet." and not ran
        await fast_forward(client, 1200)
        woken = await (await later_turn(client)).wait()
    assert woken.output == "Awake." and all(map(is_well_formed, model.requests))
    assert model.requests[1].results[0].startswith("Still sleeping: the restart")
    assert model.requests[2].results[-1] == "Slept for 1200 s. The reason was: the restart"


@pytest.mark.slow
async def test_a_wake_up_comes_by_the_clock_too(scripted, connect, store_url):
    model = scripted(call("sleep", seconds=5, reason="a moment"), "Not yet.", "Awake.")
    async with connect(agent("sleep"), a=model, store=store_url) as client:
        first = await client.start("default", "Go", conversation="c")
        await client.run("default", "Any news?", conversation="c")
        assert (await first.wait()).output == "Not yet."
        assert (await (await later_turn(client)).wait()).output == "Awake."
    assert model.requests[2].at - model.requests[0].at >= 5


@pytest.mark.slow
async def test_the_testing_kit_steps_through_one_wait_after_another(scripted, connect):
    model = scripted(*(call("sleep", seconds=600, reason=reason) for reason in ("one", "two", "three")), "Done.")
    async with connect(agent("sleep"), a=model) as client:
        handle = await client.start("default", "Go")
        for reason in ("one", "two", "three"):
            assert (await until_waiting(handle)).waiting.reason == reason
            await fast_forward(client, 600)
        assert (await handle.wait()).output == "Done."


async def test_with_previews_off_the_reason_reaches_the_model_and_not_temporal(scripted, connect):
    model = scripted(call("sleep", seconds=600, reason="a private matter"), "Done.")
    async with connect(agent("sleep"), a=model, config={"previews": False}) as client:
        handle = await client.start("default", "Go")
        assert (await until_waiting(handle)).waiting.reason == "a timer"
        await fast_forward(client, 600)
        await handle.wait()
        (history,) = await histories(client, handle.turn_id)
    assert b"private" not in b"".join(event.SerializeToString() for event in history.events)
    assert model.requests[-1].results[0].endswith("a private matter")
