"""Workers of different versions, or with different agents or code, on one queue."""

import asyncio
import json
import uuid

import pydantic
import pytest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

import headway
from headway.testing import call, raw
from tests.rig import agent, eventually, histories

pytestmark = pytest.mark.slow

# Loaded as a tool's module, it makes its worker a later version of headway.
A_NEW_FIELD = """
import json
from headway._types import settings

if os.environ.get("NEWER"):
    from headway._types import operations

    def newer(dump):
        def dumped(*args, **kwargs):
            return json.loads(json.dumps(dump(*args, **kwargs)).replace('"same_runs"', '"novelty": 1, "same_runs"'))
        return dumped

    operations.encoded = newer(operations.encoded)
    from headway.workflows.state import State
    State.model_dump = newer(State.model_dump)
    as_json = settings.TurnSpec.model_dump_json
    settings.TurnSpec.model_dump_json = lambda self: as_json(self).replace('"same_runs"', '"novelty":1,"same_runs"')

@headway.tool(approval="always")
def ship() -> str:
    return "shipped"
"""


async def test_an_older_worker_finishes_what_a_newer_one_recorded(scripted, site):
    site.configure(scripted(call("ship"), "Shipped."), 'tools = ["mytools:ship"]', tools=A_NEW_FIELD)
    newer = site.worker(env={"NEWER": "1"})
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await turn.wait()
        assert any(
            b"novelty" in event.SerializeToString() for event in (await histories(client, turn.turn_id))[0].events
        )
        newer.terminate()
        await asyncio.to_thread(newer.wait)
        site.worker()
        await turn.approve()
        ended = await turn.wait()
    assert (ended.output, ended.usage.steps) == ("Shipped.", 2)


async def test_work_goes_to_the_worker_that_has_its_agent(scripted, site):
    a = scripted(lambda request: request.results[0] if request.results else call("look"))
    site.configure(a)
    site.worker()
    tools = "@headway.tool(effect='read')\ndef look() -> str:\n    return 'seen'"
    site.configure(a, rest='[agents.new]\nmodels = ["a/m"]\ntools = ["mytools:look"]', tools=tools)
    site.worker()
    async with site.connect() as client:
        turns = await asyncio.gather(*(client.run("new", "Go") for _ in range(20)))
    assert [turn.output for turn in turns] == ["seen"] * 20


async def test_a_worker_in_the_wrong_folder_warns_and_leaves_the_default_agent_to_one_that_defines_it(scripted, site):
    stray = site.worker()
    site.configure(scripted(lambda request: "Hello."))
    proper = site.worker()
    async with site.connect() as client:
        turns = await asyncio.gather(*(client.run("default", "Go") for _ in range(20)))
    assert [turn.output for turn in turns] == ["Hello."] * 20
    assert f"no agent is defined in {site.folder}" in stray.log.read_text()
    assert "no agent is defined" not in proper.log.read_text()


async def test_a_worker_with_no_agent_runs_the_turns_that_name_their_model(scripted, site):
    a = scripted(lambda request: "Hello.")
    provider = f'[providers.a]\nbase_url = "{a.url}"\ndialect = "{a.dialect}"\n'
    site.write("headway.toml", provider + '[agents.other]\nmodels = ["a/m"]')
    site.worker()
    site.write("headway.toml", provider)
    site.worker()
    async with site.connect() as client:
        turns = await asyncio.gather(*(client.run("default", "Go", models=["a/m"]) for _ in range(10)))
    assert [turn.output for turn in turns] == ["Hello."] * 10


async def test_a_turn_with_tools_waits_while_the_only_worker_is_in_the_wrong_folder(scripted, site):
    tools = "@headway.tool(approval='always')\ndef ship() -> str:\n    return 'shipped'"
    a = scripted(lambda request: request.results[0] if request.results else call("ship"))
    site.worker()
    site.configure(a, 'tools = ["mytools:ship"]', tools=tools)
    proper = site.worker()
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await turn.wait()
        proper.terminate()
        await asyncio.to_thread(proper.wait)
        await turn.approve()

        async def waiting():
            return (await turn.status()).waiting

        assert "a definition of the agent default" in (await eventually(waiting)).reason
        site.worker()
        assert (await turn.wait()).output == "shipped"


async def test_a_turn_waits_for_its_agent_to_come_back_and_can_be_cancelled_meanwhile(scripted, connect):
    @headway.tool(approval="always")
    def ship() -> str:
        return "shipped"

    a, shipper = (
        scripted(lambda request: request.results[0] if request.results else call("ship")),
        agent(ship, name="shipper"),
    )
    async with connect(shipper, a=a) as client:
        kept, cancelled = [(await client.run("shipper", "Go")).turn_id for _ in range(2)]
    async with connect(agent(), a=a) as client:
        for turn in map(client.turn, (kept, cancelled)):
            await turn.approve()

        async def waiting():
            return (await turn.status()).waiting

        assert "the agent shipper" in (await eventually(waiting)).reason
        await turn.cancel()
        assert (await turn.wait()).status == "CANCELLED"
    async with connect(shipper, a=a) as client:
        assert (await client.turn(kept).wait()).output == "shipped"


async def test_a_message_that_failed_before_any_work_can_be_sent_again(scripted, site):
    a, new = scripted("Hello."), headway.Agent(name="new")
    site.configure(a)
    old, message_id = site.worker(), uuid.uuid4().hex
    async with site.connect() as client:
        assert (await client.run(new, "Go", message_id=message_id)).stop.code == "INVALID_INPUT"
        old.kill()
        site.configure(a, rest='[agents.new]\nmodels = ["a/m"]')
        site.worker()
        assert [(await client.run(new, "Go", message_id=message_id)).output for _ in range(2)] == ["Hello."] * 2
    assert len(a.requests) == 1


class Verdict(pydantic.BaseModel):
    word: str

    @pydantic.field_validator("word")
    @classmethod
    def known(cls, word):
        return WORDS[word]


WORDS = {}


async def test_a_validator_that_fails_blocks_the_turn_and_its_reply_is_never_bought_again(
    scripted, connect, monkeypatch
):
    a = scripted('{"word": "yes"}')
    async with connect(agent(output=Verdict), a=a) as client:
        turn = await client.start("default", "Go")
        for fixed in (False, True):
            blocked = await turn.wait()
            assert (blocked.status, blocked.stop.code) == ("BLOCKED", "INTERNAL_ERROR")
            assert "KeyError: 'yes'" in blocked.stop.reason and "known" in blocked.stop.reason
            assert blocked.usage.model_requests == 1 and blocked.usage.output_tokens > 0
            if fixed:
                monkeypatch.setitem(WORDS, "yes", "yes")
            await turn.resume()
        ended = await turn.wait()
    assert (ended.output.word, len(a.requests)) == ("yes", 1)


async def test_a_normaliser_that_exits_blocks_a_sub_agent_and_the_parents_resume_reaches_it(scripted, connect):
    broken, runs = [True], []

    def normalise(arguments):
        if broken:
            raise SystemExit(3)
        return arguments

    @headway.tool(normalize=normalise)
    def pay() -> str:
        runs.append(1)
        return "paid"

    a = scripted(call("payer", task="Pay"), call("pay"), "Paid.", "All done.")
    async with connect(
        agent(subagents=[headway.Agent(name="payer", tools=[pay])], limits={"max_steps": 3}), a=a
    ) as client:
        turn = await client.start("default", "Go")
        blocked = await turn.wait()
        assert (blocked.status, blocked.stop.code) == (
            "BLOCKED",
            "INTERNAL_ERROR",
        ) and "SystemExit" in blocked.stop.reason
        workflow = client.temporal.get_workflow_handle(turn.turn_id)
        assert await workflow.execute_update("resume", {"model": "nowhere/m"}) is False
        broken.clear()
        await turn.resume(limits={"max_steps": 10})
        ended = await turn.wait()
    assert (ended.output, runs, len(a.requests), ended.subagent_usage.model_requests) == ("All done.", [1], 4, 2)


async def test_usage_that_no_number_type_holds_is_estimated(scripted, connect):
    choice = {"message": {"content": "Hello."}, "finish_reason": "stop"}
    a = scripted(raw(json.dumps({"choices": [choice], "usage": {"prompt_tokens": 10**400, "completion_tokens": 1}})))
    async with connect(agent(), a=a) as client:
        ended = await client.run("default", "Go")
    assert (ended.output, len(a.requests)) == ("Hello.", 1) and 0 < ended.usage.total_tokens < 1000


BAD_DEPLOY = """
def broken(*_, **__):
    raise ZeroDivisionError("a bad deploy")

if target := os.environ.get("BREAK"):
    module, _, name = target.rpartition(".")
    setattr(importlib.import_module(f"headway.{module}"), name, broken)

@headway.tool
def pay() -> str:
    with open("payments", "a") as payments:
        print("paid", file=payments)
    return "paid"
"""


@pytest.mark.parametrize(
    "target",
    [
        "policies.turn.limits.check",  # In the workflow, before a request,
        "policies.detector.gate.judge",  # before a call,
        "policies.detector.progress.observe",  # and after it.
        "policies.context.compaction.measure",  # In an activity.
        "policies.models.replies.answer",  # As it ends.
        "activities.turn.spec._origin",  # As it opens.
    ],
)
async def test_a_bad_deploy_costs_time_and_no_turn(scripted, site, target):
    a = scripted(call("pay"), "Paid.")
    site.configure(a, 'tools = ["mytools:pay"]', tools=f"import importlib\n{BAD_DEPLOY}")
    bad = site.worker(env={"BREAK": target})
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        blocked = await turn.wait()
        assert (blocked.status, blocked.stop.code) == ("BLOCKED", "INTERNAL_ERROR")
        assert "ZeroDivisionError: a bad deploy" in blocked.stop.reason
        bad.kill()
        site.worker()
        await turn.resume()
        ended = await turn.wait()
    assert (ended.output, len(a.requests), site.lines("payments")) == ("Paid.", 2, ["paid"])
    assert (ended.usage.steps, ended.usage.tool_calls, ended.usage.tool_runs) == (2, 1, 1)


async def test_search_attributes_are_probed_again_after_no_answer(scripted, connect, monkeypatch):
    count, silent = Client.count_workflows, [True]

    async def flaky(self, *arguments, **options):
        if silent:
            raise RPCError("timed out", RPCStatusCode.DEADLINE_EXCEEDED, b"")
        return await count(self, *arguments, **options)

    def recover(_):
        silent.clear()
        return call("mark_blocked", reason="?")

    monkeypatch.setattr(Client, "count_workflows", flaky)
    async with connect(agent("read_file"), a=scripted(recover)) as client:
        turn = await client.run("default", "Go")

        async def listed():
            query = f"HeadwayStatus = 'BLOCKED' AND WorkflowId = '{turn.turn_id}'"
            return (await client.temporal.count_workflows(query)).count

        await eventually(listed, 10)
