"""LangChain's and the OpenAI Agents SDK's tools, as they are, in a headway agent."""

import base64
import subprocess
import sys
from typing import Annotated

import agents
import pydantic_ai
import pytest
from langchain.tools import InjectedState, ToolRuntime
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, Tool, ToolException, tool
from langgraph import types
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field, field_validator

import headway
from headway.integrations import langchain, openai_agents
from headway.testing import call

PICTURE = "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()


def agent(*tools):
    return headway.Agent(models=["a/m"], tools=tools)


class Trip(BaseModel):
    origin: str = Field("nowhere", validation_alias="from")

    @field_validator("origin")
    @classmethod
    def known(cls, origin):
        if origin == "Atlantis":
            raise ValueError("no such place")
        return origin


def test_importing_headway_loads_no_framework():
    code = "import sys, headway, headway.integrations; [getattr(headway, name) for name in headway.__all__]"
    code += (
        "; print([name for name in sys.modules if name.split('.')[0] in ('agents', 'pydantic_ai', 'langchain_core')])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


async def test_each_form_of_langchain_tool_runs(results_of):
    @tool
    async def injected(
        call: str, own_id: Annotated[str, InjectedToolCallId], config: RunnableConfig, n: int = 2
    ) -> str:
        """Has a parameter named call."""
        return f"{call} {n} {len(own_id)} {config['configurable']['tenant']}"

    @tool(args_schema=Trip)
    def fly(origin):
        """Has an alias."""
        return {"origin": origin}

    @tool(response_format="content_and_artifact")
    def look():
        """Gives a picture."""
        return [{"type": "text", "text": "Here."}, {"type": "image_url", "image_url": {"url": PICTURE}}], object()

    class Doubling(BaseTool):
        name: str = "double"
        description: str = "Is a subclass."

        def _run(self, n: int, run_manager=None):
            return 2 * n

    def fail(n: int):
        raise ToolException("secret detail")

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    tools = [injected, fly, look, Doubling(), Tool("shout", str.upper, "Takes one text.")]
    tools += [
        StructuredTool.from_function(fail, description="Has a schema.", args_schema=schema, handle_tool_error="No.")
    ]
    script = [call("injected", call="x"), call("fly", **{"from": "LHR"}), call("look"), call("double", n="4")]
    script += [call("shout", __arg1="hi"), call("fail", n=1), call("fly", origin="LHR")]
    results = await results_of(agent(*map(langchain.from_tool, tools)), *script, context={"tenant": "acme"})
    assert results[:2] == ["x 2 32 acme", '{"origin": "LHR"}'] and results[2].startswith("Here.")
    assert results[3:6] == ["8", "HI", "Error: ToolError: No."] and "'origin' was unexpected" in results[6]
    assert PICTURE in str(results_of.requests[-1].messages) and "own_id" not in str(results_of.requests[0].body)
    assert tools[-1].handle_tool_error == "No."


async def test_rows_that_resemble_content_blocks_keep_their_fields(results_of):
    rows = [{"type": "text", "text": "hello", "author": "bob"}]
    chat = langchain.from_tool(tool("chat", description="Reads a chat.")(lambda: rows))
    assert "bob" in (await results_of(agent(chat), call("chat")))[0]


async def test_a_langchain_tool_is_validated_before_it_is_approved(scripted, headway_connect):
    @tool(args_schema=Trip)
    def fly(origin):
        """Fly."""
        return origin

    a = scripted(call("go", **{"from": "Atlantis"}), call("go", **{"from": "LHR"}), "Done.")
    async with headway_connect(agent(langchain.from_tool(fly, approval="always", name="go")), a=a) as client:
        turn = await client.start("default", "Go")
        assert (await turn.wait()).pending[0].arguments == {"from": "LHR"}
        await turn.approve(arguments={"from": "CDG"})
        await turn.wait()
    assert "no such place" in a.requests[-1].results[0] and a.requests[-1].results[1].startswith("CDG")


def with_state(state: Annotated[dict, InjectedState]): ...
def with_runtime(n: int, runtime: ToolRuntime): ...
def with_a_hint() -> Command: ...
def with_a_command():
    return types.Command(goto="end")


def with_an_interrupt():
    return interrupt("Sure?")


@pytest.mark.parametrize(
    ("function", "options", "name"),
    [
        (with_state, {}, "InjectedState"),
        (with_runtime, {}, "ToolRuntime"),
        (with_a_hint, {}, "Command"),
        (with_a_command, {}, "Command"),
        (with_an_interrupt, {}, "interrupt"),
        (lambda: "", {"return_direct": True}, "return_direct"),
    ],
)
def test_what_needs_a_graph_is_refused_by_name(function, options, name):
    with pytest.raises(headway.InvalidInput, match=f"uses {name}"):
        langchain.from_tool(tool("odd", description="Odd.", **options)(function))


@pytest.mark.parametrize("hidden", [with_a_command, with_an_interrupt])
async def test_what_needs_a_graph_and_is_hidden_in_a_helper_stops_the_turn(scripted, headway_connect, hidden):
    odd = langchain.from_tool(tool("odd", description="Odd.")(lambda: hidden()))
    async with headway_connect(agent(odd), a=scripted(call("odd"), "Done.")) as client:
        stop = (await client.run("default", "Go")).stop
    assert stop.code == "TOOL_BLOCKED" and "graph" in stop.reason


async def test_an_agents_sdk_tool_gets_its_context_defaults_and_aliases(results_of):
    @agents.function_tool
    async def fly(ctx: agents.RunContextWrapper[dict], trip: Trip, seats: int = 1, note: str | None = None):
        return f"{ctx.context['tenant']} {trip.origin} {seats} {note}"

    @agents.function_tool
    def look():
        return [agents.ToolOutputText(text="Here."), agents.ToolOutputImage(image_url=PICTURE)]

    defined = agent(openai_agents.from_tool(fly), openai_agents.from_tool(look, effect="read"))
    script = [call("fly", trip={"from": "LHR"}), call("look"), call("fly", seats=2)]
    for given in ({"deps": {"tenant": "acme"}}, {"context": {"tenant": "acme"}}):
        flown, seen, bad = await results_of(defined, *script, **given)
        assert flown == "acme LHR 1 None" and seen.startswith("Here.") and "'trip' is a required" in bad
        assert PICTURE in str(results_of.requests[-1].messages)


@pytest.mark.parametrize("always", [True, False])
async def test_an_agents_sdk_tool_keeps_its_need_for_approval(scripted, headway_connect, always):
    async def is_large(ctx, arguments, call_id):
        return arguments["amount"] > ctx.context["limit"]

    @agents.function_tool(needs_approval=always or is_large)
    def refund(amount: int):
        return "Refunded."

    a = scripted(call("refund", amount=5), call("refund", amount=500))
    async with headway_connect(agent(openai_agents.from_tool(refund)), a=a) as client:
        turn = await client.run("default", "Go", context={"limit": 100})
    assert turn.pending[0].arguments == {"amount": 5 if always else 500}


async def test_an_agents_sdk_tools_guardrails_apply(scripted, headway_connect):
    verdict, ran = agents.ToolGuardrailFunctionOutput, []

    @agents.tool_input_guardrail
    def before(data):
        if "drop" in data.context.tool_arguments:
            return verdict.raise_exception()
        return verdict.reject_content("Not that.") if "all" in data.context.tool_arguments else verdict.allow()

    @agents.tool_output_guardrail
    def after(data):
        return verdict.reject_content("Hidden.") if "secret" in data.output else verdict.allow()

    @agents.function_tool(tool_input_guardrails=[before], tool_output_guardrails=[after])
    def query(text: str):
        ran.append(text)
        return text

    a = scripted(*(call("query", text=text) for text in ("one", "all", "secret", "drop")))
    async with headway_connect(agent(openai_agents.from_tool(query)), a=a) as client:
        stop = (await client.run("default", "Go")).stop
    assert a.requests[-1].results == ["one", "Not that.", "Hidden."] and ran == ["one", "secret"]
    assert stop.code == "TOOL_BLOCKED" and "before" in stop.reason


def plain(n: int):
    """Plain."""


@pytest.mark.parametrize(
    ("their_tool", "name"),
    [
        (agents.function_tool(plain, is_enabled=lambda ctx, agent: True), "is_enabled"),
        (agents.function_tool(plain, is_enabled=False), "is_enabled"),
        (agents.Agent("helper").as_tool("helper", "Helps."), "as_tool"),
        (agents.WebSearchTool(), "WebSearchTool"),
    ],
)
def test_what_needs_the_sdks_runner_is_refused_by_name(their_tool, name):
    with pytest.raises(headway.InvalidInput, match=name):
        openai_agents.from_tool(their_tool)


def with_run_context(ctx: pydantic_ai.RunContext[int], n: int): ...
def with_wrapper(ctx: agents.RunContextWrapper[int]): ...
def with_config(config: RunnableConfig): ...


@pytest.mark.parametrize(
    ("foreign", "advice"),
    [
        (tool(plain), "langchain.from_tool"),
        (agents.function_tool(plain), "openai_agents.from_tool"),
        (pydantic_ai.Tool(plain), "from_agent"),
        (pydantic_ai.FunctionToolset([plain]), "from_agent"),
        (with_run_context, "headway.Call"),
        (with_wrapper, "headway.Call"),
        (with_state, "headway.Call"),
        (with_runtime, "headway.Call"),
        (with_config, "headway.Call"),
    ],
)
def test_a_tool_that_is_given_as_it_is_gets_an_error_that_says_what_to_use(foreign, advice, monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "named", foreign, raising=False)
    for load in (lambda: foreign, lambda: f"{__name__}:named", lambda: headway.tool(effect="read")(foreign)):
        with pytest.raises(headway.InvalidInput, match=advice):
            headway.Plugin([headway.Agent(tools=[load()])])
