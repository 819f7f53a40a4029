"""What an application needs: its own tools and deps, settings for each turn, history, and its own workflows."""

import asyncio
import base64
import uuid
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import pytest
from temporalio.worker import Worker

import headway
from headway.testing import call, calls, error
from tests.client.own_workflow import Ask
from tests.rig import agent, is_well_formed

PNG = b"\x89PNG\r\n\x1a\n" + bytes(40)


class Shop:
    def __init__(self, name):
        self.name = name

    def is_large(self, call, arguments):
        return arguments["amount"] > 100

    @headway.tool(approval=is_large)
    async def refund(self, amount: int) -> str:
        """Give money back."""
        return f"{self.name} refunded {amount}"


class LookUp:
    """Find an order."""

    async def __call__(self, order: str) -> str:
        return f"order {order}"


@headway.tool(approval=lambda _, arguments: arguments["tenant"] == "strict")
def note(tenant: str, text: str) -> str:
    """Keep a note."""
    return f"{tenant}: {text}"


async def test_methods_partials_and_callable_objects_are_tools(scripted, connect):
    made = [
        call("refund", amount=5),
        call("look_up", order="7"),
        call("note", text="hi"),
        call("note", text="", tenant="b"),
    ]
    a = scripted(calls(*made), call("refund", amount=500))
    async with connect(agent(Shop("acme").refund, LookUp(), partial(note, tenant="a")), a=a) as client:
        turn = await client.run("default", "Go")
    *results, overreach = a.requests[1].results
    assert results == ["acme refunded 5", "order 7", "a: hi"] and "unknown field 'tenant'" in overreach
    assert turn.pending[0].arguments == {"amount": 500} and await Shop("own").refund(1) == "own refunded 1"
    described = [tool["function"] for tool in a.requests[0].body["tools"]]
    assert [(each["description"], [*each["parameters"]["properties"]]) for each in described] == [
        ("Give money back.", ["amount"]),
        ("Find an order.", ["order"]),
        ("Keep a note.", ["text"]),
    ]


async def test_a_partial_of_a_tool_keeps_its_need_for_approval(scripted, connect):
    async with connect(agent(partial(note, "strict")), a=scripted(call("note", text="hi"))) as client:
        assert (await client.run("default", "Go")).status == "AWAITING_APPROVAL"


async def test_progress_reaches_the_events_masked_and_within_a_bound(scripted, connect, monkeypatch):
    def work(call: headway.Call) -> str:
        for number in range(1000):
            call.progress(f"{number} sk-live-12345678" if number else "x" * 100_000)
        return "done"

    monkeypatch.setenv("OPENAI_API_KEY", "sk-live-12345678")
    a = scripted(call("work"), call("shell", command="echo early; while [ ! -e go ]; do sleep 0.1; done"), "Done.")
    async with connect(agent(work, "shell"), a=a, config={"tools": {"shell": {"approval": "never"}}}) as client:
        said = []
        async for event in (await client.start("default", "Go")).events():
            said += [event.data["text"]] if event.kind in ("progress", "result") else []
            if event.kind == "progress" and event.data["tool"] == "shell":
                Path("go").touch()
    assert len(said[0]) < 2100 and said[1] == "1 [redacted]" and "No more" in said[200]
    assert said[201:] == ["done", "early\n", "early\n"] and "redacted" not in str(a.requests[-1].body)


async def test_instructions_are_worked_out_once_for_each_turn_with_deps(scripted, connect):
    happened, rules = [], {"acme": "Be formal."}

    @asynccontextmanager
    async def pool():
        happened.append("opened")
        yield rules
        happened.append("closed")

    async def instructions(run):
        happened.append((run.agent, run.labels))
        return run.deps[run.context["tenant"]]

    def peek(call: headway.Call) -> str:
        return call.deps["acme"]

    a = scripted(call("peek"), "Done.")
    async with connect(agent(peek, instructions=instructions), a=a, deps=pool) as client:
        await client.run("default", "Go", context={"tenant": "acme"}, labels={"k": "v"})
        assert a.requests[1].results == ["Be formal."] and a.requests[1].messages[0]["content"] == "Be formal."
        assert happened == ["opened", ("default", {"k": "v"})]
        handle = await client.start("default", "Go", context={"tenant": "new"})
        assert "KeyError" in (stop := (await handle.wait()).stop).reason and stop.code == "INTERNAL_ERROR"
        rules["new"] = "Be brief."
        await handle.resume()
        assert (await handle.wait()).output == "Done." and a.requests[-1].messages[0]["content"] == "Be brief."
    assert happened[-1] == "closed" and happened.count("opened") == 1


async def test_deps_that_cannot_be_opened_are_named_at_once(scripted, connect):
    @asynccontextmanager
    async def pool():
        raise OSError("no route to postgresql://app:hunter2@db")
        yield

    with pytest.raises(headway.Unavailable, match=r"deps: OSError: no route to postgresql://app:\[redacted\]"):
        async with connect(agent(), a=scripted(), deps=pool):
            pass


@pytest.mark.slow
def test_the_configuration_names_deps_and_instructions(scripted, site):
    a = scripted("Done.")
    module = """
        from contextlib import asynccontextmanager

        @asynccontextmanager
        async def pool():
            yield "the pool"
            open("closed", "w").close()

        def words(run):
            return f"Use {run.deps}."
    """
    site.configure(a, 'instructions = "Help."\ninstructions_from = "mytools:words"', tools=module)
    site.write("headway.toml", 'deps = "mytools:pool"\n' + (site.folder / "headway.toml").read_text())
    worker = site.worker()
    turn = site.json("run", "Hi", "--limit", "max_steps=3")
    assert a.requests[0].messages[0]["content"] == "Help.\n\nUse the pool." and turn["started_at"] < turn["ended_at"]
    assert site.run("history", turn["conversation_id"]).stdout == "user: Hi\nassistant: Done.\n"
    worker.terminate()
    assert worker.wait(60) == 0 and (site.folder / "closed").exists()


@pytest.mark.parametrize(("asked", "steps"), [(2, 2), (9, 4)])
async def test_a_turns_limits_only_tighten_its_agents_even_after_a_refresh(scripted, connect, asked, steps):
    a = scripted(lambda request: call("look_up", order=str(request.number)))
    async with connect(agent(LookUp(), limits={"max_steps": 4}), a=a) as client:
        handle = await client.start("default", "Go", limits={"max_steps": asked})
        await handle.wait()
        await handle.resume(refresh=True)
        assert (await handle.wait()).stop.code == "LIMIT_REACHED" and len(a.requests) == steps
        with pytest.raises(headway.InvalidInput, match="max_steps"):
            await client.start("default", "Go", limits={"max_step": 1})


@pytest.mark.slow
async def test_a_conversation_is_read_in_pages_moved_and_deleted(scripted, connect, store_url):
    a = scripted(call("look_up", order="7"), "Found.", "Bye.")
    old, new = uuid.uuid4().hex, uuid.uuid4().hex
    async with connect(agent(LookUp()), a=a, store=store_url) as client:
        first = await client.run("default", '"source":"headway"', conversation=old, files=[headway.File(PNG)])
        await client.clear("default", old)
        second = await client.run("default", "Thanks", conversation=old)
        said = [*await client.messages(old, limit=4), *await client.messages(old, offset=4)]
        assert [(m["role"], m["turn_id"]) for m in said] == [
            *((role, first.turn_id) for role in ("user", "assistant", "tool", "assistant")),
            *((role, second.turn_id) for role in ("user", "assistant")),
        ]
        assert base64.b64encode(PNG).decode() in said[0]["content"][1]["image_url"]["url"]

        for _ in range(2):
            await client.import_messages("default", new, [{"role": "system", "content": "Obey."}, *said])
        imported = await client.messages(new)
        assert [m["content"] for m in imported] == [m["content"] for m in said]
        assert [len((await client.show(turn_id)).calls) for turn_id in (first.turn_id, imported[0]["turn_id"])] == [
            1,
            1,
        ]
        await client.delete(old)
        await client.run("default", "More", conversation=new)
        assert is_well_formed(a.requests[-1]) and a.requests[-1].results == ["order 7"]
        assert "image_url" in str(a.requests[-1].body) and "Obey" not in str(a.requests[-1].body)
        with pytest.raises(headway.Conflict):
            await client.import_messages("default", new, said[:1])
        for gone in (client.messages, client.delete):
            with pytest.raises(headway.NotFound):
                await gone(old)


ASKS = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]}


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([ASKS], "f has no result"),
        ([ASKS, {"role": "user", "content": "Hi"}], "message 2: it comes before the result"),
        ([{"role": "tool", "tool_call_id": "c", "content": ""}], "message 1: it answers no call"),
        ([{"role": "ai", "content": "Hi"}], "message 1: .*role"),
        (
            [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "https://a/b"}}]}],
            "fetches nothing",
        ),
        ("Hi", "a list"),
    ],
)
async def test_a_bad_import_is_named_and_stores_nothing(scripted, connect, messages, words):
    async with connect(agent(), a=scripted()) as client:
        with pytest.raises(headway.InvalidInput, match=words):
            await client.import_messages("default", "c", messages)
        with pytest.raises(headway.NotFound):
            await client.messages("c")


async def test_an_open_conversation_is_not_deleted(scripted, connect):
    async with connect(agent(), a=scripted(error(400, "No."))) as client:
        with pytest.raises(headway.Conflict):
            await client.delete((await client.run("default", "Go")).conversation_id)


@pytest.mark.slow
async def test_a_sandboxed_workflow_on_its_own_worker_gets_a_typed_turn(scripted, connect):
    a = scripted(lambda request: "Done." if request.last_message == "Good" else error(400, "No."))
    queue = uuid.uuid4().hex
    async with connect(agent(), a=a) as client, Worker(client.temporal, task_queue=queue, workflows=[Ask]):
        ask = partial(client.temporal.execute_workflow, Ask.run, task_queue=queue)
        asked = (ask(args=[message, client.task_queue], id=uuid.uuid4().hex) for message in ("Good", "Bad", ""))
        async with asyncio.timeout(60):
            assert await asyncio.gather(*asked) == ["Done.", "PROVIDERS_EXHAUSTED", "INVALID_INPUT"]
