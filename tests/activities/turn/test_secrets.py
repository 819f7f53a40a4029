"""What belongs to one tenant reaches no other, and a person's reason is screened as their other words are."""

import re
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import headway
from headway.testing import call, error, reply, stall
from tests.driving import output_of, settled
from tests.rig import agent, eventually

CARD = "4111111111111111"
KEYS = {"acme": "acme-7Qp2-Zr81-Lm40", "globex": "globex-3Hd9-Wx55-Tn17"}
TENANT_KEYS = {"providers": {"a": {"api_key_from": lambda run: KEYS[run.context["tenant"]]}}}
REASON = f"Ann rang about card {CARD} and key {KEYS['acme']} today"
COOKIE = {"set-cookie": "session=acme; Path=/"}


@pytest.mark.parametrize(
    "first_response", [reply("Done.", headers=COOKIE), error(400, "No.", headers=COOKIE)], ids=["reply", "error"]
)
async def test_a_cookie_from_one_tenants_request_is_not_sent_with_anothers(scripted, connect, first_response):
    provider = scripted(first_response, "Done.")
    async with connect(agent(), config=TENANT_KEYS, a=provider) as client:
        for tenant in KEYS:
            await client.run("default", "Go", context={"tenant": tenant})
    assert KEYS["globex"] in provider.requests[-1].headers["authorization"]
    assert [request.headers.get("cookie") for request in provider.requests] == [None, None]


async def test_a_cookie_that_the_configuration_gives_is_sent(scripted, connect):
    provider = scripted(reply("Done.", headers=COOKIE))
    config = {"models": {"a/m": {"headers": {"Cookie": "route=eu"}}}}
    async with connect(agent(), config=config, a=provider) as client:
        for _ in range(2):
            await client.run("default", "Go")
    assert [request.headers.get("cookie") for request in provider.requests] == ["route=eu", "route=eu"]


@pytest.fixture
def webhook():
    """A server that keeps the body of each delivery in `bodies`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(self.rfile.read(int(self.headers["content-length"])).decode())
            self.send_response_only(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies = []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


class HideCards(headway.Hooks):
    def on_message(self, run, text):
        return re.sub(r"\d{16}", "[card]", text)


def check() -> str:
    raise headway.Blocked("the account is frozen")


@headway.tool(approval="always")
def refund(amount: int) -> str:
    return "refunded"


@pytest.fixture
def provider(scripted):
    return scripted()


@pytest.fixture
async def client(connect, provider, webhook):
    config = {**TENANT_KEYS, "escalation": {"webhook_url": f"http://127.0.0.1:{webhook.server_port}/hook"}}
    async with connect(agent(check, refund, hooks=[HideCards()]), config=config, a=provider) as connected:
        yield connected


@pytest.fixture
def leaks(tmp_path, provider, webhook):
    """Gives the places that hold the card or the key. Temporal keeps a signal as it was sent, and is not among them."""

    def find(turn):
        with closing(sqlite3.connect(tmp_path / ".headway" / "store.db")) as store:
            stored = "\n".join(store.iterdump())
        places = {
            "the store": stored,
            "the webhook": str(webhook.bodies),
            "the turn": turn.model_dump_json(),
            "the model": str([request.body for request in provider.requests]),
        }
        secrets = {"card": CARD, "key": KEYS["acme"]}
        return [f"{name} in {place}" for place in places for name in secrets if secrets[name] in places[place]]

    return find


@pytest.mark.parametrize("sender", ["headway's client", "plain Temporal"])
@pytest.mark.parametrize("doing", ["asking the model", "awaiting approval", "blocked"])
async def test_the_reason_for_escalating_is_screened(client, provider, webhook, leaks, doing, sender):
    first_steps = {"asking the model": stall(), "awaiting approval": call("refund", amount=5), "blocked": call("check")}
    provider.play(first_steps[doing], "Done.")
    turn = await client.start("default", "Go", context={"tenant": "acme"})
    await eventually(lambda: provider.requests)
    if doing != "asking the model":
        await settled(turn)
    if sender == "plain Temporal":
        await client.temporal.get_workflow_handle(turn.turn_id).signal("escalate", {"reason": REASON})
    else:
        await turn.escalate(REASON)
    escalated = await settled(turn)
    await eventually(lambda: "ESCALATED" in str(webhook.bodies))
    assert leaks(escalated) == []
    assert "Ann rang about card [card]" in escalated.stop.model_dump_json()
    assert "Ann rang about card [card]" in str(webhook.bodies)

    await turn.resume()
    assert leaks(await settled(turn)) == []


@pytest.mark.parametrize("decision", ["deny", "approve", "approve with an edit"])
async def test_a_reviewers_reason_is_screened(client, provider, leaks, decision):
    provider.play(call("refund", amount=5), "Done.")
    turn = await client.start("default", "Go", context={"tenant": "acme"})
    await settled(turn)
    if decision == "deny":
        assert await turn.deny(reason=REASON)
    else:
        assert await turn.approve(reason=REASON, arguments={"amount": 4} if "edit" in decision else None)
    assert await output_of(turn) == "Done."
    assert leaks(await turn.status()) == []
    (reason,) = [event.data["reason"] async for event in turn.events() if event.kind == "decision"]
    assert reason.startswith("Ann rang about card [card]")
    if decision != "approve":
        assert "Ann rang about card [card]" in provider.requests[-1].results[0]
