"""The guides' examples do what the guides say, when they are run as they are printed."""

import asyncio
import hashlib
import hmac
import json
import os
import re
import runpy
import shutil
import socket
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from headway.testing import call, outage, stall
from headway.workers import server_program
from headway.workers.embedded import free_ports
from tests.conftest import missing
from tests.rig import ROOT
from tests.serve.serving import CLIENTS
from tests.workflows.test_visibility import QUIET

pytestmark = pytest.mark.slow
PATIENCE = 120  # Seconds. Only a broken example waits this long.


def blocks(guide, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / f"docs/guides/{guide}.md").read_text(), re.S)


def providers(**scripted):
    return "".join(f'[providers.{name}]\nbase_url = "{model.url}"\n' for name, model in scripted.items())


def environment(site):
    return {**os.environ, **site.environment, "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}


def shell(site, script):
    command = ["bash", "-ec", script]
    done = subprocess.run(command, cwd=site.folder, env=environment(site), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


@pytest.fixture
def serve(tmp_path):
    """Starts a web server's command, waits until it listens on the port, and gives the file that has its output."""
    with ExitStack() as stack:

        def start(site, port, *command):
            log = tmp_path / f"server-{port}.log"
            output = stack.enter_context(log.open("w"))
            process = subprocess.Popen(command, cwd=site.folder, env=environment(site), stdout=output, stderr=output)
            stack.callback(process.wait)
            stack.callback(process.kill)

            def listens():
                assert process.poll() is None, log.read_text()
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", port)) == 0

            until(listens)
            return log

        yield start


def test_production_falls_back_and_answers_a_repeated_message_once(scripted, site, postgres):
    first, second = scripted(outage()), scripted("At nine.")
    site.write("headway.toml", blocks("production", "toml")[0] + providers(anthropic=first, openai=second))
    site.write("ask.py", blocks("production", "python")[0])
    site.environment |= {"HEADWAY_STORE": postgres.new_database(), "OPENAI_API_KEY": "x", "ANTHROPIC_API_KEY": "x"}
    site.worker()
    shell(site, blocks("production", "sh")[1])

    assert shell(site, "python ask.py; python ask.py") == "COMPLETED At nine.\n" * 2
    assert first.requests and len(second.requests) == 1
    assert site.json("budget", "launch")["total_tokens"] > 0
    assert "acme" in site.run("usage", "--by", "label:tenant").stdout


def test_an_alert_starts_one_turn_and_its_approval_calls_back(scripted, site, serve):
    model = scripted(call("shell", command="true"))
    (port,) = free_ports(0)
    configuration = blocks("webhooks-and-schedules", "toml")[0].replace(":8000", f":{port}")
    site.write("headway.toml", configuration + providers(openai=model))
    site.write("hooks.py", blocks("webhooks-and-schedules", "python")[0])
    site.environment |= {"OPENAI_API_KEY": "x", "ALERTS_SECRET": "alerts", "HOOK_SECRET": "hook"}
    site.worker()
    log = serve(site, port, sys.executable, "-m", "uvicorn", "hooks:app", "--port", str(port))
    body = json.dumps({"id": uuid.uuid4().int, "summary": "The disk is full."}).encode()
    signed = {"X-Signature": "sha256=" + hmac.new(b"alerts", body, hashlib.sha256).hexdigest()}

    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE) as http:
        assert [http.post(path, content=body).status_code for path in ("/alerts", "/needs-person")] == [401, 401]
        first, again = [http.post("/alerts", content=body, headers=signed).json() for _ in range(2)]
        for summary, status in {b"The disk is fine.": 409, b"": 422}.items():
            changed = body.replace(b"The disk is full.", summary)
            signed = {"X-Signature": "sha256=" + hmac.new(b"alerts", changed, hashlib.sha256).hexdigest()}
            assert http.post("/alerts", content=changed, headers=signed).status_code == status

    until(lambda: f"{first['turn_id']} is AWAITING_APPROVAL" in log.read_text())
    assert first == again and len(model.requests) == 1
    site.run("cancel", first["turn_id"])


def test_the_schedule_starts_a_turn_while_an_earlier_one_awaits_approval(scripted, site):
    model = scripted(call("shell", command="true"), "The backups are whole.")
    site.write("headway.toml", blocks("webhooks-and-schedules", "toml")[0] + providers(openai=model))
    site.environment |= {"OPENAI_API_KEY": "x", "HOOK_SECRET": "hook"}
    site.worker()
    temporal = server_program.find(os.environ.get("HEADWAY_TEMPORAL_BIN"))
    script = blocks("webhooks-and-schedules", "sh")[0].replace("queue headway", "queue $HEADWAY_TASK_QUEUE")
    script = script.replace("temporal ", f"{temporal} ")

    def turn_of_run(index):
        described = json.loads(shell(site, f"{temporal} schedule describe --schedule-id backups --output json"))
        runs = described["info"].get("recentActions", [])
        return runs[index]["startWorkflowResult"]["workflowId"] if len(runs) > index else None

    shell(site, script)
    try:
        first = until(lambda: turn_of_run(0))
        until(lambda: model.requests)
        time.sleep(1)  # Two runs in the same second would get the same workflow id.
        shell(site, script.splitlines()[-1])
        second = until(lambda: turn_of_run(1))
    finally:
        shell(site, f"{temporal} schedule delete --schedule-id backups")
    assert site.json("wait", second)["output"] == "The backups are whole."
    assert site.json("show", first)["status"] == "AWAITING_APPROVAL"
    site.run("cancel", first)
    assert model.requests[0].user_messages == ["Check the backups"]


@pytest.fixture
def analyst(tmp_path):
    if (
        not shutil.which("bwrap")
        or subprocess.run(["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]).returncode
    ):
        missing("bubblewrap, and permission to create namespaces")
    (tmp_path / "sandbox.py").write_text(blocks("sandbox", "python")[0])
    return runpy.run_path(str(tmp_path / "sandbox.py"))["analyst"]


async def test_sandboxed_code_runs_and_reaches_nothing_outside(analyst, scripted, connect, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "swordfish")
    private = tmp_path / "private.txt"
    private.write_text("swordfish")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        expected = {
            "open('notes', 'w').write('x'); print(6 * 7)": "42",
            f"print(open({str(private)!r}).read())": "FileNotFoundError",
            "import os; print('kept:', os.listdir())": "kept: []",
            f"import socket; socket.create_connection({listener.getsockname()})": "ConnectionRefusedError",
            "import os; print('password:', os.environ.get('SHOP_PASSWORD'))": "password: None",
            "bytearray(2_000_000_000)": "MemoryError",
            "import os; print('writable:', os.access('/', os.W_OK), os.access('/usr', os.W_OK))": "False False",
        }
        model = scripted(*(call("run_python", code=code) for code in expected), "Done.")
        async with connect(analyst, openai=model) as client:
            assert (await client.run(analyst, "Go")).output == "Done."
    for wanted, result in zip(expected.values(), model.requests[-1].results, strict=True):
        assert wanted in result and "swordfish" not in result


async def test_cancelling_ends_what_sandboxed_code_started(analyst, scripted, connect):
    seconds = f"600.{uuid.uuid4().int % 10**9}"

    def sleeps():
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):  # The process has ended since the listing.
                if path.read_bytes() == f"/usr/bin/sleep\0{seconds}\0".encode():
                    return True
        return False

    model = scripted(call("run_python", code=f"import subprocess; subprocess.run(['/usr/bin/sleep', '{seconds}'])"))
    async with connect(analyst, openai=model) as client:
        turn = await client.start(analyst, "Go")
        await asyncio.to_thread(until, sleeps)
        await turn.cancel()
        assert (await turn.wait()).status == "CANCELLED"
        await asyncio.to_thread(until, lambda: not sleeps())


def test_the_nextjs_chat_approves_reloads_and_stops(scripted, site, serve):
    node = shutil.which("node", path=ROOT / ".ci/tools/conda/bin") or shutil.which("node")
    if not (node and (CLIENTS / "node_modules/next").exists() and shutil.which("chromium")):
        missing("Chromium, Node 22, and `npm install` in tests/serve/clients")
    model = scripted(call("cancel_order", order="A-19"), "It is cancelled.", stall())
    agent_port, next_port = free_ports(0, 0)
    site.write("headway.toml", providers(openai=model))
    site.write("server.py", blocks("nextjs", "python")[0])
    for text in blocks("nextjs", "js"):
        path = site.folder / text.splitlines()[0].removeprefix("// ")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    # The rest of a new project. Turbopack follows the link to node_modules only inside its root.
    site.write("app/layout.js", "export default ({ children }) => <html><body>{children}</body></html>;")
    site.write("next.config.mjs", 'export default { turbopack: { root: "/" } };')
    site.write("package.json", "{}")
    (site.folder / "node_modules").symlink_to(CLIENTS / "node_modules")
    site.environment |= {"OPENAI_API_KEY": "x", "AGENT_SECRET": "secret", "NEXT_TELEMETRY_DISABLED": "1"}
    site.environment |= {"AGENT_URL": f"http://127.0.0.1:{agent_port}", "HEADWAY_TASK_QUEUE": "support"}
    program = "node_modules/next/dist/bin/next"
    shell(site, f"PATH={os.path.dirname(node)}:$PATH node {program} build")
    site.worker("server:support")
    serve(site, agent_port, sys.executable, "-m", "uvicorn", "server:app", "--port", str(agent_port))
    serve(site, next_port, node, program, "start", "--hostname", "127.0.0.1", "--port", str(next_port))
    chat = uuid.uuid4().hex
    api = f"/agent/agents/support/ai-sdk/{chat}"

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        page.set_default_timeout(PATIENCE * 1000)

        def send(text):
            page.get_by_label("Message").fill(text)
            page.get_by_role("button", name="Send").click()

        # Chromium may report a stream that was read to its end as failed, and `Response.finished` then never returns.
        ended = []
        page.on("requestfinished", lambda request: ended.append(request.url))
        page.on("requestfailed", lambda request: ended.append(request.url))

        def has_resumed():
            page.wait_for_timeout(50)  # Playwright delivers events only while it is being called.
            return any(url.endswith("/stream") for url in ended)

        def reload():
            """Waits for `resume` to finish too, so that the next click does not race it."""
            ended.clear()
            page.goto(f"http://127.0.0.1:{next_port}/chat/{chat}")
            until(has_resumed)
            expect(page.get_by_role("button", name="Send")).to_be_enabled(timeout=PATIENCE * 1000)

        reload()
        send("Cancel A-19")
        page.get_by_text('Run cancel_order with {"order":"A-19"}?').wait_for()
        reload()
        page.get_by_role("button", name="Approve").click()
        page.get_by_text("It is cancelled.").wait_for()
        assert model.requests[-1].results == ["Cancelled A-19."]
        expect(page.get_by_role("button", name="Send")).to_be_enabled(timeout=PATIENCE * 1000)

        reload()
        page.get_by_text("It is cancelled.").wait_for()
        send("Tell me a story")
        until(lambda: len(model.requests) == 3)
        page.get_by_role("button", name="Stop").click()
        expect(page.get_by_role("button", name="Send")).to_be_enabled(timeout=PATIENCE * 1000)

    until(lambda: "CANCELLED" in httpx.get(f"http://127.0.0.1:{next_port}/agent/api/turns", timeout=PATIENCE).text)
    forged = {"origin": "https://other.example", "sec-fetch-site": "cross-site"}
    assert httpx.post(f"http://127.0.0.1:{next_port}{api}/cancel", headers=forged, timeout=PATIENCE).status_code == 403
    direct = httpx.get(f"http://127.0.0.1:{agent_port}{api}/messages", headers={"x-user": "user-17"}, timeout=PATIENCE)
    assert direct.status_code == 401
