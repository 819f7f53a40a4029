"""`headway serve` as a real process, which is restarted, and whose worker is killed."""

import asyncio
import re
import signal

import httpx
import pytest
from playwright.async_api import expect

import headway
from headway.testing import call, reply
from headway.workers.embedded import free_ports
from tests.rig import eventually, until
from tests.serve.serving import javascript
from tests.serve.test_mcp import session

pytestmark = pytest.mark.slow

PAY = """
def pay(order: str) -> str:
    with open("paid.txt", "a") as ledger:
        print(order, file=ledger)
    return "paid"
"""
ANSWER = " ".join(f"word{n}" for n in range(40))


def serve(site, *arguments, token="ann"):
    log = site.folder / f"serve-{len(list(site.folder.glob('serve-*')))}.log"
    with log.open("w") as output:
        environment = {"HEADWAY_SERVE_TOKEN": token}
        process = site.spawn("serve", *map(str, arguments), stdout=output, stderr=output, env=environment)
    process.log = log
    process.link = until(lambda: re.findall(r"Open (\S+)", log.read_text()), 120)[0]
    process.url = process.link.partition("/#")[0]
    return process


def stop(process, number=signal.SIGTERM):
    process.send_signal(number)
    assert process.wait(60) == 0
    assert "Traceback" not in process.log.read_text(), process.log.read_text()


async def test_every_client_gets_one_whole_answer_across_a_killed_worker_and_a_restarted_server(
    site, scripted, browser, store_url
):
    is_slow = True

    def model(request):
        if not request.results:
            return call("pay", order=request.last_message)
        return reply("Soon to be cut. ", finish="stall") if is_slow else ANSWER

    provider = scripted(model)
    site.environment["HEADWAY_STORE"] = store_url
    site.configure(provider, 'tools = ["mytools:pay"]', tools=PAY)
    (port,) = free_ports(0)
    worker = site.worker()
    server = serve(site, "--port", port)
    name = site.environment["HEADWAY_TASK_QUEUE"]
    page = await browser.new_page()
    await page.goto(server.link)
    await page.get_by_role("link", name="Chat").click()
    await page.get_by_label("Message", exact=True).fill("page")
    await page.keyboard.press("Enter")
    async with javascript(server.url) as js:
        await js(f"globalThis.chat = await openChat({{ id: '{name}' }}); chat.sendMessage({{ text: 'ai-sdk' }})")
        await js(f"globalThis.agent = openAgent({{ threadId: 't{name}' }})")
        await js("agent.addMessage({ id: 'm', role: 'user', content: 'ag-ui' }); globalThis.run = agent.go()")
        async with session(server.url) as other:
            task = await other.call_tool("default", {"message": "mcp", "wait_seconds": 0})
        await js("await until(() => [chat, agent].every((each) => JSON.stringify(each.messages).includes('cut')))")
        await expect(page.locator(".agent").last).to_contain_text("cut")
        await eventually(lambda: len(provider.requests) == 8)

        worker.kill()
        await asyncio.to_thread(stop, server)
        await expect(page.get_by_role("alert").first).to_contain_text("connection is lost")
        assert await js("await until(() => chat.status === 'error'); return (await run).last.type") == "RUN_ERROR"
        server = serve(site, "--port", port)
        await js("globalThis.resumed = chat.resumeStream(); globalThis.run = agent.go()")
        await js("await until(() => chat.status === 'streaming')")
        server.kill()
        await js("await resumed; await run.catch(() => {})")
        server = serve(site, "--port", port)
        await js("globalThis.resumed = chat.resumeStream(); globalThis.run = agent.go()")
        await js("await until(() => chat.status === 'streaming')")
        is_slow = False
        site.worker()

        parts = await js("await resumed; return chat.messages.flatMap((message) => message.parts)")
        assert [part["text"] for part in parts if part["type"] == "text"] == ["ai-sdk", ANSWER]
        messages = (await js("return run"))["messages"]
        assert [each.get("content") for each in messages] == ["ag-ui", None, "paid", ANSWER]
    async with session(server.url) as other:
        result = await other.call_tool("check_turn", {"turn_id": task.structured_content["turn_id"]})
    assert result.content[0].text == ANSWER
    await expect(page.locator(".agent .markdown")).to_have_text(["", ANSWER])
    await expect(page.locator("#connection")).to_be_hidden()
    assert sorted(site.lines("paid.txt")) == ["ag-ui", "ai-sdk", "mcp", "page"]


async def test_the_demo_has_a_turn_in_each_state_and_lets_in_only_its_token_on_loopback(laptop, browser):
    server = serve(laptop, "--demo", "--port", 0, token="")
    token = {"authorization": f"Bearer {server.link.partition('=')[2]}"}
    async with httpx.AsyncClient(base_url=server.url, timeout=60) as http:

        async def has_each_state():
            statuses = {turn["status"] for turn in (await http.get("/api/turns", headers=token)).json()}
            return statuses == set(headway.Status) - {headway.Status.RUNNING}

        await eventually(has_each_state, every=0.5)
        for headers, status in [
            ({}, 401),
            ({"authorization": "Bearer"}, 401),
            ({"authorization": b"Bearer \xff"}, 401),
            ({**token, "host": "rebound.example"}, 400),
            ({**token, "host": "localhost:1"}, 200),
        ]:
            assert (await http.get("/api/inbox", headers=headers)).status_code == status
    page = await browser.new_page()
    await page.goto(server.link)
    await expect(page.locator(".cards > li")).to_have_count(4)
    assert "token" not in page.url and await browser.cookies() == []
    looping = page.locator(".cards > li", has_text="Deploy the checkout service")
    await looping.get_by_role("textbox").first.fill("I set the secret")
    await looping.get_by_role("button", name="Resume").click()
    await expect(page.get_by_text("The agent answered: It runs on production.").first).to_be_visible()
    await page.get_by_role("link", name="Chat").click()
    await page.get_by_label("Message", exact=True).fill("What is your returns policy?")
    await page.keyboard.press("Enter")
    await expect(page.locator(".markdown table")).to_be_visible()
    await asyncio.to_thread(stop, server, signal.SIGINT)  # With a stream open.


def test_it_serves_an_agent_from_python_with_a_worker_and_says_what_is_wrong(laptop, scripted):
    assert "no agent to serve" in laptop.run("serve").stderr
    laptop.configure(scripted("Hello."))
    laptop.write("app.py", 'import headway\noncall = headway.Agent(name="oncall", models=["a/m"])')
    server = serve(laptop, "app:oncall", "--port", 0)
    taken = laptop.run("serve", "--port", server.url.rpartition(":")[2])
    assert taken.returncode == 2 and "choose another --port" in taken.stderr
    chat = {"id": "c", "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}]}
    answer = httpx.post(
        f"{server.url}/agents/oncall/ai-sdk", json=chat, headers={"authorization": "Bearer ann"}, timeout=60
    )
    assert "Hello." in answer.text
    stop(server)
