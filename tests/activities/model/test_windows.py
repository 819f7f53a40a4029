"""The window that a model is taken to have, and histories that are far longer than it."""

import re

import pytest

from headway._cli import timeline
from headway._setup.catalogue import listed_window
from headway._setup.config import Config
from headway._types.settings import Limits
from headway.policies.context import compaction, sizing
from headway.testing import outage, reply
from tests.rig import account, agent


@pytest.mark.parametrize(
    ("model", "configured", "window"),
    [
        ("anthropic/claude-sonnet-5-5", None, 200_000),
        ("anthropic/claude-sonnet-5-5", 1_000_000, 1_000_000),
        ("openai/gpt-4", None, 8192),
        ("ollama/qwen3", None, 128_000),
        ("anthropic/not-yet-made", None, 128_000),
    ],
)
def test_the_default_window_is_the_listed_one_up_to_a_cap(model, configured, window):
    budget = sizing.token_budget(Limits(), configured, listed=listed_window(Config(), model))
    assert budget.tokens + budget.reserve == window and (budget.refuse_at is None) == (configured is None)


async def test_a_listed_model_is_not_compacted_at_the_assumed_window(scripted, connect):
    a = scripted(dialect="anthropic")
    async with connect(agent(models=["anthropic/claude-sonnet-5-5"]), anthropic=a) as client:
        await client.import_messages("default", "c", history(1600))
        assert (await client.run("default", "Go", conversation="c")).usage.compactions == 0
    assert sum(map(len, map(str, a.requests[0].messages))) > 4 * 110_000


@pytest.mark.parametrize(("counted", "warnings"), [(4096, 1), (None, 0)])
async def test_a_server_that_counts_far_too_few_tokens_gets_one_warning(scripted, connect, caplog, counted, warnings):
    async with connect(agent(models=[f"a/counts-{counted}"]), a=scripted(reply("Hi.", input_tokens=counted))) as client:
        for _ in range(2):
            await client.run("default", " ".join(map(str, range(10_000))))
    assert caplog.text.count("may be cutting prompts short") == warnings


def history(count):
    return [
        {"role": ("user", "assistant")[number % 2], "content": f"<{number}> " + "We spoke of this and that. " * 11}
        for number in range(count)
    ]


def summarising(request):
    return f"Summary {request.number}." if "Summarise" in str(request.messages[0]["content"]) else "Done."


def numbers_sent(provider):
    return {int(number) for request in provider.requests for number in re.findall(r"<(\d+)>", str(request.body))}


@pytest.mark.slow
@pytest.mark.parametrize("count", [1800, 5000])
async def test_every_message_of_a_long_import_reaches_a_request(scripted, connect, count):
    a = scripted(summarising)
    async with connect(agent(), a=a) as client:
        await client.import_messages("default", "c", history(count))
        turn = await client.run("default", "Go", conversation="c")
        parts = (await account(client, turn)).compactions
    assert turn.output == "Done." and turn.usage.compactions == 1 and numbers_sent(a) == set(range(count))
    assert 1 < len(parts) < 8 and not any(part.unread_chars for part in parts)
    assert all(f"Summary {request.number - 1}." in str(request.body) for request in a.requests[1:])


@pytest.mark.slow
async def test_a_history_too_long_for_all_its_parts_is_reported(scripted, connect, caplog, capsys):
    a = scripted(summarising)
    async with connect(agent(limits={"context_tokens": 3000}), a=a) as client:
        await client.import_messages("default", "c", history(1000))
        turn = await client.run("default", "Go", conversation="c")
        timeline.draw(await account(client, turn))
    assert turn.output == "Done." and len(a.requests) == compaction.MAX_PARTS + 1
    assert "too long for all of it to be summarised" in caplog.text
    assert re.search(r"in 20 parts\); it was so long that [\d,]+ characters", " ".join(capsys.readouterr().out.split()))


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["outage", "limit"])
async def test_parts_stop_when_the_model_fails_or_a_limit_is_reached(scripted, connect, cause):
    def failing(request):
        return "Done." if summarising(request) == "Done." else outage()

    a = scripted(summarising, failing if cause == "outage" else summarising)
    limits = {"context_tokens": 8000} | ({"max_total_tokens": 3000} if cause == "limit" else {})
    async with connect(agent(limits=limits), a=a, config={"breaker": {"failures": 99}}) as client:
        await client.import_messages("default", "c", history(500))
        turn = await client.run("default", "Go", conversation="c")
        assert [part.how for part in (await account(client, turn)).compactions] == ["summarised", "dropped"]
