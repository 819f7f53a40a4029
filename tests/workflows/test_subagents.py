"""Sub-agents: what they inherit, and what comes back."""

import asyncio
import json
import threading

import pytest

import headway
from headway.testing import call, calls, stall, throttled
from tests.rig import account, agent, eventually


def by_task(**scripts):
    """Each task's replies, chosen by how many results its request holds."""

    def answer(request):
        script = scripts[request.user_messages[0]]
        return script[min(len(request.results), len(script) - 1)]

    return answer


@pytest.mark.slow
async def test_a_grandchild_inherits_the_chain_and_the_context(scripted, connect):
    def tenant(call: headway.Call) -> str:
        return call.context["tenant"]

    script = by_task(
        top=[call("child", task="mid"), "1"], mid=[call("leaf", task="low"), "2"], low=[call("tenant"), "3"]
    )
    a, b, own = scripted(script, throttled()), scripted(script), scripted(throttled(600))
    leaf = headway.Agent(name="leaf", models=["own/m"], tools=[tenant])
    child = headway.Agent(name="child", subagents=[leaf])
    async with connect(agent(models=["a/m", "b/m"], subagents=[child]), a=a, b=b, own=own) as client:
        turn = await client.run("default", "top", context={"tenant": "acme"})
        tree = (await account(client, turn)).subagents
    assert (turn.output, turn.usage.steps, turn.subagent_usage.steps) == ("1", 2, 4)
    assert [request.results for request in b.requests if request.results] == [["acme"], ["3"], ["2"]]
    assert [request.last_message for request in own.requests] == ["low"]
    assert [(each.agent, each.parent_id) for each in tree] == [("child", turn.turn_id), ("leaf", tree[0].turn_id)]


async def test_sub_agents_run_side_by_side_up_to_the_fan_out(scripted, connect):
    together = threading.Barrier(2, timeout=30)

    def answer(request):
        if request.last_message != "top":
            together.wait()
            return f"did {request.last_message}"
        return "Done." if request.results else calls(*(call("child", task=task) for task in "xyz"))

    a = scripted(answer)
    async with connect(agent(subagents=[headway.Agent(name="child")], limits={"max_fan_out": 2}), a=a) as client:
        await client.run("default", "top")
    assert a.requests[-1].results[:2] == ["did x", "did y"] and "Not run" in a.requests[-1].results[2]


async def test_depth_is_bounded(scripted, connect):
    a = scripted(lambda request: "Done." if request.results else call("default", task="deeper"))
    async with connect(agent(subagents=["default"]), a=a) as client:
        turn = await client.run("default", "Go")
        assert len((await account(client, turn)).subagents) == 3
    assert "may go 3 deep" in a.requests[4].results[0]


async def test_a_stuck_child_hands_its_stop_to_its_parent(scripted, connect):
    def deploy() -> None:
        raise LookupError("no secret")

    a = scripted(by_task(top=[call("child", task="low"), "It failed."], low=[call("deploy")]))
    async with connect(agent(subagents=[headway.Agent(name="child", tools=[deploy])]), a=a) as client:
        assert (await client.run("default", "top")).output == "It failed."
    report = json.loads(a.requests[-1].results[0])
    assert report["stop"]["code"] == "LOOP_DETECTED" and "no secret" in report["stop"]["reason"]


async def test_a_childs_unknown_outcome_blocks_its_parent_too(scripted, connect):
    @headway.tool(timeout=0.1)
    async def send() -> None:
        await asyncio.sleep(30)

    a = scripted(by_task(top=[call("child", task="low"), "Done."], low=[call("send")]))
    async with connect(agent(subagents=[headway.Agent(name="child", tools=[send])]), a=a) as client:
        turn = await client.run("default", "top")
    assert (turn.status, turn.stop.code, len(a.requests)) == ("BLOCKED", "OUTCOME_UNKNOWN", 2)


async def test_a_grandchilds_approval_reaches_the_top_and_a_restart_redoes_nothing(scripted, connect):
    runs = []
    tools = [
        headway.tool(name="first")(lambda: runs.append("first")),
        headway.tool(name="second", approval="always")(lambda: runs.append("second")),
    ]
    top = agent(subagents=[headway.Agent(name="child", subagents=[headway.Agent(name="leaf", tools=tools)])])
    low = [call("first"), call("second"), "3"]
    a = scripted(by_task(top=[call("child", task="mid"), "1"], mid=[call("leaf", task="low"), "2"], low=low))
    async with connect(top, a=a) as client:
        turn = await client.run("default", "top")
    assert (turn.status, [each.tool for each in turn.pending]) == ("AWAITING_APPROVAL", ["second"])
    async with connect(top, a=a) as client:
        await client.turn(turn.turn_id).approve()
        assert (await client.turn(turn.turn_id).wait()).output == "1"
    assert runs == ["first", "second"] and len(a.requests) == 7


@pytest.mark.slow
async def test_parallel_childrens_approvals_are_answered_one_by_one(scripted, connect):
    runs = []

    @headway.tool(approval="always")
    def send(to: str) -> None:
        runs.append(to)

    top = [calls(call("child", task="x"), call("child", task="y")), "Done."]
    a = scripted(by_task(top=top, x=[call("send", to="x"), "ok"], y=[call("send", to="y"), "ok"]))
    async with connect(agent(subagents=[headway.Agent(name="child", tools=[send])]), a=a) as client:
        turn = await client.start("default", "top")

        async def both():
            return pending if len(pending := (await turn.status()).pending) == 2 else None

        ids = {each.arguments["to"]: each.id for each in await eventually(both)}
        await turn.deny(ids["x"])
        assert [each.id for each in (await turn.wait()).pending] == [ids["y"]]
        await turn.approve()
        assert (await turn.wait()).output == "Done." and runs == ["y"]


async def test_cancelling_reaches_every_descendant(scripted, connect):
    a = scripted(by_task(top=[call("default", task="mid")], mid=[call("default", task="low")], low=[stall()]))
    async with connect(agent(subagents=["default"]), a=a) as client:
        turn = await client.start("default", "top")
        await eventually(lambda: len(a.requests) == 3)
        await turn.cancel()
        ended = await turn.wait()
        assert [each.status for each in (await account(client, turn)).subagents] == ["CANCELLED"] * 2
    assert (ended.status, ended.subagent_usage.steps) == ("CANCELLED", 1)
    await eventually(lambda: a.requests[2].hung_up)


@pytest.mark.slow
async def test_parallel_children_cannot_overspend_their_parents_budget_together(scripted, connect):
    def step(n: int) -> str:
        return f"step {n}"

    def answer(request):
        top = request.last_message == "top"
        return calls(*(call("child", task=task) for task in "xyz")) if top else call("step", n=request.number)

    a = scripted(answer)
    async with connect(
        agent(subagents=[headway.Agent(name="child", tools=[step])], limits={"max_steps": 11}), a=a
    ) as client:
        turn = await client.run("default", "top")
    assert turn.stop.code == "LIMIT_REACHED" and len(a.requests) == turn.usage.steps + turn.subagent_usage.steps == 11


@pytest.mark.slow
async def test_a_terminated_child_leaves_its_parent_unsure(scripted, connect):
    a = scripted(by_task(top=[call("default", task="low")], low=[stall()]))
    async with connect(agent(subagents=["default"]), a=a) as client:
        turn = await client.start("default", "top")
        await eventually(lambda: len(a.requests) == 2)
        (child,) = (await account(client, turn)).subagents
        await client.temporal.get_workflow_handle(child.turn_id).terminate()
        assert (await turn.wait()).stop.code == "OUTCOME_UNKNOWN"
