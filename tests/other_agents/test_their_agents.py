"""A pydantic-ai agent, unchanged, in headway's loop. And both frameworks' saved conversations."""

import base64
import json
import re
import subprocess
import sys
from dataclasses import dataclass

import pydantic_ai
import pytest
from langchain_core import messages as lc
from langchain_core.load import dumps
from pydantic import BaseModel, Field, SecretStr
from pydantic_ai import Agent, BinaryContent, FunctionToolset, ModelRetry, RunContext, ToolReturn, capabilities
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.toolsets import ExternalToolset

import headway
from headway.integrations.pydantic_ai import from_agent
from headway.testing import call
from tests.rig import ROOT, is_well_formed

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(240, 256)) * 2

APP = """
    from dataclasses import dataclass
    from pydantic import BaseModel, Field
    from pydantic_ai import Agent, DeferredToolRequests, ModelRetry, RunContext
    from headway.integrations.pydantic_ai import from_agent

    @dataclass
    class Deps:
        customer: str

    class Outcome(BaseModel):
        refunded: int = Field(0, validation_alias="amount")

    support = Agent("test", name="support", deps_type=Deps, output_type=[Outcome, DeferredToolRequests])

    @support.instructions
    def greet(ctx: RunContext[Deps]) -> str:
        return f"You help {ctx.deps.customer}."

    @support.tool(requires_approval=True)
    async def refund(ctx: RunContext[Deps], amount: int) -> str:
        return f"Refunded {amount} to {ctx.deps.customer}, approved: {ctx.tool_call_approved}."

    @support.output_validator
    def check(ctx: RunContext[Deps], outcome: Outcome) -> Outcome:
        if outcome.refunded != 30:
            raise ModelRetry(f"{ctx.deps.customer} got 30.")
        return outcome

    agent = from_agent(support, models=["a/m"], deps=lambda run: Deps(run.context["customer"]))
"""


async def test_an_agent_with_deps_an_approval_and_a_typed_answer_runs_under_the_worker_command(scripted, site):
    a = scripted(call("refund", amount=30), "Done.", '{"amount": 3}', '```json\n{"amount": 30}\n```')
    site.write("headway.toml", f'[providers.a]\nbase_url = "{a.url}"\n')
    site.write("app.py", APP)
    assert "from_agent" in site.run("worker", "app:support").stderr
    worker = site.worker("app:agent")
    async with site.connect() as client:
        turn = await client.start("support", "Refund me", context={"customer": "Ada"})
        assert (await turn.wait()).pending[0].arguments == {"amount": 30}
        worker.kill()
        site.worker("app:agent")
        await turn.approve()
        assert (await turn.wait()).output == {"refunded": 30}
    assert a.requests[0].messages[0]["content"].startswith("You help Ada.") and a.requests[0].tools == ["refund"]
    assert a.requests[-1].results == ["Refunded 30 to Ada, approved: True."]
    assert "Ada got 30." in a.requests[-1].last_message


async def test_instructions_and_system_prompts_read_the_prompt_and_the_history_once_a_turn(scripted, headway_connect):
    asked = []
    theirs = Agent(instructions="Be brief.", system_prompt="You are a clerk.", description="Files things.")
    theirs.system_prompt(lambda ctx: f"The shop is {ctx.deps}.")

    @theirs.instructions
    def topic(ctx):
        asked.append((ctx.prompt, len(ctx.messages)))
        return f"They ask about {ctx.prompt}."

    @theirs.tool
    def recall(ctx: RunContext[str]):
        said = [part.content for message in ctx.messages for part in message.parts if hasattr(part, "content")]
        return {"said": said, "prompt": ctx.prompt, "step": ctx.run_step}

    a = scripted("Hello.", call("recall"), "Done.")
    ours = from_agent(theirs, models=["a/m"])
    async with headway_connect(ours, a=a, deps="Acme") as client:
        for message in ("tea", "jam"):
            await client.run(ours, message, conversation="c")
    texts = [request.messages[0]["content"] for request in a.requests]
    assert texts[:2] == [
        f"You are a clerk.\n\nThe shop is Acme.\n\nBe brief.\n\nThey ask about {x}." for x in ("tea", "jam")
    ]
    assert json.loads(a.requests[-1].results[0]) == {"said": ["tea", "Hello.", "jam"], "prompt": "jam", "step": 1}
    assert asked == [("tea", 1), ("jam", 3)] and ours.description == "Files things."


class Patch(BaseModel):
    origin: str = Field("nowhere", validation_alias="from")
    seats: int = 1


async def test_toolsets_hooks_results_and_deferred_loading_carry_over(results_of):
    def change(patch: Patch):
        return f"{patch.origin} {sorted(patch.model_fields_set)}"

    def look():
        return ToolReturn("Here.", content=[BinaryContent(PNG, media_type="image/png")])

    def rare():
        """Count the zebras."""
        return "Three."

    def hidden(): ...

    trips = FunctionToolset([change, hidden], instructions="Trips have seats.").filtered(
        lambda ctx, t: t.name != "hidden"
    )
    hooks = capabilities.Hooks(
        after_tool_execute=lambda ctx, *, result, **_: f"{result}!" if isinstance(result, str) else result
    )
    theirs = Agent(
        tools=[look, pydantic_ai.Tool(rare, defer_loading=True)],
        toolsets=[trips.prefixed("trip")],
        capabilities=[hooks],
    )
    script = [call("trip_change", **{"from": "LHR"}), call("look"), call("find_tools", query="zebras"), call("rare")]
    changed, seen, _, counted = await results_of(from_agent(theirs, models=["a/m"], effects={"look": "read"}), *script)
    assert (changed, counted) == ("LHR ['origin']!", "Three.!") and seen.startswith("Here.")
    first, *_, last = results_of.requests
    assert first.tools == ["look", "trip_change", "find_tools"] and "Trips have seats." in first.messages[0]["content"]
    assert base64.b64encode(PNG).decode() in str(last.messages)


def refund_asking(ctx: RunContext, amount: int):
    if amount > 100 and not ctx.tool_call_approved:
        raise pydantic_ai.ApprovalRequired
    return f"Refunded {amount}."


def refund(amount: int):
    return f"Refunded {amount}."


@pytest.mark.parametrize(
    "parts",
    [
        {"tools": [pydantic_ai.Tool(refund_asking, name="refund")]},
        {"toolsets": [FunctionToolset([refund]).approval_required(lambda ctx, tool, args: args["amount"] > 100)]},
    ],
    ids=["raised", "toolset"],
)
async def test_an_approval_that_depends_on_the_call_is_asked_for(scripted, headway_connect, parts):
    a = scripted(call("refund", amount=5), call("refund", amount=500), "Done.")
    async with headway_connect(from_agent(Agent(**parts), models=["a/m"]), a=a) as client:
        turn = await client.start("default", "Go")
        assert (await turn.wait()).pending[0].arguments == {"amount": 500}
        await turn.approve()
        assert (await turn.wait()).output == "Done."
    assert a.requests[-1].results == ["Refunded 5.", "Refunded 500."]


@dataclass
class Total:
    n: int


@dataclass
class Count:
    n: int


class Login(BaseModel):
    password: SecretStr
    note: str = ""


@pytest.mark.parametrize(
    ("output_type", "said", "change", "expected"),
    [
        (str, "hi", str.upper, "HI"),
        (pydantic_ai.ToolOutput(Total), 'Here: {"n": 1}', lambda total: setattr(total, "n", 2) or total, Total(2)),
        (pydantic_ai.NativeOutput([Total, list[int]]), "[2, 1]", sorted, [1, 2]),
        (
            Login,
            '{"password": "p"}',
            lambda login: login.model_copy(update={"note": "n"}),
            Login(password="p", note="n"),
        ),
        (Patch, '{"from": "LHR"}', lambda patch: patch, Patch.model_validate({"from": "LHR"})),
    ],
)
async def test_an_output_validator_may_change_the_answer(
    scripted, headway_connect, output_type, said, change, expected
):
    theirs = Agent(output_type=output_type)
    theirs.output_validator(lambda value: change(value))
    async with headway_connect(from_agent(theirs, models=["a/m"]), a=scripted(said)) as client:
        assert (await client.run("default", "Go")).output == expected


async def test_a_tool_that_is_registered_too_late_stops_the_turn(scripted, headway_connect):
    theirs = Agent()
    ours = from_agent(theirs, models=["a/m"])
    theirs.tool_plain(refund)
    async with headway_connect(ours, a=scripted()) as client:
        assert "refund are not as they were" in (await client.run(ours, "Go")).stop.reason


def shout(text: str):
    return text.upper()


def later():
    raise pydantic_ai.CallDeferred


async def for_admins(ctx, definition):
    return definition if ctx.deps == "admin" else None


@pytest.mark.parametrize(
    ("parts", "name"),
    [
        ({"model_settings": {"temperature": 0}}, "model_settings"),
        ({"max_concurrency": 2}, "max_concurrency"),
        ({"capabilities": [capabilities.ProcessHistory(lambda messages: messages)]}, "ProcessHistory"),
        ({"capabilities": [capabilities.NativeTool(pydantic_ai.WebSearchTool())]}, "NativeTool"),
        ({"capabilities": [capabilities.Thinking()]}, "Thinking"),
        ({"capabilities": [capabilities.Hooks(before_run=lambda ctx: None)]}, "before_run"),
        ({"capabilities": [capabilities.Thinking().prefix_tools("x")]}, "Thinking"),
        ({"capabilities": [lambda ctx: None]}, "a function among the capabilities"),
        ({"tools": [pydantic_ai.Tool(refund, prepare=for_admins)]}, "prepare of refund"),
        (
            {"toolsets": [FunctionToolset([refund]).filtered(lambda ctx, _: ctx.run_step > 1).prefixed("x")]},
            "FilteredToolset",
        ),
        ({"toolsets": [lambda ctx: None]}, "DynamicToolset"),
        ({"toolsets": [ExternalToolset([])]}, "ExternalToolset"),
        ({"tools": [later]}, "CallDeferred in later"),
        ({"output_type": [Total, Count]}, "Total and Count have the same fields"),
        ({"output_type": [Total, refund]}, "output function or picture refund"),
        ({"output_type": pydantic_ai.TextOutput(shout)}, "TextOutput"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(parts, name):
    with pytest.raises(headway.InvalidInput, match=name):
        from_agent(Agent(**parts), models=["a/m"])


async def test_what_is_ignored_on_purpose_has_no_effect(results_of):
    dropping = capabilities.ProcessHistory(lambda messages: messages[-1:])
    theirs = Agent("test", tools=[refund], model_settings={"seed": 1}, capabilities=[dropping, capabilities.Thinking()])
    with pytest.raises(headway.InvalidInput, match="give models="):
        from_agent(theirs)
    with pytest.raises(
        headway.InvalidInput, match=re.escape("ignore=['model_settings', 'ProcessHistory', 'Thinking']")
    ):
        from_agent(theirs, models=["a/m"])
    ours = from_agent(theirs, models=["a/m"], ignore=["model_settings", "ProcessHistory", "Thinking"])
    assert await results_of(ours, call("refund", amount=1)) == ["Refunded 1."]


async def saved_by_pydantic_ai(scripted):
    a = scripted(call("stock", item="jam"), call("stock", item="tea"), "Maybe.", "Two.")
    theirs = Agent(OpenAIChatModel("m", provider=OpenAIProvider(base_url=a.url, api_key="none")), system_prompt="Obey.")

    @theirs.tool_plain
    def stock(item: str):
        if item == "jam":
            raise ModelRetry("No jam.")
        return {"tea": 2}

    @theirs.output_validator
    def definite(text: str):
        if text == "Maybe.":
            raise ModelRetry("Be definite.")
        return text

    return (await theirs.run(["How much?", BinaryContent(PNG, media_type="image/png")])).all_messages_json()


def said_in_langchain():
    picture = {"type": "image", "base64": base64.b64encode(PNG).decode(), "mime_type": "image/png"}
    return [
        lc.SystemMessage("Obey."),
        lc.HumanMessage([{"type": "text", "text": "How much?"}, picture]),
        lc.AIMessage("", invalid_tool_calls=[{"id": "1", "name": "stock", "args": "{jam", "error": None}]),
        lc.ToolMessage("No jam.", tool_call_id="1", status="error"),
        lc.AIMessageChunk(
            [{"type": "tool_use", "id": "2"}], tool_calls=[{"id": "2", "name": "stock", "args": {"item": "tea"}}]
        ),
        lc.ToolMessage('{"tea": 2}', tool_call_id="2"),
        lc.AIMessage([{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Two."}]),
    ]


@pytest.mark.parametrize("save", [None, lc.messages_to_dict, dumps, lambda said: [each.model_dump() for each in said]])
async def test_a_saved_conversation_goes_on_in_headway(scripted, headway_connect, save):
    saved = save(said_in_langchain()) if save else await saved_by_pydantic_ai(scripted)
    a = scripted(dialect="anthropic")
    async with headway_connect(headway.Agent(models=["a/m"]), a=a) as client:
        await client.import_messages("default", "c", saved)
        assert (await client.run("default", "And now?", conversation="c")).output == "ok"
        with pytest.raises(headway.InvalidInput, match="as a framework saves them"):
            await client.import_messages("default", "d", said_in_langchain())
    (request,) = a.requests
    sent = json.dumps(request.body)
    assert is_well_formed(request) and "No jam." in request.results[0] and request.results[1] == '{"tea": 2}'
    assert request.user_messages[0] == "How much?" and base64.b64encode(PNG).decode() in sent
    assert "Two." in sent and '"is_error": true' in sent and "Obey." not in sent and "Hm." not in sent


EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/migrating.md").read_text(), re.S)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_each_example_in_the_guide_runs(example, scripted, site, monkeypatch):
    def model(request):
        if "refund" in request.tools and not request.results:
            return call("refund", order="A-19")
        return '{"refunded": true, "message": "It is done."}'

    site.write("headway.toml", f'[providers.openai]\nbase_url = "{scripted(model).url}"\n')
    site.write("app.py", example)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    done = subprocess.run([sys.executable, "app.py"], capture_output=True, text=True)
    assert "It is done." in done.stdout, done.stdout + done.stderr
