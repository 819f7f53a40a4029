"""Each guard, in its real framework, on a scripted model."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.load import dumps
from langchain_core.messages import messages_to_dict
from langchain_core.tools import ToolException, tool
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import headway
from headway.guards import langchain, openai_agents
from headway.guards.pydantic_ai import LoopGuard
from headway.testing import call, calls


class PydanticAi:
    failure = ToolFailed

    def __init__(self, provider, function, guarded=True, **options):
        model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=provider.url, api_key="none"))
        self.agent = pydantic_ai.Agent(model, tools=[function], capabilities=[LoopGuard(**options)] * guarded)

    async def run(self, message):
        return (await self.agent.run(message)).output


class LangChain:
    failure = ToolException

    def __init__(self, provider, function, guarded=True, **options):
        (handled := tool(function)).handle_tool_error = True
        model = ChatOpenAI(model="m", base_url=provider.url, api_key="none")
        self.agent = create_agent(model, [handled], middleware=[langchain.LoopGuard(**options)] * guarded)

    async def run(self, message):
        return (await self.agent.ainvoke({"messages": [message]}))["messages"][-1].content


class LangChainInThreads(LangChain):
    async def run(self, message):
        return (await asyncio.to_thread(self.agent.invoke, {"messages": [message]}))["messages"][-1].content


class OpenAiAgents:
    failure = RuntimeError

    def __init__(self, provider, function, **options):
        self.model = agents.OpenAIChatCompletionsModel("m", AsyncOpenAI(base_url=provider.url, api_key="none"))
        self.agent = agents.Agent("worker", model=self.model, tools=[agents.function_tool(function)])
        openai_agents.guard(self.agent, **options)

    async def run(self, message):
        return (await agents.Runner.run(self.agent, message, max_turns=50)).final_output


EACH = pytest.mark.parametrize("framework", [PydanticAi, LangChain, LangChainInThreads, OpenAiAgents])


def looking_up(answer):
    def lookup(n: int):
        """Look something up."""
        lookup.runs.append(n)
        return answer(n)

    lookup.runs = []
    return lookup


def failing(framework, when=lambda n: True):
    def answer(n):
        if when(n):
            raise framework.failure("secret not found")
        return f"record {n}"

    return looking_up(answer)


@EACH
@pytest.mark.parametrize("result", ["nothing has changed", {"rows": [1]}, None])
async def test_a_loop_is_warned_refused_and_stopped(scripted, framework, result):
    a, lookup = scripted(call("lookup", n=1)), looking_up(lambda _: result) if result else failing(framework)
    with pytest.raises(headway.LoopDetected, match=r"lookup\(n=1\) (gave the same result|failed) 3 times") as stopped:
        await framework(a, lookup).run("Go")
    assert len(lookup.runs) == 3 and len(a.requests) == 6 and a.requests[-1].results[-1].count("Denied") == 1
    assert result or "secret not found" in str(stopped.value)
    assert "Do something else" in str(a.requests[3].messages)


@EACH
async def test_healthy_work_is_left_alone(scripted, framework):
    a = scripted(*(call("lookup", n=n) for n in range(20)), "Done.")
    assert await framework(a, looking_up(lambda n: f"record {n}")).run("Go") == "Done."
    assert a.requests[-1].results == [f"record {n}" for n in range(20)]


@EACH
async def test_one_slip_in_many_calls_counts_once(scripted, framework):
    a = scripted(*(calls(*(call("lookup", n=sign * n) for n in range(1, 9))) for sign in (-1, 1)), "Done.")
    assert await framework(a, lookup := failing(framework, lambda n: n < 0)).run("Go") == "Done."
    assert len(lookup.runs) == 16 and a.requests[-1].results[8:] == [f"record {n}" for n in range(1, 9)]


@EACH
async def test_runs_at_once_and_in_a_row_share_nothing(scripted, framework):
    a = scripted(lambda request: call("lookup", n=1) if len(request.results) < 2 else "Done.")
    guarded = framework(a, looking_up(lambda _: "the same"))
    assert [*await asyncio.gather(*(guarded.run("Go") for _ in range(6))), await guarded.run("Go")] == ["Done."] * 7
    assert {result for request in a.requests for result in request.results} == {"the same"}


@EACH
async def test_a_tool_can_be_named_as_a_poll_and_a_threshold_set(scripted, framework):
    a, lookup = scripted(*[call("lookup", n=1)] * 10, "Done."), looking_up(lambda _: "running")
    assert await framework(a, lookup, effects={"lookup": "poll"}).run("Go") == "Done." and len(lookup.runs) == 10
    with pytest.raises(headway.LoopDetected):
        await framework(scripted(call("lookup", n=1)), lookup, same_runs=1).run("Go")
    assert len(lookup.runs) == 11
    with pytest.raises(headway.InvalidInput, match="same_runs"):
        framework(a, lookup, same_run=1)


async def test_agents_that_are_handed_to_are_guarded_and_a_shared_tool_is_not(scripted):
    lookup = looking_up(lambda _: "the same")
    shared, model = (
        agents.function_tool(lookup),
        OpenAiAgents(scripted(call("transfer_to_second"), call("lookup", n=1)), lookup).model,
    )
    second = agents.Agent("second", model=model, tools=[shared])
    first = agents.Agent("first", model=model, handoffs=[agents.handoff(second)])
    second.handoffs = [first]
    with pytest.raises(headway.LoopDetected):
        await agents.Runner.run(openai_agents.guard(openai_agents.guard(first)), "Go", max_turns=20)
    assert len(lookup.runs) == 3 and not shared.tool_input_guardrails


async def test_each_run_of_an_agent_that_is_used_as_a_tool_starts_afresh(scripted):
    inner = OpenAiAgents(
        scripted(lambda request: request.results[0] if request.results else call("lookup", n=1)),
        looking_up(lambda _: "the policy"),
    )
    a = scripted(*(call("ask", input=f"Ticket {n}") for n in range(8)), "Done.")
    outer = agents.Agent(
        "outer", model=OpenAiAgents(a, looking_up(str)).model, tools=[inner.agent.as_tool("ask", "Ask.")]
    )
    await agents.Runner.run(openai_agents.guard(outer), "Go")
    assert a.requests[-1].results == ["the policy"] * 8


def test_other_middleware_cannot_swallow_a_stop(scripted):
    model = ChatOpenAI(model="m", base_url=scripted(call("lookup", n=1)).url, api_key="none")
    middleware = [ToolRetryMiddleware(max_retries=0), langchain.LoopGuard()]
    with pytest.raises(headway.LoopDetected):
        create_agent(model, [looking_up(str)], middleware=middleware).invoke(
            {"messages": ["Go"]}, {"recursion_limit": 40}
        )


async def test_what_the_model_never_sees_hides_no_loop(scripted):
    lookup = looking_up(lambda _: pydantic_ai.ToolReturn("the same", metadata=len(lookup.runs)))
    with pytest.raises(headway.LoopDetected):
        await PydanticAi(scripted(call("lookup", n=1)), lookup).run("Go")


async def test_scan_reads_what_the_frameworks_save(scripted, scan, tmp_path):
    def six(framework):
        return framework(scripted(*[call("lookup", n=1)] * 6, "Done."), failing(framework), guarded=False)

    (tmp_path / "pydantic.json").write_bytes((await six(PydanticAi).agent.run("Go")).all_messages_json())
    messages = six(LangChain).agent.invoke({"messages": ["Go"]})["messages"]
    (tmp_path / "dicts.json").write_text(json.dumps(messages_to_dict(messages), indent=1))
    (tmp_path / "dumps.json").write_text(dumps({"messages": messages}))
    (tmp_path / "lines.jsonl").write_text("\n".join(message.model_dump_json() for message in messages))
    found = scan(tmp_path)
    assert [run["stop_after"] for run in found] == [2] * 4 and all("failed 3 times" in run["reason"] for run in found)
    assert all(0 < run["repeat_tokens"] < run["tokens"] for run in found)


EXAMPLES = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/other-agents.md").read_text(), re.S)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_each_example_in_the_docs_stops_a_loop(example):
    done = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True)
    assert done.stdout.startswith("Stopped: deploy(env='prod')"), done.stderr
