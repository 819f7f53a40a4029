"""Providers that say no: the chain, the shared breaker, and a change of dialect."""

import asyncio
import json
import re
import time

import pytest

import headway
from headway.testing import bad_key, error, outage, raw, reply, throttled
from tests.rig import account, agent, eventually, is_well_formed

TWO = ["a/m", "b/m"]


@pytest.mark.parametrize(
    ("failure", "error_class", "requests"),
    [
        (throttled(0.05), "rate_limit", 2),
        (throttled(), "rate_limit", 2),
        (throttled(11), "rate_limit", 1),
        (error(529, "Overloaded"), "overloaded", 2),
        (outage(), "transient", 3),
        (error(403, "Forbidden"), "auth", 1),
        (error(429, "You exceeded your current quota", code="insufficient_quota"), "quota", 1),
        (error(400, "Your credit balance is too low"), "quota", 1),
        (error(404, "No such route"), "model_unavailable", 1),
        (error(400, "Unsupported parameter"), "bad_request", 1),
        (error(400, "prompt is too long"), "context_overflow", 1),
        (raw("<html>Welcome to the proxy</html>"), "transient", 3),
        (reply(""), "transient", 3),
    ],
)
async def test_each_class_gets_its_retries_and_then_the_next_model(scripted, connect, failure, error_class, requests):
    a, b = scripted(failure), scripted("From b.")
    async with connect(agent(models=TWO), a=a, b=b) as client:
        turn = await client.run("default", "Hi")
        rows = (await account(client, turn)).requests
    assert turn.output == "From b." and [row.error_class for row in rows] == [error_class] * requests + [None]
    assert [request.messages for request in a.requests + b.requests] == [[{"role": "user", "content": "Hi"}]] * len(
        rows
    )


@pytest.mark.parametrize(("rules", "status"), [({}, "BLOCKED"), ({"content_policy": {"then": "model"}}, "COMPLETED")])
async def test_falling_back_from_a_content_block_is_opt_in(scripted, connect, rules, status):
    a, b = scripted(error(400, "Filtered", code="content_filter")), scripted()
    async with connect(agent(models=TWO, fallback={"rules": rules}), a=a, b=b) as client:
        turn = await client.run("default", "Hi")
    assert turn.status == status and len(b.requests) == len(rules)
    assert rules or turn.stop.code == "CONTENT_POLICY"


@pytest.mark.slow
async def test_a_used_up_chain_blocks_and_sends_nothing_until_resumed(scripted, connect):
    a, b = scripted(outage()), scripted(bad_key())
    async with connect(agent(models=TWO, fallback={"deadline_seconds": 0}), a=a, b=b) as client:
        turn = await client.run("default", "Hi")
    assert turn.stop.code == "PROVIDERS_EXHAUSTED" and re.search("a/m transient.*b/m auth", turn.stop.reason)
    async with connect(agent(models=TWO), a=a, b=b) as client:
        assert (await client.temporal.get_workflow_handle(turn.turn_id).query("status"))["status"] == "BLOCKED"
        assert (len(a.requests), len(b.requests)) == (3, 1)
        a.play("Back.")
        await client.turn(turn.turn_id).resume()  # The breaker is still open, and this may probe it.
        assert (await client.turn(turn.turn_id).wait()).output == "Back."


async def test_resume_can_name_another_model(scripted, connect):
    async with connect(agent(), a=scripted(bad_key()), b=scripted("From b.")) as client:
        turn = client.turn((await client.run("default", "Hi")).turn_id)
        await turn.resume(model="b/m")
        assert (await turn.wait()).output == "From b."


@pytest.mark.slow
async def test_a_hint_is_waited_for_once_the_chain_is_used_up(scripted, connect):
    a, b = scripted(throttled(2), "At last."), scripted(bad_key())
    async with connect(agent(models=TWO, fallback={"short_hint_seconds": 1}), a=a, b=b) as client:
        turn = await client.start("default", "Hi")
        waits = [event.data["waiting"] async for event in turn.events() if event.data.get("waiting")]
        assert (await turn.wait()).output == "At last."
    assert "a/m rate_limit" in waits[0]["reason"] and waits[0]["until"]
    assert len(b.requests) == 1 and a.requests[1].at - a.requests[0].at >= 2


@pytest.mark.slow
async def test_hints_are_followed_only_a_bounded_number_of_times(scripted, connect):
    a = scripted(throttled(0.01))
    async with connect(agent(fallback={"late_requests": 2}), a=a) as client:
        assert (await client.run("default", "Hi")).stop.code == "PROVIDERS_EXHAUSTED"
    assert len(a.requests) == 4


async def test_one_models_trouble_leaves_the_keys_other_models_alone(scripted, connect):
    a = scripted(lambda request: {"1": throttled(600), "2": error(404, "Gone")}.get(request.model, "ok"))
    async with connect(agent(models=["a/1", "a/2", "a/3"]), a=a) as client:
        assert [(await client.run("default", "Hi")).output for _ in range(2)] == ["ok", "ok"]
    assert [request.model for request in a.requests] == ["1", "2", "3", "3"]


async def test_a_bad_key_covers_all_its_models_and_a_changed_key_starts_clean(scripted, connect, monkeypatch):
    a = scripted(lambda request: "From a." if request.headers["authorization"] == "Bearer new" else bad_key())
    config = {"providers": {"a": {"api_key_env": "KEY"}}}
    for key, answer in (("old", "From b."), ("new", "From a.")):
        monkeypatch.setenv("KEY", key)
        async with connect(agent(models=["a/1", "a/2", "b/m"]), a=a, b=scripted("From b."), config=config) as client:
            assert (await client.run("default", "Hi")).output == answer
    assert [request.model for request in a.requests] == ["1", "1"]


@pytest.mark.slow
async def test_a_bad_request_never_trips_the_breaker(scripted, connect):
    a = scripted(error(400, "Malformed"))
    async with connect(agent(models=TWO), a=a, b=scripted()) as client:
        for _ in range(5):
            await client.run("default", "Hi")
    assert len(a.requests) == 5


@pytest.mark.slow
async def test_twenty_turns_after_a_long_429_send_that_model_nothing(scripted, connect, store_url):
    a, b = scripted(error(429, "Rate limit exceeded. Please retry after 86400 seconds.")), scripted("ok")
    async with connect(agent(models=TWO), a=a, b=b, store=store_url) as client:
        await client.run("default", "Hi")
    async with connect(agent(models=TWO), a=a, b=b, store=store_url) as client:
        turns = await asyncio.gather(*(client.run("default", "Hi") for _ in range(20)))
    assert {turn.output for turn in turns} == {"ok"} and len(a.requests) == 1


@pytest.mark.slow
async def test_one_probe_closes_the_breaker_and_traffic_returns(scripted, connect, store_url):
    a, b = scripted(outage(), outage(), outage(), reply("From a.", pause=1.5), "From a."), scripted("From b.")
    config = {"breaker": {"cooldown_seconds": 0.5}}
    async with connect(agent(models=TWO), a=a, b=b, config=config, store=store_url) as client:
        assert (await client.run("default", "Hi")).output == "From b."
        await asyncio.sleep(0.5)
        probe = await client.start("default", "Hi")
        await eventually(lambda: len(a.requests) == 4)
        assert (await client.run("default", "Hi")).output == "From b."
        assert [(await probe.wait()).output, (await client.run("default", "Hi")).output] == ["From a."] * 2


@pytest.mark.slow
async def test_throttled_turns_say_why_they_wait_and_do_not_all_return_at_once(scripted, connect):
    a = scripted(throttled())
    config = {"breaker": {"failures": 1000}}
    async with connect(agent(models=TWO, fallback={"backoff_seconds": 2}), a=a, b=scripted(), config=config) as client:
        turns = await asyncio.gather(*(client.run("default", "Hi") for _ in range(50)))
        waits = [(await account(client, turn)).requests[1].waited_s for turn in turns]
        said = [
            event.data["waiting"] async for event in client.turn(turns[0].turn_id).events() if event.data.get("waiting")
        ]
    assert max(waits) - min(waits) > 1 and len(set(waits)) > 40
    assert "rate_limit" in said[0]["reason"] and said[0]["until"]


@pytest.mark.slow
async def test_an_overload_inside_a_stream_counts_and_its_fragment_is_dropped(scripted, connect):
    delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "A fragment"}}
    fault = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    a = scripted(raw(f"data: {json.dumps(delta)}\n\nevent: error\ndata: {json.dumps(fault)}\n\n"), dialect="anthropic")
    b = scripted("Whole.")
    async with connect(agent(models=TWO), a=a, b=b) as client:
        turn = await client.run("default", "Hi")
        shown = await account(client, turn)
        await client.run("default", "More", conversation=turn.conversation_id, models=["b/m"])
    assert shown.requests[0].error_class == "overloaded" and shown.repeated[0].kind == "replayed_stream"
    assert [message["content"] for message in b.requests[-1].messages] == ["Hi", "Whole.", "More"]


async def test_a_turn_changes_dialect_in_the_middle_and_runs_no_tool_again(scripted, connect):
    runs = []

    def send(to: str) -> str:
        runs.append(to)
        return "sent"

    first = reply("", reasoning="Private thoughts", calls=(("send", {"to": "x"}),), call_id="functions.send:0")
    a = scripted(first, bad_key())
    b = scripted(reply("", reasoning="Mine", calls=(("send", {"to": "y"}),)), "Done.", dialect="anthropic")
    config = {"models": {"b/m": {"settings": {"thinking": {"type": "enabled", "budget_tokens": 1024}}}}}
    async with connect(agent(send, models=TWO), a=a, b=b, config=config) as client:
        turn = await client.run("default", "Hi")
        await client.run("default", "Next", conversation=turn.conversation_id)
    own, foreign, later, next_turn = a.requests[1], *b.requests
    assert runs == ["x", "y"] and all(map(is_well_formed, b.requests))
    assert "functions.send:0" in str(own.messages) and "Private thoughts" in str(own.messages)
    assert re.fullmatch("[a-zA-Z0-9]{9}", foreign.messages[1]["content"][0]["id"]) and "Private" not in str(
        foreign.body
    )
    assert later.messages[3]["content"][0] == {"type": "thinking", "thinking": "Mine", "signature": "signed"}
    assert ["thinking" in request.body for request in b.requests] == [False, False, True] and next_turn.body[
        "max_tokens"
    ]


async def test_each_model_has_its_own_settings_headers_and_limit_field(scripted, connect, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key")
    monkeypatch.setenv("TEAM", "blue")
    azure, b = scripted(bad_key()), scripted()
    config = {
        "providers": {"azure": {"base_url": f"{azure.url}/?api-version=2024-10-21"}},
        "models": {"azure/gpt": {"settings": {"reasoning_effort": "low"}, "headers": {"x-team": "${TEAM}"}}},
    }
    async with connect(
        agent(models=["azure/gpt", "b/x/y"], limits={"max_output_tokens": 99}), b=b, config=config
    ) as client:
        await client.run("default", "Hi")
    first, second = azure.requests[0], b.requests[0]
    assert first.path == "/v1/chat/completions?api-version=2024-10-21" and "authorization" not in first.headers
    assert (first.headers["api-key"], first.headers["x-team"]) == ("azure-key", "blue")
    assert (first.body["reasoning_effort"], first.body["max_completion_tokens"]) == ("low", 99)
    assert (second.model, second.body["max_tokens"], "reasoning_effort" in second.body) == ("x/y", 99, False)


async def test_a_missing_key_is_only_a_warning_while_the_chain_has_another_model(scripted, connect, caplog):
    a, config = scripted(), {"providers": {"a": {"api_key_env": "UNSET_KEY"}}}
    async with connect(agent(models=TWO), a=a, b=scripted("From b."), config=config) as client:
        assert (await client.run("default", "Hi")).output == "From b."
        with pytest.raises(headway.HeadwayError, match="UNSET_KEY is not set"):
            await client.run("default", "Hi", models=["a/m"])
    assert not a.requests and "UNSET_KEY" in caplog.text


@pytest.mark.slow
async def test_a_providers_concurrency_can_be_capped(scripted, connect):
    inside, most = [], []

    def answer(_):
        inside.append(1)
        time.sleep(0.1)
        most.append(len(inside))
        inside.pop()
        return "ok"

    async with connect(agent(), a=scripted(answer), config={"providers": {"a": {"max_concurrent": 2}}}) as client:
        await asyncio.gather(*(client.run("default", "Hi") for _ in range(10)))
    assert len(most) == 10 and max(most) <= 2
