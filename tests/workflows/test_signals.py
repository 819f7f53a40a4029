"""Approval, and the signals that move a turn on: resume, escalate and cancel."""

import asyncio
import hashlib
import hmac
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from temporalio.client import WorkflowExecutionStatus

import headway
from headway.testing import call, calls, outage, stall, throttled
from tests.rig import agent, eventually, is_well_formed, reaches


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(order: str, cents: int = 100) -> str:
        paid.append(order)
        return f"receipt {len(paid)}"

    return lambda approval="always": headway.tool(approval=approval)(pay)


def blocks():
    return call("mark_blocked", reason="I need the password")


async def test_an_approval_covers_exactly_the_call_shown_and_survives_a_restart(scripted, connect, pay, paid):
    a = scripted(calls(call("pay", order="A"), call("pay", order="B")), "Done.")
    async with connect(agent(pay()), a=a) as client:
        first = await client.run("default", "Go")
    assert (first.status, first.pending[0].arguments) == ("AWAITING_APPROVAL", {"order": "A", "cents": 100})
    async with connect(agent(pay()), a=a) as client:
        turn, plain = client.turn(first.turn_id), client.temporal.get_workflow_handle(first.turn_id)
        for payload in ({"call_id": "another"}, {}, None, 7):
            await plain.signal("approve", payload)
        assert await turn.wait() == first and paid == []
        await turn.approve()
        second = await turn.wait()
        await plain.signal("approve", {"call_id": first.pending[0].id})
        assert (await turn.wait()).pending == second.pending and second.revision > first.revision
        await turn.deny(reason="Not that one")
        assert (await turn.wait()).status == "COMPLETED"
    assert paid == ["A"] and len(a.requests) == 2 and "Not that one" in a.requests[1].results[1]


async def test_repeat_approval_is_asked_only_for_an_identical_second_call(scripted, connect, pay, paid):
    a = scripted(call("pay", order="A"), call("pay", order="B"), call("pay", cents=100, order="A"), "Done.")
    async with connect(agent(pay("repeat")), a=a) as client:
        turn = await client.run("default", "Go")
    assert (turn.status, paid) == ("AWAITING_APPROVAL", ["A", "B"])


async def test_resume_adds_guidance_once_and_is_harmless_out_of_place(scripted, connect, pay):
    a = scripted(blocks(), blocks(), "Done.")
    async with connect(agent(pay()), a=a) as client:
        turn = await client.start("default", "Go")
        blocked = await turn.wait()
        assert (blocked.status, blocked.stop.code, blocked.stop.reason) == (
            "BLOCKED",
            "AGENT_BLOCKED",
            "I need the password",
        )
        plain = client.temporal.get_workflow_handle(turn.turn_id)
        for payload in ({"guidnace": "x"}, {"model": "nowhere/m"}, {"limits": {"max_steps": -1}}):
            await plain.signal("resume", payload)
            still = await turn.wait()
            assert still.status == "BLOCKED" and "refused" in still.stop.evidence[-1]
        await turn.resume("It is in the vault")
        assert (await turn.wait()).revision == blocked.revision + 2
        await plain.signal("resume", args=[None, "extra"])
        assert (await turn.wait()).output == "Done."
        for signal in (turn.resume, turn.cancel, turn.escalate, turn.approve):
            await signal()
        assert (await turn.wait()).status == "COMPLETED"
    assert a.requests[1].user_messages == ["Go", "It is in the vault"] and all(map(is_well_formed, a.requests))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["signal", "request"])
@pytest.mark.parametrize("during", ["stream", "tool", "read", "backoff", "approval", "block"])
async def test_cancel_works_in_every_state_and_the_next_turn_goes_on(scripted, connect, pay, during, how):
    began, told = asyncio.Event(), []

    async def hang() -> None:
        began.set()
        try:
            await asyncio.sleep(600)
        except asyncio.CancelledError:
            told.append(True)
            raise

    first = {
        "stream": stall("Hm"),
        "tool": calls(call("hang"), call("pay", order="A")),
        "read": call("look"),
        "backoff": throttled(60),
        "approval": call("pay", order="A"),
        "block": blocks(),
    }[during]
    a, b = scripted(first), scripted("Next.")
    tools = [hang, headway.tool(effect="read", name="look")(hang), pay()]
    async with connect(agent(*tools, models=["a/m", "b/m"], fallback={"short_hint_seconds": 90}), a=a, b=b) as client:
        turn = await client.start("default", "Go", conversation=(conversation := uuid.uuid4().hex))
        plain = client.temporal.get_workflow_handle(turn.turn_id)

        async def there():
            now = await turn.status()
            return began.is_set() or now.waiting or now.status.needs_person or (during == "stream" and a.requests)

        await eventually(there)
        await (turn.cancel() if how == "signal" else plain.cancel())
        assert (await turn.wait()).status == "CANCELLED"
        assert (await plain.describe()).status == WorkflowExecutionStatus.CANCELED
        assert len(a.requests) == 1 and not b.requests
        await eventually(lambda: {"stream": a.requests[0].hung_up, "tool": told, "read": told}.get(during, True))
        assert (await client.run("default", "Again", conversation=conversation, models=["b/m"])).output == "Next."
    sent = str(b.requests[0].messages)
    assert is_well_formed(b.requests[0]) and ("Hm" in sent) == ("was cut short" in sent)


@pytest.mark.parametrize("first", [stall(), call("pay", order="A"), blocks()], ids=["stream", "approval", "block"])
async def test_escalate_works_in_every_state(scripted, connect, pay, paid, first):
    a = scripted(first, "Done.")
    async with connect(agent(pay()), a=a) as client:
        turn = await client.start("default", "Go")
        await (eventually(lambda: a.requests) if first.finish == "stall" else turn.wait())
        await turn.escalate("The customer called")
        escalated = await turn.wait()
        assert escalated.status == "ESCALATED" and "The customer called" in str(escalated.stop)
        await turn.escalate("Again")
        assert await turn.wait() == escalated
        await turn.resume()
        assert (await turn.wait()).output == "Done."
    assert not paid and is_well_formed(a.requests[1])


async def test_a_new_message_supersedes_a_blocked_turn_but_a_queued_one_waits(scripted, connect, pay):
    release, conversation = threading.Event(), uuid.uuid4().hex
    a = scripted(lambda _: release.wait(30) and blocks(), "ok")
    async with connect(agent(pay()), a=a) as client:
        first, early, doomed = [await client.start("default", m, conversation=conversation) for m in ("1", "2", "x")]
        await reaches(early, "QUEUED")
        await reaches(doomed, "QUEUED")
        release.set()
        assert (await first.wait()).status == "BLOCKED"
        await doomed.escalate()
        assert (await doomed.wait()).status == "ESCALATED"
        await doomed.cancel()
        assert (await doomed.wait()).status == "CANCELLED"
        assert [(await turn.status()).status for turn in (first, early)] == ["BLOCKED", "QUEUED"]
        assert (await client.run("default", "3", conversation=conversation)).status == "COMPLETED"
        ended = await first.wait()
    assert (ended.status, ended.stop.code) == ("CANCELLED", "SUPERSEDED")
    assert a.requests[-1].user_messages == ["1", "2", "3"]


@pytest.mark.parametrize("first", [blocks(), call("pay", order="A")], ids=["block", "approval"])
@pytest.mark.slow
async def test_a_wait_that_passes_its_deadline_fails(scripted, connect, pay, first):
    async with connect(agent(pay(), limits={"max_wait_seconds": 0.3}), a=scripted(first)) as client:
        turn = await client.start("default", "Go")
        assert "max_wait_seconds" in str((await reaches(turn, "FAILED")).stop)


@pytest.mark.slow
async def test_escalation_goes_to_the_manager_a_bounded_number_of_times(scripted, connect, pay):
    a, lead = scripted(blocks()), scripted("Look in the vault.")
    manager = headway.Agent(name="lead", models=["lead/m"])
    async with connect(agent(pay(), manager=manager, on_stuck="escalate"), a=a, lead=lead) as client:
        turn = await client.run("default", "Open the safe")
    assert (turn.status, turn.stop.code, turn.subagent_usage.steps, len(a.requests)) == (
        "ESCALATED",
        "AGENT_BLOCKED",
        2,
        3,
    )
    assert "I need the password" in lead.requests[0].last_message and "Open the safe" in lead.requests[0].last_message
    assert a.requests[1].last_message == "Guidance from lead: Look in the vault."


async def test_a_manager_can_pass_an_escalation_on_to_a_person(scripted, connect):
    a = scripted(call("escalate", reason="Too big for me"), call("escalate", reason="For me too"))
    async with connect(agent(manager=headway.Agent(name="lead")), a=a) as client:
        turn = await client.run("default", "Go")
    assert (turn.status, turn.stop.code, turn.stop.reason) == ("ESCALATED", "ESCALATION_REQUESTED", "Too big for me")
    assert "For me too" in turn.stop.evidence[-1]


@pytest.mark.slow
async def test_the_webhook_hears_of_each_state_that_needs_a_person(scripted, connect, pay, monkeypatch):
    heard = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
            self.send_response_only(500 if len(heard) == 1 else 204)
            self.end_headers()

    monkeypatch.setenv("HOOK_SECRET", "a-shared-secret")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        hook = {"webhook_url": f"http://127.0.0.1:{server.server_port}/hook", "webhook_secret_env": "HOOK_SECRET"}
        a = scripted(call("pay", order="A"), outage())
        async with connect(agent(pay()), a=a, config={"escalation": hook}) as client:
            turn = await client.start("default", "Go")
            await eventually(lambda: len(heard) == 2)
            await turn.approve()
            await eventually(lambda: len(heard) == 3)
            await turn.escalate()
            await eventually(lambda: len(heard) == 4)
            server.shutdown()
            server.server_close()
            a.play(blocks(), "Done.")
            for expected in ("BLOCKED", "COMPLETED"):  # The webhook is dead now.
                await turn.resume()
                assert (await turn.wait()).status == expected
    assert [json.loads(body)["status"] for _, body in heard] == ["AWAITING_APPROVAL"] * 2 + ["BLOCKED", "ESCALATED"]
    keys = [headers["idempotency-key"] for headers, _ in heard]
    assert keys[0] == keys[1] and len(set(keys)) == 3
    headers, body = heard[-1]
    assert headers["x-headway-signature"] == "sha256=" + hmac.new(b"a-shared-secret", body, hashlib.sha256).hexdigest()
