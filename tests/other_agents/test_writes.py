"""A write keeps headway's promises, whichever framework it was written for."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from headway.testing import call
from tests.other_agents import billing
from tests.rig import ROOT, eventually

PLAIN = [billing.with_langchain, billing.with_openai_agents, billing.with_pydantic_ai]
EVERY = [*PLAIN, billing.with_a_failure_function, billing.with_an_error_hook]


class Bank(BaseHTTPRequestHandler):
    def do_POST(self):
        if self.path == "/silent":
            time.sleep(1)
        self.send_response_only(402)
        self.end_headers()


@pytest.fixture
def bank():
    with ThreadingHTTPServer(("127.0.0.1", 0), Bank) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def charges():
    return Path("charges").read_text().split() if Path("charges").exists() else []


@pytest.mark.parametrize("define", EVERY)
async def test_a_refusal_goes_to_the_model_and_a_lost_answer_stops_the_turn(scripted, headway_connect, bank, define):
    a = scripted(call("pay", url=f"{bank}/declined"), call("pay", url=f"{bank}/silent"))
    async with headway_connect(define(), a=a) as client:
        turn = await client.run("default", "Pay")
    assert turn.stop.code == "OUTCOME_UNKNOWN" and "silent" in turn.stop.reason and len(charges()) == 2
    (declined,) = a.requests[-1].results
    assert (
        declined.startswith("Error")
        and ("402" if define is billing.with_openai_agents else "payment failed") in declined
    )


@pytest.mark.parametrize("define", PLAIN)
async def test_a_write_that_outlives_its_time_out_is_not_made_again(scripted, headway_connect, define):
    def reconcile():
        return "Found the charge." if Path("finished").exists() else None

    a = scripted(call("pay", url="slow"), "Done.")
    async with headway_connect(define(timeout=0.3), a=a, config={"tools": {"pay": {"reconcile": reconcile}}}) as client:
        assert (await client.run("default", "Pay")).output == "Done."
    assert charges() == ["slow"] and a.requests[-1].results[0] in ("Charged, slowly.", "Found the charge.")


@pytest.mark.parametrize("define", PLAIN)
async def test_a_worker_that_is_killed_inside_a_write_does_not_make_it_again(scripted, site, define):
    a = scripted(call("pay", url="hang"))
    site.write("headway.toml", f'[providers.a]\nbase_url = "{a.url}"\n')
    start = ("tests.other_agents.billing:agent",)
    environment = {"FRAMEWORK": define.__name__, "PYTHONPATH": str(ROOT)}
    worker = site.worker(*start, env=environment)
    async with site.connect() as client:
        turn = await client.start("default", "Pay")
        await eventually(charges)
        worker.kill()
        site.worker(*start, env=environment)
        assert (await turn.wait()).stop.code == "OUTCOME_UNKNOWN"
    assert charges() == ["hang"]


@pytest.mark.parametrize("define", PLAIN)
async def test_a_hopeless_call_is_stopped_as_a_loop(scripted, headway_connect, bank, define):
    async with headway_connect(define(), a=scripted(call("pay", url=bank))) as client:
        assert (await client.run("default", "Pay")).stop.code == "LOOP_DETECTED"
    assert len(charges()) <= 4
