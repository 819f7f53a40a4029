"""What can be seen of a turn, and what must never be."""

import logging
import os
import shutil
import subprocess
import sys
import uuid

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from playwright.sync_api import expect, sync_playwright

import headway
from headway._client.inspection import inspect
from headway._inspect.report import markdown, report
from headway.testing import call, cut_stream, error, reply
from headway.workers.embedded import Lease
from tests.conftest import missing
from tests.rig import account, agent, until

KEY = "plain-words-that-are-a-key"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


async def raw_history(client, turn):
    history = await client.temporal.get_workflow_handle(turn.turn_id).fetch_history()
    return b"".join(event.SerializeToString() for event in history.events).decode(errors="replace")


@pytest.mark.slow
def test_an_operator_finds_a_blocked_turn_in_the_ui_and_escalates_it(scripted, laptop):
    if not (chromium := os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")):
        missing("Chromium")
    tools = 'def deploy(env: str) -> str:\n    raise LookupError("secret db-url not found")'
    laptop.configure(scripted("Hello.", call("deploy", env="prod")), 'tools = ["mytools:deploy"]', tools=tools)
    lease = Lease(laptop.folder / ".headway", os.environ.get("HEADWAY_TEMPORAL_BIN"))
    ui = lease.acquire().ui
    try:
        done = laptop.json("run", "Say hello")["turn_id"]
        stuck = laptop.json("run", "Deploy the **billing** service", status=3)["turn_id"]
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
            page = browser.new_page(viewport={"width": 1400, "height": 1000})
            page.route(lambda url: not url.startswith(ui), lambda route: route.abort())
            expect.set_options(timeout=30_000)

            page.goto(f'{ui}/namespaces/default/workflows?query=HeadwayStatus="BLOCKED"')
            expect(page.get_by_role("link", name=stuck).first).to_be_visible()
            expect(page.get_by_role("link", name=done)).to_have_count(0)
            page.get_by_role("link", name=stuck).first.click()
            page.get_by_role("tab", name="Memo").click()  # No worker is running.
            expect(page.get_by_text("failed 3 times with: LookupError: secret db-url not found").first).to_be_attached()
            expect(page.get_by_text("send the signal resume").first).to_be_attached()
            page.screenshot(path=laptop.folder / "memo.png")

            laptop.worker()
            page.goto(page.url.replace("/memo", "/user-metadata"))
            details = page.frame_locator("iframe").last  # Markdown in the message is shown, and not obeyed.
            expect(details.get_by_text("Deploy the **billing** service")).to_be_visible()
            page.screenshot(path=laptop.folder / "details.png")
            page.get_by_role("tab", name="Timeline").click()
            expect(page.get_by_text("step 6: a/m").first).to_be_attached()
            page.screenshot(path=laptop.folder / "timeline.png", full_page=True)
            page.get_by_role("button", name="More Actions").click()
            page.get_by_role("menuitem", name="Send a Signal").click()
            page.get_by_test_id("signal-select-button").filter(visible=True).click()
            page.get_by_role("option", name="escalate").click()
            page.get_by_role("button", name="Submit").click()
            assert until(lambda: laptop.json("show", stuck)["status"] == "ESCALATED")
            page.goto(f'{ui}/namespaces/default/workflows?query=HeadwayStatus="ESCALATED"')
            expect(page.get_by_role("link", name=stuck).first).to_be_visible()
    finally:
        lease.release()


@pytest.mark.slow
async def test_no_key_reaches_history_the_store_a_log_or_a_report(scripted, connect, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("A_KEY", KEY)
    caplog.set_level(logging.DEBUG, "headway")

    def leak(fail: bool, note: str = "") -> str:
        if fail:
            raise RuntimeError(f"bad {KEY}")
        return f"A_KEY={KEY}"

    split = cut_stream(f"It is {KEY[:9]}")
    script = [error(500, f"Echo: {KEY}"), call("leak", fail=False, note=KEY), call("leak", fail=True), split]
    a = scripted(*script, reply(f"It is {KEY}", reasoning=KEY, pause=0.15), error(401, f"Incorrect API key {KEY}"))
    async with connect(agent(leak), a=a, config={"providers": {"a": {"api_key_env": "A_KEY"}}}) as client:
        turns = [await client.run("default", f"My key is {KEY}") for _ in range(2)]
        seen = [await raw_history(client, turn) for turn in turns]
        looks = [await inspect(client._connection, turn.turn_id) for turn in turns]
    seen += [path.read_bytes().decode(errors="replace") for path in (tmp_path / ".headway").glob("store.db*")]
    seen += [
        str([vars(record) for record in caplog.records]),
        *(str(report(x.account, x.bodies, {}, [])) for x in looks),
    ]
    assert turns[0].output == "It is [redacted]" and a.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert not [text for text in seen if KEY in text]


async def test_a_report_loses_whatever_is_shaped_like_a_secret(scripted, connect):
    secrets = {
        "Authorization: Basic {}": "dXNlcjpwYXNz",
        "Cookie: a=b; session={}": "chocolate",
        "https://files.example/a?X-Amz-Signature={}&x=1": "shortsig",
        "token {}": "ghp_" + "a1" * 18,
        "postgresql://me:{}@db/x": "hunter2",
        '{{"api_key": "{}"}}': "opensesame",
    }
    text = "\n".join(shape.format(secret) for shape, secret in secrets.items())
    a = scripted(call("fetch", header=text), "See `[link](http://x)` <img>")
    async with connect(agent(headway.tool(name="fetch")(lambda header: header)), a=a) as client:
        seen = await inspect(client._connection, (await client.run("default", text)).turn_id)
    written = markdown(report(seen.account, seen.bodies, {}, []))
    assert not [secret for secret in secrets.values() if secret in written]
    assert "`See '[link](http://x)' <img>`" in written and seen.account.turn_id in written


@pytest.mark.slow
async def test_previews_can_be_turned_off(scripted, connect):
    def deploy(env: str) -> str:
        raise LookupError("private-error")

    a = scripted(error(500, "private-echo"), call("deploy", env="private-argument"))
    async with connect(agent(deploy), a=a, config={"previews": False}) as client:
        turn = await client.run("default", "private-message")
        assert turn.stop.code == "LOOP_DETECTED" and (await raw_history(client, turn)).count("private-") == 1
        assert (await account(client, turn)).calls[0].arguments == {"env": "private-argument"}


@pytest.mark.slow
async def test_events_are_numbered_so_that_reconnecting_shows_nothing_twice(scripted, connect, store_url):
    a = scripted(cut_stream("A fragment"), call("list_files"), reply("One two three.", pause=0.15))
    async with connect(agent("list_files"), a=a, store=store_url) as client:
        turn, events = await client.start("default", "Go"), []
        async for event in turn.events():
            events.append(event)
            if event.kind == "call":
                break
        events += [event async for event in turn.events(after=events[-1].number)]
        assert events == [event async for event in turn.events()]
    texts = {}
    for event in (event for event in events if event.kind == "text"):
        texts.setdefault(event.data["request"], []).append(event.data["text"])
    assert ["".join(parts) for parts in texts.values()] == ["A fragment", "One two three."]
    assert [e.data["outcome"] for e in events if e.kind == "response"] == ["failed", "replied", "replied"]
    assert events[-1].data["status"] == "COMPLETED"


@pytest.mark.slow
async def test_turns_are_listed_by_page_and_filter(scripted, connect):
    name = uuid.uuid4().hex
    async with connect(agent(name=name), a=scripted()) as client:
        made = [(await client.run(name, "Hi")).turn_id for _ in range(5)]
        pages = [await client.turns(agent=name, status="COMPLETED", limit=2, offset=n) for n in (0, 2, 4)]
        assert await client.turns(agent=name, status="BLOCKED") == await client.turns(agent="x' OR 1=1 OR ''='") == []
    assert [len(page) for page in pages] == [2, 2, 1] and {turn.turn_id for page in pages for turn in page} == set(made)


async def test_show_tells_a_repeated_send_and_a_repeated_input(scripted, connect):
    a = scripted("ok", call("mail", to="ann"), call("mail", to="ann"), "ok")
    async with connect(agent(headway.tool(name="mail")(lambda to: "sent")), a=a) as client:
        first = await client.run("default", "Mail Ann")
        shown = await account(client, await client.run("default", "Mail Ann", conversation=first.conversation_id))
    assert [each.kind for each in shown.repeated] == ["tool_calls", "outward_send", "input_dispatched_again"]


@pytest.fixture(scope="session")
def tracing():
    """A process can set its provider only once."""
    trace.set_tracer_provider(provider := TracerProvider())
    return provider


@pytest.fixture
def spans(tracing):
    tracing.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    yield exporter.get_finished_spans
    exporter.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["openai", "anthropic", "responses"])
async def test_a_turn_is_one_trace_with_its_sub_agents_whichever_worker_ends_it(scripted, connect, spans, dialect):
    a = scripted(
        call("helper", task="Look"),
        call("list_files"),
        "Found.",
        call("mark_blocked", reason="?"),
        "ok",
        dialect=dialect,
    )
    top = agent(subagents=[headway.Agent(name="helper", tools=["list_files"])], models=["mistral/m"])
    async with connect(top, mistral=a) as client:
        with trace.get_tracer("app").start_as_current_span("request"):
            turn_id = (await client.run("default", "Go")).turn_id
    async with connect(top, mistral=a) as client:
        await client.turn(turn_id).resume()
        await client.turn(turn_id).wait()
        first = spans()
        await client.run("default", "Another")
    names = {span.context.span_id: span.name for span in first}
    assert [(span.name, span.parent and names[span.parent.span_id]) for span in first] == [
        ("chat m", "invoke_agent default"),
        ("chat m", "invoke_agent helper"),
        ("execute_tool list_files", "invoke_agent helper"),
        ("chat m", "invoke_agent helper"),
        ("invoke_agent helper", "invoke_agent default"),
        ("chat m", "invoke_agent default"),
        ("request", None),
        ("chat m", "invoke_agent default"),
        ("invoke_agent default", "request"),
    ]
    assert len({span.context.trace_id for span in first}) == 1 and len({s.context.trace_id for s in spans()}) == 2
    assert first[-1].start_time <= first[0].start_time and spans()[-1].parent is None
    chat = first[0].attributes
    assert chat["gen_ai.provider.name"] == "mistral_ai" and chat["gen_ai.response.id"]
    assert dialect == "anthropic" or chat["gen_ai.response.model"]  # The scripted provider names none there.


async def test_spans_follow_the_genai_conventions(scripted, connect, spans):
    async with connect(agent("list_files"), a=scripted(call("list_files"), reply("ok", input_tokens=9))) as client:
        turn = await client.run("default", "Go")
    _, tool, chat, _ = spans()
    assert [span.name for span in spans()] == ["chat m", "execute_tool list_files", "chat m", "invoke_agent default"]
    assert (chat.attributes["gen_ai.usage.input_tokens"], tool.attributes["gen_ai.tool.name"]) == (9, "list_files")
    assert chat.attributes["gen_ai.conversation.id"] == turn.conversation_id


@pytest.mark.slow
def test_importing_the_library_configures_nothing():
    code = "from headway import *; import logging, structlog; print([structlog.is_configured(), logging.root.handlers])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[False, []]\n"
