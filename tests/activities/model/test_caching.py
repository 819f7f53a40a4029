"""A provider's prompt cache holds through a long turn, and `show` says when it did not."""

import json
import time

import pytest

import headway
from headway._cli import timeline
from headway.activities.model import sending
from headway.testing import call, error, reply
from tests.activities.model import judges
from tests.activities.model.prefix_cache import APPROVAL_STEP, MODELS, PrefixCache, long_turn, share_cached
from tests.rig import account, agent


@pytest.mark.slow
@pytest.mark.parametrize("dialect", MODELS)
async def test_a_long_turn_reads_most_of_its_input_from_the_cache(connect, dialect, capsys):
    seen = await long_turn(connect, dialect)
    assert share_cached(seen) >= 0.85 and seen.usage.compactions >= 1
    lost = {row.step: row.cache_lost for row in seen.requests if row.cache_lost}
    assert lost.pop(APPROVAL_STEP + 1)
    assert set(lost.values()) == {"older files were left out", "the context was compacted"} and len(lost) < 8
    timeline.draw(seen)
    assert "the prompt cache was lost: the context was compacted" in capsys.readouterr().out


@pytest.mark.slow
async def test_an_hours_cache_outlasts_an_approval(connect):
    seen = await long_turn(connect, "anthropic", cache="1h")
    assert APPROVAL_STEP + 1 not in [row.step for row in seen.requests if row.cache_lost]


def look(n: int = 0):
    return f"Saw {n}."


def counted(cached):
    return reply("Done.", input_tokens=9000, cached_tokens=cached)


@pytest.mark.parametrize(
    ("change", "cached", "why"),
    [
        ({}, 8900, None),
        ({"instructions": "Be kind."}, 8900, None),
        ({"instructions": "Be kind."}, 0, "the instructions changed"),
        ({"tools": [look]}, 0, "the tools changed"),
        ({"models": ["a/other"]}, 0, "the model changed from a/m"),
        ({}, 0, "the provider dropped it, though nothing changed"),
    ],
)
async def test_a_loss_has_its_reason(scripted, connect, change, cached, why):
    a = scripted(counted(2000), counted(cached))
    async with connect(agent(), agent(name="next", **change), a=a) as client:
        await client.run("default", "Go", conversation="c")
        turn = await client.run("next", "Again", conversation="c")
        assert (await account(client, turn)).requests[0].cache_lost == why


@pytest.mark.parametrize(("first", "why"), [(2000, "20 minutes had passed since the last request"), (0, None)])
async def test_a_wait_is_a_reason_unless_nothing_was_ever_cached(scripted, connect, monkeypatch, first, why):
    class Later:
        monotonic = time.monotonic

        @staticmethod
        def time():
            return time.time() + 1200

    async with connect(agent(), a=scripted(counted(first), counted(0), dialect="gemini")) as client:
        await client.run("default", "Go", conversation="c")
        monkeypatch.setattr(sending, "time", Later)
        turn = await client.run("default", "Again", conversation="c")
        assert (await account(client, turn)).requests[0].cache_lost == why


@pytest.mark.parametrize(
    ("provider", "dialect", "model"),
    [
        ("openrouter", "openai", "anthropic/claude-sonnet-5.5"),
        *(("a", name, MODELS[name]) for name in ("anthropic", "converse")),
    ],
)
@pytest.mark.parametrize("cache", [None, "1h", "none"])
async def test_claude_gets_marks_that_agree(scripted, connect, provider, dialect, model, cache):
    a = scripted(call("look"), "Done.", dialect=dialect)
    name = f"{provider}/{model}"
    defined = agent(look, models=[name], instructions="Mind the rules. " * 400)
    async with connect(defined, config={"models": {name: {"cache": cache}}}, **{provider: a}) as client:
        await client.run("default", "Go")
    model_of_the_cache = PrefixCache()
    (first_size, _), (_, cached) = map(model_of_the_cache.usage, a.requests)
    assert cached == (0 if cache == "none" else first_size)
    sent = json.dumps(a.requests[1].body)
    marks = sent.count("cache_control") + sent.count("cachePoint")
    assert marks <= 4 and sent.count('"ttl": "1h"') == (marks if cache == "1h" else 0)
    judges.check(a.requests[1])


async def test_an_hour_in_the_settings_reaches_every_mark(scripted, connect):
    a = scripted(dialect="anthropic")
    settings = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    async with connect(agent(instructions="Hi."), a=a, config={"models": {"a/m": {"settings": settings}}}) as client:
        await client.run("default", "Go")
    sent = json.dumps(a.requests[0].body)
    assert sent.count("cache_control") == sent.count('"ttl": "1h"') == 3


async def test_openai_gets_one_key_for_each_conversation_and_others_get_none(scripted, connect):
    main = scripted("Hi.", "Hi.", "Hi.", error(404, "No such model."), dialect="responses")
    other = scripted()
    async with connect(headway.Agent(models=["openai/gpt-5", "other/m"]), openai=main, other=other) as client:
        for conversation in "aaba":
            await client.run("default", "Go", conversation=conversation)
    keys = [request.body["prompt_cache_key"] for request in main.requests]
    assert keys[0] == keys[1] != keys[2] and "prompt_cache_key" not in other.requests[0].body
