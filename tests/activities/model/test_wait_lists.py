"""Turns that wait for a model: through an outage, and in line under a rate limit."""

import asyncio
import time
from dataclasses import replace
from datetime import datetime

import pytest

import headway
from headway._setup.config import Config
from headway._types.claims import Booked, Finished
from headway._types.operations import ModelRequest
from headway._types.records import Holder
from headway.testing import bad_key, call, error, outage, reply, throttled
from tests.rig import agent, eventually, histories

LONG = {"deadline_seconds": 86400 * 3}


async def waiting(handle):
    async def in_line():
        said = (await handle.status()).waiting
        return said if said and said.reason.startswith("no model is ready") else None

    return await eventually(in_line)


async def outcomes(handles):
    return [turn.stop.code if turn.stop else turn.output for turn in await asyncio.gather(*(h.wait() for h in handles))]


@pytest.mark.parametrize("failure", [outage(), throttled(), throttled(1), error(529, "Overloaded")])
@pytest.mark.slow
async def test_turns_say_why_they_wait_hold_no_activity_and_go_on_by_themselves(scripted, connect, store_url, failure):
    a = scripted(failure)
    async with connect(agent(fallback=LONG), a=a, store=store_url, config={"breaker": {"probe_seconds": 2}}) as client:
        handles = [await client.start("default", "Hi")]
        said = await waiting(handles[0])
        handles += [await client.start("default", "Hi") for _ in range(9)]
        await waiting(handles[-1])
        described = await eventually(lambda: idle(client, handles[-1]))
        a.play("Back.")
        assert await outcomes(handles) == ["Back."] * 10
    assert "a/m" in said.reason and datetime.fromisoformat(said.until).timestamp() > time.time() + 86400 * 2
    assert "until" in await described.memo_value("why")


async def idle(client, handle):
    described = await client.temporal.get_workflow_handle(handle.turn_id).describe()
    return None if described.raw_description.pending_activities or not await described.memo_value("why") else described


@pytest.mark.slow
async def test_the_deadline_outlasts_a_restart_and_a_longer_setting(scripted, connect):
    a = scripted(outage())
    async with connect(agent(fallback={"deadline_seconds": 4}), a=a) as client:
        handle = await client.start("default", "Hi")
        first = await waiting(handle)
    async with connect(agent(fallback=LONG), a=a) as client:
        handle = client.turn(handle.turn_id)
        turn = await handle.wait()
        said = [event.data["waiting"] async for event in handle.events() if event.data.get("waiting")]
        sent = len(a.requests)
        await asyncio.sleep(2)
    assert turn.stop.code == "PROVIDERS_EXHAUSTED" and time.time() > datetime.fromisoformat(first.until).timestamp()
    assert {each["until"] for each in said if "no model" in each["reason"]} == {first.until} and len(a.requests) == sent


@pytest.mark.slow
async def test_a_key_that_turns_out_bad_stops_all_who_wait(scripted, connect):
    a = scripted(outage())
    async with connect(agent(fallback=LONG), a=a) as client:
        handles = [await client.start("default", "Hi") for _ in range(6)]
        await asyncio.gather(*map(waiting, handles))
        a.play(bad_key())
        assert await outcomes(handles) == ["PROVIDERS_EXHAUSTED"] * 6


@pytest.mark.slow
async def test_whichever_model_comes_back_first_is_taken(scripted, connect):
    a, b = scripted(outage()), scripted(outage())
    async with connect(agent(models=["a/m", "b/m"], fallback=LONG), a=a, b=b) as client:
        for provider, other, answer in ((a, b, "From a."), (b, a, "From b.")):
            provider.play(outage()), other.play(outage())
            await waiting(handle := await client.start("default", "Hi"))
            provider.play(answer)
            assert (await handle.wait()).output == answer


@pytest.mark.slow
async def test_a_request_that_alone_gets_server_errors_stops(scripted, connect):
    a = scripted(lambda request: error(500, "Internal error") if request.last_message == "Poison" else "ok")
    async with connect(agent(fallback=LONG | {"backoff_seconds": 0.2}), a=a) as client:
        poisoned = asyncio.create_task(client.run("default", "Poison"))
        async with asyncio.timeout(90):
            while not poisoned.done():
                assert (await client.run("default", "Hi")).output == "ok"
    assert "answers other requests" in poisoned.result().stop.reason
    assert sum(request.last_message == "Poison" for request in a.requests) <= 10


@pytest.mark.slow
async def test_a_wait_ends_with_a_cancel_and_with_max_seconds(scripted, connect):
    agents = agent(fallback=LONG), agent(name="hurried", fallback=LONG, limits={"max_seconds": 2})
    async with connect(*agents, a=scripted(throttled(3600))) as client:
        await waiting(handle := await client.start("default", "Hi"))
        await handle.cancel()
        assert (await handle.wait()).status == "CANCELLED"
        assert (await client.run("hurried", "Hi")).stop.evidence == ("max_seconds",)
        _, has_wait_lists = await client._connection.store.check_outbox(client.temporal.namespace, None)
        assert not has_wait_lists


@pytest.mark.slow
async def test_a_sub_agent_waits_as_long_as_its_parent_would(scripted, connect):
    a = scripted(call("helper", task="Look"), throttled(6), "Seen.", "Done.")
    parent = agent(subagents=[headway.Agent(name="helper")], fallback={"deadline_seconds": 60, "short_hint_seconds": 0})
    async with connect(parent, a=a) as client:
        assert (await client.run("default", "Hi")).output == "Done." and a.requests[-1].results == ["Seen."]


@pytest.mark.slow
async def test_waiting_behind_a_probe_adds_nothing_to_history(scripted, connect):
    a = scripted(outage())
    async with connect(
        agent(fallback=LONG | {"backoff_seconds": 60}), a=a, config={"breaker": {"failures": 1}}
    ) as client:
        for _ in range(3):
            await client.start("default", "Witness")
        await eventually(lambda: a.requests)
        handles = [await client.start("default", "Hi") for _ in range(25)]
        await asyncio.sleep(3)
        lengths = [len((await histories(client, handle.turn_id))[0].events) for handle in handles]
        await asyncio.gather(*(handle.cancel() for handle in handles))
    assert min(lengths) < 25 and len(a.requests) < 25


@pytest.mark.parametrize(
    "config",
    [
        {"providers": {"a": {"requests_per_minute": 240}}},
        {"models": {"a/m": {"requests_per_minute": 240}}},
        {"providers": {"a": {"tokens_per_minute": 240 * 1000}}},
    ],
)
@pytest.mark.slow
async def test_a_limit_holds_for_all_workers_and_its_line_spends_no_deadline(scripted, connect, store_url, config):
    a, options = scripted(replace(reply("ok"), input_tokens=1000)), {"config": config, "store": store_url}
    hurried = agent(fallback={"deadline_seconds": 0})
    async with connect(hurried, a=a, **options) as client, connect(hurried, a=a, **options):
        handles = [await client.start("default", "word " * 600 + str(number)) for number in range(24)]
        assert await outcomes(handles) == ["ok"] * 24
    assert len(a.requests) == 24 and a.requests[-1].at - a.requests[0].at > 20 / 4


@pytest.mark.slow
async def test_a_stale_attempt_cannot_take_a_waiting_turns_place(scripted, connect, store_url):
    """A worker got a slot and froze. Another was told to wait, and the turn joined the line. Now the first thaws."""
    a, config = scripted("ok"), {"providers": {"a": {"requests_per_minute": 12}}}
    async with connect(agent(), a=a, store=store_url, config=config) as client:
        await client.run("default", "Hi")
        await waiting(handle := await client.start("default", "Hi"))
        (history,) = await histories(client, handle.turn_id)
        (asked,) = (p for e in history.events for p in e.activity_task_scheduled_event_attributes.input.payloads)
        ask, ledger = ModelRequest.model_validate_json(asked.data).but(manner="waiting"), client._connection.store
        endpoint, holder = Config().endpoint("ollama/m"), Holder(lease="thawed", ticket=1)
        again = await ledger.claim_request(await ledger.turn(handle.turn_id), ask, endpoint, holder, Booked(1))
        assert isinstance(again, Finished) and "in line" in again.result.answer.failure.message
        assert (await handle.wait()).output == "ok"
    assert len(a.requests) == 2


async def test_a_providers_limit_covers_its_models_and_a_free_fallback_is_taken(scripted, connect):
    a, config = scripted("From a."), {"providers": {"a": {"requests_per_minute": 1}}}
    async with connect(agent(models=["a/1", "a/2", "b/m"]), a=a, b=scripted("From b."), config=config) as client:
        assert [(await client.run("default", "Hi")).output for _ in range(2)] == ["From a.", "From b."]


@pytest.mark.slow
async def test_headers_that_show_an_empty_bucket_hold_the_next_request(scripted, connect):
    headers = {f"x-ratelimit-{name}-requests": n for name, n in (("limit", "60"), ("remaining", "0"), ("reset", "2s"))}
    a = scripted(replace(reply("ok"), headers=headers), "ok")
    async with connect(agent(), a=a) as client:
        assert [(await client.run("default", "Hi")).output for _ in range(2)] == ["ok"] * 2
    assert a.requests[1].at - a.requests[0].at > 1.5


@pytest.mark.slow
async def test_a_probes_long_reply_does_not_keep_the_others_waiting(scripted, connect):
    a = scripted(outage())
    async with connect(agent(fallback=LONG), a=a) as client:
        handles = [await client.start("default", "Hi") for _ in range(6)]
        await asyncio.gather(*map(waiting, handles))
        a.play(reply("word " * 2000, pause=0.2), "ok")
        finished = asyncio.as_completed([handle.wait() for handle in handles], timeout=25)
        assert [(await next(finished)).output for _ in range(5)] == ["ok"] * 5
        await asyncio.gather(*(handle.cancel() for handle in handles))
        await next(finished)


@pytest.mark.slow
async def test_a_parent_says_what_its_sub_agent_waits_for(scripted, connect):
    a, b = scripted(call("helper", task="Look"), "Done."), scripted(outage())
    helper = headway.Agent(name="helper", models=["b/m"])
    async with connect(agent(subagents=[helper], fallback=LONG), a=a, b=b) as client:
        a.play(call("helper", task="Look"), bad_key())
        handle = await client.start("default", "Hi")

        async def said():
            return (await handle.status()).waiting

        assert "its sub-agent helper waits: no model is ready; b/m" in (await eventually(said)).reason
        await client._connection.store.reset_breakers()
        a.play("Done."), b.play("Seen.")
        turn = await handle.wait()
    assert (turn.output, turn.waiting) == ("Done.", None)
