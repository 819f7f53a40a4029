"""Labels, usage, and budgets that turns share."""

import asyncio
from datetime import UTC, datetime

import pytest

import headway
from headway.testing import call, reply
from tests.rig import agent

PRICED = {"models": {"a/m": {"price": {"input": 1000, "output": 1000}}}}


def tokens(*turns):
    return sum((turn.usage + turn.subagent_usage).total_tokens for turn in turns)


@pytest.mark.slow
async def test_a_budget_is_shared_by_turns_and_their_subagents(scripted, connect, store_url):
    helper = headway.Agent(name="helper")
    a = scripted(call("helper", task="Look"), "Seen.", "Done.")
    async with connect(agent(subagents=[helper]), helper, a=a, store=store_url) as client:
        await client.set_budget("night", max_total_tokens=10**6)
        first = await client.run("default", "Go", budget="night", labels={"tenant": "acme"})
        assert first.subagent_usage.total_tokens and first.labels == {"tenant": "acme"}
        assert (await client.set_budget("night", max_total_tokens=tokens(first))).total_tokens == tokens(first)

        second = await client.start("default", "Go on", budget="night")
        stop = (await second.wait()).stop
        assert stop.code == "LIMIT_REACHED" and "the budget night is spent" in stop.reason and len(a.requests) == 3
        free = await client.run("default", "Without it")
        await second.resume(refresh=True)
        assert (await second.wait()).status == "BLOCKED"
        await client.set_budget("night", max_total_tokens=None)
        await second.resume()
        ended = await second.wait()
        assert (await client.budget("night")).total_tokens == tokens(first, ended)

        await client._connection.store.delete_conversation(first.conversation_id)
        used = {row.key: row.input_tokens + row.output_tokens for row in await client.usage("label:tenant")}
        assert used == {"acme": tokens(first), None: tokens(free, ended)}
        assert [(row.key, row.model_requests) for row in await client.usage()] == [("default", 4), ("helper", 1)]
        (day,) = await client.usage("day", since=1)
        assert abs(datetime.fromisoformat(day.key).toordinal() - datetime.now(UTC).toordinal()) <= 1
        assert (day.cost_usd, day.unpriced_requests) == (None, 5)


@pytest.mark.slow
async def test_only_requests_in_flight_pass_a_budget(scripted, connect, store_url):
    a = scripted("Done.")
    config = PRICED | {"providers": {"a": {"max_concurrent": 2}}}
    async with connect(agent(), a=a, config=config, store=store_url) as client:
        await client.set_budget("tight", max_cost_usd=1e-6)
        turns = await asyncio.gather(*(client.run("default", f"Go {n}", budget="tight") for n in range(12)))
        assert 1 <= len(a.requests) == sum(turn.status == "COMPLETED" for turn in turns) <= 2
        assert (await client.budget("tight")).cost_usd == pytest.approx(sum(turn.usage.cost_usd for turn in turns))


async def test_a_model_with_no_price_cannot_slip_past_a_cost_budget(scripted, connect):
    a = scripted(reply("Done."))
    async with connect(agent(), a=a) as client:
        await client.set_budget("night", max_cost_usd=5)
        await client.run("default", "One", budget="night")
        turn = await client.run("default", "Two", budget="night")
        assert "a/m has no known price" in turn.stop.reason and len(a.requests) == 1
    async with connect(agent(), a=a, config=PRICED) as client:
        assert (await client.run("default", "Three", budget="night")).status == "COMPLETED"


async def test_what_makes_no_sense_is_refused_by_name(scripted, connect):
    async with connect(agent(), a=scripted("Done.")) as client:
        for attempt, words in (
            (client.start("default", "Go", budget="nihgt"), "no budget 'nihgt'"),
            (client.start("default", "Go", labels={"tenant": 7}), "labels"),
            (client.start("default", "Go", labels={str(n): "x" * 200 for n in range(10)}), "over the limit"),
            (client.set_budget("night", max_steps=5), "max_steps"),
            (client.set_budget("night", max_cost_usd=float("nan")), "max_cost_usd"),
            (client.usage("tenant"), "label:NAME"),
        ):
            with pytest.raises(headway.InvalidInput, match=words):
                await attempt
        raw = await client.temporal.start_workflow(
            "AgentTurn", {"message": "Go", "budget": "nihgt"}, id=client.task_queue, task_queue=client.task_queue
        )
        assert "no budget 'nihgt'" in (await client.turn(raw.id).wait()).stop.reason


@pytest.mark.slow
def test_the_commands(site, scripted):
    site.configure(scripted("Done."), rest='[models."a/m"]\nprice = {input = 1000, output = 1000}')
    site.worker()
    assert site.run("budget", "night").returncode == 2
    site.run("budget", "night", "--limit", "max_cost_usd=9", "--limit", "max_total_tokens=5000")
    turn = site.json("run", "Go", "--budget", "night", "--label", "tenant=[b]a=b")
    budget = site.json("budget", "night", "--limit", "max_cost_usd=10")
    assert (budget["max_cost_usd"], budget["max_total_tokens"]) == (10, 5000)
    assert budget["cost_usd"] == pytest.approx(turn["usage"]["cost_usd"])
    assert site.json("usage", "--by", "model", "--since", "7")[0]["key"] == "a/m"
    row = site.run("usage", "--by", "label:tenant").stdout.splitlines()[1]
    assert row.startswith("[b]a=b") and row.endswith("█" * 24)
