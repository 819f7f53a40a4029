"""A write whose answer is lost is never simply made again."""

import asyncio
import json
import signal
import socket
import struct
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psycopg
import pytest

import headway
from headway.policies.turn.escalation import next_signal
from headway.policies.turn.lost_answers import may_have_left, tells_of_loss
from headway.testing import call
from headway.workers.embedded import free_ports
from tests.rig import account, agent, eventually, reaches

OUTPUT = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}


class Shop(BaseHTTPRequestHandler):
    """The path says what becomes of a request that has taken effect. It speaks enough MCP to take a call."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        asked, how = json.loads(body) if body else {}, self.path.strip("/")
        if asked.get("method") not in (None, "tools/call"):
            return self._set_up(asked)
        self.server.charges.append(how)
        if how == "slow":
            time.sleep(1)
        elif how == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif how.isdigit():
            self._send(int(how), "<html>No.</html>", "text/html")
        elif how != "drop":
            said = {"unfit": "charged", "declined": "The card was declined.", "relayed": "upstream request timed out"}
            self._result(asked, {"content": [{"type": "text", "text": said[how]}], "isError": how != "unfit"})
        return None

    def _set_up(self, asked):
        about = {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "s", "version": "1"},
        }
        tools = {"tools": [{"name": "charge", "inputSchema": {"type": "object"}, "outputSchema": OUTPUT}]}
        if result := {"initialize": about, "tools/list": tools}.get(asked["method"]):
            return self._result(asked, result)
        error = {"jsonrpc": "2.0", "id": asked.get("id"), "error": {"code": -32601, "message": "unknown"}}
        return self._send(200, json.dumps(error)) if "id" in asked else self._send(202, "")

    def _result(self, asked, result):
        self._send(200, json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}))

    def _send(self, status, text, kind="application/json"):
        self.send_response_only(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def shop():
    with ThreadingHTTPServer(("127.0.0.1", 0), Shop) as server:
        server.charges, server.url, server.handle_error = [], f"http://127.0.0.1:{server.server_port}", lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def with_httpx(url):
    httpx.post(url, timeout=0.2).raise_for_status()


def with_async_httpx(url):
    async def post():
        async with httpx.AsyncClient(timeout=0.2) as client:
            (await client.post(url)).raise_for_status()

    asyncio.run(post())


def with_urllib(url):
    urllib.request.urlopen(url, b"", timeout=0.2)


def wrapped(url):
    try:
        with_httpx(url)
    except Exception:
        raise RuntimeError("the payment failed") from None


def raised_by(work, *arguments):
    with pytest.raises(Exception) as raised:
        work(*arguments)
    return raised.value


@pytest.mark.parametrize("client", [with_httpx, with_async_httpx, with_urllib, wrapped])
def test_a_request_that_may_have_left_is_told_from_one_that_did_not(shop, client):
    lost = {
        how: may_have_left(raised_by(client, f"{shop.url}/{how}")) for how in ("slow", "reset", "drop", "502", "504")
    }
    assert lost == dict.fromkeys(lost, True)
    assert not any(may_have_left(raised_by(client, f"{shop.url}/{how}")) for how in ("400", "402", "429", "500"))
    assert not may_have_left(raised_by(client, f"http://127.0.0.1:{free_ports(0)[0]}"))


@pytest.mark.parametrize("client", [with_httpx, with_async_httpx, with_urllib])
def test_a_time_out_in_connecting_is_a_plain_failure(client):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, socket.create_connection(full.getsockname()):
        assert not may_have_left(raised_by(client, f"http://127.0.0.1:{full.getsockname()[1]}"))


@pytest.mark.parametrize("client", [with_httpx, with_urllib])
def test_a_retry_that_cannot_connect_does_not_hide_the_first_time_out(shop, client):
    def twice():
        try:
            client(f"{shop.url}/slow")
        except Exception:
            client(f"http://127.0.0.1:{free_ports(0)[0]}")

    assert may_have_left(raised_by(twice))


def test_other_errors_are_sorted_by_what_they_are_and_not_by_a_word(postgres):
    with psycopg.connect(postgres.new_database(), autocommit=True) as connection:
        assert not may_have_left(raised_by(connection.execute, "SELECT timeout FROM nowhere"))
        assert may_have_left(raised_by(connection.execute, "SELECT pg_terminate_backend(pg_backend_pid())"))
    assert not may_have_left(raised_by(psycopg.connect, f"postgresql://127.0.0.1:{free_ports(0)[0]}"))
    assert may_have_left(ExceptionGroup("", [ValueError(), TimeoutError()]))
    assert not may_have_left(ValueError("timeout must be positive; order 504 timed out"))
    assert not tells_of_loss("Invalid argument: timeout. Order 504 is unknown.")
    assert tells_of_loss("HTTPConnectionPool(host=x): Read timed out.") and tells_of_loss("Error executing tool pay")


@pytest.mark.slow
async def test_a_write_that_times_out_stops_the_turn_and_a_read_only_fails(scripted, connect, shop):
    def charge() -> None:
        with_httpx(f"{shop.url}/slow")

    look = headway.tool(name="look", effect="read")(charge)
    a = scripted(call("look"), call("charge"), call("charge"), "Done.")
    async with connect(agent(charge, look), a=a) as client:
        turn = await client.run("default", "Go")
    assert (turn.stop.code, len(shop.charges)) == ("OUTCOME_UNKNOWN", 2) and "ReadTimeout" in turn.stop.reason


@pytest.mark.parametrize(
    ("how", "outcome"),
    [
        *((lost, "OUTCOME_UNKNOWN") for lost in ("504", "502", "drop", "relayed")),
        *((refusal, "Error") for refusal in ("401", "429", "declined")),
        ("unfit", "charged"),
    ],
)
async def test_an_mcp_write_is_unknown_only_when_its_answer_is_lost(scripted, connect, shop, how, outcome):
    a = scripted(call("charge"), lambda request: request.results[0])
    async with connect(agent("mcp:shop"), a=a, config={"mcp": {"shop": {"url": f"{shop.url}/{how}"}}}) as client:
        turn = await client.run("default", "Go")
    assert (turn.output or turn.stop.code).startswith(outcome) and shop.charges == [how]


async def test_a_tool_can_say_for_itself_what_became_of_it(scripted, connect):
    def refuse() -> None:
        try:
            raise TimeoutError
        except TimeoutError:
            raise headway.Refused("The till is shut.") from None

    def lose() -> None:
        raise headway.OutcomeUnknown("the bank did not answer")

    a = scripted(call("refuse"), call("lose"))
    async with connect(agent(refuse, lose), a=a) as client:
        turn = await client.run("default", "Go")
    assert a.requests[1].results == ["The till is shut."]
    assert turn.stop.code == "OUTCOME_UNKNOWN" and "the bank did not answer" in turn.stop.reason


async def test_the_suggested_signal_does_not_guess_whether_a_write_happened(scripted, connect):
    def pay() -> None:
        raise TimeoutError

    async with connect(agent(pay), a=scripted(call("pay"))) as client:
        turn = await client.run("default", "Go")
    assert "(TimeoutError)" in turn.stop.reason
    assert next_signal(turn) == ("resume", {"guidance": "Check whether the write happened, and say so here."})


async def test_the_model_is_told_that_a_killed_command_may_have_had_effects(scripted, connect):
    a, config = (
        scripted(call("shell", command="sleep 30"), "Hm."),
        {"tools": {"shell": {"timeout": 1, "approval": "never"}}},
    )
    async with connect(agent("shell"), a=a, config=config) as client:
        await client.run("default", "Go")
    assert "may have had some or all of its effects" in a.requests[1].results[0]


def fails(**_):
    raise ConnectionError("no lookup either")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("losses", "check", "runs", "outcome"),
    [
        (9, lambda call, order: f"found {order}", 1, "found 7"),
        (1, lambda: None, 2, "charged 7"),
        (9, lambda: None, 3, "Error: the call was tried 3 times"),
        (9, fails, 1, "OUTCOME_UNKNOWN"),
        (9, lambda: False, 1, "OUTCOME_UNKNOWN"),
        (9, list, 1, "OUTCOME_UNKNOWN"),
    ],
)
async def test_reconcile_settles_a_lost_answer_with_no_person(scripted, connect, losses, check, runs, outcome):
    keys = []

    @headway.tool(reconcile=check)
    async def charge(call: headway.Call, order: int) -> str:
        keys.append(call.key)
        if len(keys) <= losses:
            raise TimeoutError
        return f"charged {order}"

    async with connect(agent(charge), a=scripted(call("charge", order=7), lambda r: r.results[0])) as client:
        turn = await client.run("default", "Go")
    assert (
        (turn.output or turn.stop.code).startswith(outcome) and keys == keys[:1] * runs and turn.usage.tool_runs == runs
    )


@pytest.mark.slow
async def test_reconcile_is_not_asked_while_the_first_attempt_still_runs(scripted, connect):
    charges, asked = [], []

    @headway.tool(timeout=0.2, reconcile=lambda: asked.append(1))
    def charge() -> str:
        time.sleep(3)
        charges.append(1)
        return "charged"

    async with connect(agent(charge), a=scripted(call("charge"), lambda r: r.results[0])) as client:
        assert ((await client.run("default", "Go")).output, charges, asked) == ("charged", [1], [])


FROZEN = """
def nothing_yet():
    return None

def charge() -> str:
    open("began", "a").write("began\\n")
    while not os.path.exists("go"):
        time.sleep(0.05)
    return "charged"
"""


@pytest.mark.slow
async def test_a_write_is_not_run_again_beside_a_frozen_worker_on_the_same_machine(scripted, site, postgres):
    site.environment["HEADWAY_STORE"] = postgres.new_database()
    a, rest = scripted(call("charge"), lambda r: r.results[0]), '[tools.charge]\nreconcile = "mytools:nothing_yet"'
    site.configure(a, 'tools = ["mytools:charge"]', rest, FROZEN)
    one_machine = {"TMPDIR": str(site.folder)}
    frozen = site.worker(env=one_machine)
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await eventually(lambda: site.lines("began"))
        frozen.send_signal(signal.SIGSTOP)
        site.worker(env=one_machine)
        assert "may still go on" in (await turn.wait()).stop.reason
        site.write("go", "")
        frozen.send_signal(signal.SIGCONT)
        assert (await reaches(turn, "COMPLETED")).output == "charged" and site.lines("began") == ["began"]


async def test_a_reconcile_that_cannot_be_called_is_refused_on_loading(scripted, connect):
    with pytest.raises(headway.InvalidInput, match="reconcile takes oder"):
        async with connect(agent(headway.tool(name="t", reconcile=lambda oder: None)(lambda order: 1)), a=scripted()):
            pass


@pytest.mark.parametrize("cancelled", ["child", "parent"])
async def test_cancelling_in_a_write_names_it_and_stops_the_parent(scripted, connect, cancelled):
    began = []

    async def pay(call: headway.Call) -> None:
        began.append(call.turn_id)
        await asyncio.sleep(60)

    a = scripted(lambda request: call("pay") if "pay" in request.tools else call("payer", task="Pay"))
    async with connect(agent(subagents=[headway.Agent(name="payer", tools=[pay])]), a=a) as client:
        parent = await client.start("default", "Go")
        child = client.turn((await eventually(lambda: began))[0])
        await {"child": child, "parent": parent}[cancelled].cancel()
        ends = [await child.wait(), await reaches(parent, "BLOCKED" if cancelled == "child" else "CANCELLED")]
    assert all(end.stop.code == "OUTCOME_UNKNOWN" and "pay()" in end.stop.reason for end in ends) and len(began) == 1


async def test_a_parent_is_told_of_the_writes_that_a_failed_sub_agent_made(scripted, connect):
    a = scripted(
        call("payer", task="Pay"), call("pay", order=7), call("mark_blocked", reason="?"), lambda r: r.results[0]
    )
    payer = headway.Agent(name="payer", tools=[headway.tool(name="pay")(lambda order: "paid")])
    async with connect(agent(subagents=[payer]), a=a) as client:
        assert json.loads((await client.run("default", "Go")).output)["writes_already_made"] == ["pay(order=7)"]


class Abort(BaseException):
    pass


class Broken(Exception):
    def __repr__(self):
        raise RuntimeError

    __str__ = __repr__


@pytest.mark.parametrize("sync", [True, False])
async def test_whatever_a_tool_raises_or_returns_has_its_true_outcome(scripted, connect, sync):
    def act(how: str):
        if how == "return":
            return Broken()
        raise {"abort": Abort("now"), "interrupt": KeyboardInterrupt(), "exit": SystemExit(2), "broken": Broken()}[how]

    async def act_async(how: str):
        return act(how)

    a = scripted(*(call("act", how=how) for how in ("abort", "interrupt", "exit", "broken", "return")), "Done.")
    async with connect(agent(headway.tool(name="act")(act if sync else act_async)), a=a) as client:
        calls = (await account(client, await client.run("default", "Go"))).calls
    assert [each.outcome for each in calls] == ["failed"] * 4 + ["ok"] and "Abort: now" in calls[0].result


async def test_an_async_generator_is_refused_on_loading(scripted, connect):
    async def pay():
        yield "paid"

    with pytest.raises(headway.InvalidInput, match="async generator"):
        async with connect(agent(pay), a=scripted()):
            pass


@pytest.mark.slow
@pytest.mark.parametrize(
    ("error", "shown"), [(KeyError(), "KeyError"), (ValueError("no such order"), "ValueError: no such order")]
)
async def test_a_failed_reconcile_is_named_with_its_message_only_if_it_has_one(scripted, connect, error, shown):
    def look_up():
        raise error

    @headway.tool(reconcile=look_up)
    def pay() -> None:
        raise TimeoutError

    async with connect(agent(pay), a=scripted(call("pay"))) as client:
        turn = await client.run("default", "Go")
    named = turn.stop.reason.partition("reconcile failed with ")[2]
    assert named.startswith(shown) and not named.removeprefix(shown).startswith(":")
