"""The user's own code can kill its worker, or raise anything at all. Neither may hold up a turn for ever."""

import asyncio
import uuid
from contextlib import ExitStack, asynccontextmanager

import pytest
from pydantic import BaseModel, field_validator

import headway
from headway.testing import call
from tests.driving import output_of, settled
from tests.rig import Site, agent, eventually

HOOKS = ["on_message", "before_request", "before_call", "after_call", "on_answer"]
OTHERS = ["instructions", "api_key_from", "normalize", "argument", "answer", "approval", "reconcile"]

# One agent has every kind of user's code. FATAL names the one that kills its process, until the file `fixed` exists.
CODE = """
import os
from typing import Annotated

import pydantic

import headway

def run(place, value=None):
    if place == os.environ["FATAL"] and not os.path.exists("fixed"):
        with open("deaths", "a") as deaths:
            print(place, file=deaths)
        os._exit(1)
    return value

class Hooks(headway.Hooks):
    def on_message(self, turn, text):
        return run("on_message", text)

    def before_request(self, turn, model):
        run("before_request")

    def before_call(self, turn, tool, arguments):
        run("before_call")

    def after_call(self, turn, tool, result, failed):
        return run("after_call", result)

    def on_answer(self, turn, text):
        return run("on_answer", text)

def instructions(turn):
    return run("instructions", "Be brief.")

def key(turn):
    return run("api_key_from", "key-0123456789")

class Answer(pydantic.BaseModel):
    text: Annotated[str, pydantic.AfterValidator(lambda text: run("answer", text))]

def find_payment(order: str):
    return run("reconcile", "paid")

@headway.tool(
    normalize=lambda arguments: run("normalize", arguments),
    approval=lambda call, arguments: run("approval", False),
    reconcile=find_payment if os.environ["FATAL"] == "reconcile" else None,
)
def pay(order: Annotated[str, pydantic.AfterValidator(lambda order: run("argument", order))]) -> str:
    with open("payments", "a") as payments:
        print(order, file=payments)
    if os.environ["FATAL"] == "reconcile":
        raise headway.OutcomeUnknown("the bank did not answer")
    return "paid"
"""
CONFIG = """
[providers.a]
base_url = "{url}"
api_key_from = "mycode:key"

[agents.default]
models = ["a/m"]
tools = ["mycode:pay"]
hooks = ["mycode:Hooks"]
instructions_from = "mycode:instructions"
output = "mycode:Answer"
"""


def pay_and_answer(request):
    return '{"text": "Paid."}' if request.results else call("pay", order="7")


@pytest.fixture
def fatal_site(scripted, tmp_path, headway_server):
    """Makes a project, with its own queue and store, whose code kills its worker in the given place."""
    provider = scripted(pay_and_answer)
    with ExitStack() as stack:

        def make(place):
            folder = tmp_path / place
            folder.mkdir()
            site = Site(folder, TEMPORAL_ADDRESS=headway_server, HEADWAY_TASK_QUEUE=uuid.uuid4().hex, FATAL=place)
            site.write("mycode.py", CODE)
            site.write("headway.toml", CONFIG.format(url=provider.url))
            return stack.enter_context(site)

        yield make


@asynccontextmanager
async def supervised(site):
    """Keeps one worker running, as an orchestrator would."""

    async def restart_for_ever():
        while True:
            worker = site.worker(wait=False)
            try:
                while worker.poll() is None:
                    await asyncio.sleep(0.2)
            finally:
                worker.kill()

    supervisor = asyncio.create_task(restart_for_ever())
    try:
        yield
    finally:
        supervisor.cancel()


async def blocks_after_three_deaths(site, place, afterwards):
    async with supervised(site), site.connect() as client:
        turn = await client.start("default", "Pay")
        waiting = asyncio.create_task(turn.wait())
        try:
            await eventually(lambda: waiting.done() or len(site.lines("deaths")) > 3, 240)
        finally:
            waiting.cancel()
        deaths = len(site.lines("deaths"))
        assert deaths == 3
        blocked = waiting.result()
        assert blocked.status == "BLOCKED"
        if place == "reconcile":
            assert blocked.stop.code == "OUTCOME_UNKNOWN"
        else:
            assert blocked.stop.code == "INTERNAL_ERROR"
            assert "3 times" in blocked.stop.reason

        if afterwards == "cancel":
            await turn.cancel()
            assert (await settled(turn, 60)).status == "CANCELLED"
        else:
            site.write("fixed", "")
            await turn.resume()
            assert await output_of(turn, 60) == {"text": "Paid."}
            assert site.lines("payments") == ["7"]
        assert len(site.lines("deaths")) == 3, f"{afterwards} killed another worker"


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("afterwards", ["cancel", "resume"])
async def test_code_that_kills_its_worker_blocks_the_turn_after_three_deaths(fatal_site, afterwards):
    """The cases run side by side, because most of each one's time goes on waiting for leases to lapse."""
    places = [*HOOKS, *OTHERS]
    cases = [blocks_after_three_deaths(fatal_site(place), place, afterwards) for place in places]
    errors = await asyncio.gather(*cases, return_exceptions=True)
    failures = [f"{place}: {error!r}" for place, error in zip(places, errors, strict=True) if error]
    assert not failures, "\n".join(failures)


@pytest.mark.slow
async def test_a_hook_that_kills_only_two_workers_needs_no_person(fatal_site):
    site = fatal_site("on_message")
    async with supervised(site), site.connect() as client:
        turn = await client.start("default", "Pay")
        await eventually(lambda: len(site.lines("deaths")) == 2)
        site.write("fixed", "")
        assert await output_of(turn, 60) == {"text": "Paid."}
    assert site.lines("payments") == ["7"]


def raising_in(place, errors):
    """An agent and a configuration whose code in `place` raises `errors[0]`, for as long as there is one."""

    def run(here, value=None):
        if here == place and errors:
            raise errors[0]
        return value

    class Hooks(headway.Hooks):
        def on_message(self, turn, text):
            return run("on_message", text)

        def before_call(self, turn, tool, arguments):
            run("before_call")

    class Answer(BaseModel):
        text: str

        @field_validator("text")
        @classmethod
        def check(cls, text):
            return run("answer", text)

    @headway.tool(
        normalize=lambda arguments: run("normalize", arguments),
        approval=lambda call, arguments: run("approval", False),
    )
    def pay(order: str) -> str:
        return run("tool", "paid")

    paying = agent(pay, hooks=[Hooks()], instructions=lambda _: run("instructions", "Be brief."), output=Answer)
    config = {"providers": {"a": {"api_key_from": lambda _: run("api_key_from", "key-0123456789")}}}
    return paying, config


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "error"),
    [
        ("approval", headway.NotFound),
        ("approval", headway.InvalidInput),
        ("approval", headway.Conflict),
        ("approval", headway.Unavailable),
        ("on_message", headway.NotFound),
        ("before_call", headway.NotFound),
        ("instructions", headway.NotFound),
        ("api_key_from", headway.NotFound),
        ("answer", headway.HeadwayError),
    ],
)
async def test_headways_own_error_in_the_users_code_is_not_taken_for_an_outage(scripted, connect, place, error):
    errors = [error("there is no such customer")]
    paying, config = raising_in(place, errors)
    async with connect(paying, config=config, a=scripted(pay_and_answer)) as client:
        turn = await client.start("default", "Pay")
        blocked = await settled(turn, 10)
        assert (blocked.status, blocked.stop.code) == ("BLOCKED", "INTERNAL_ERROR")
        errors.clear()
        await turn.resume()
        assert (await output_of(turn)).text == "Paid."


@pytest.mark.parametrize("place", ["tool", "normalize"])
async def test_headways_own_error_in_a_tool_goes_to_the_model(scripted, connect, place):
    provider = scripted(pay_and_answer)
    paying, config = raising_in(place, [headway.NotFound("there is no such customer")])
    async with connect(paying, config=config, a=provider) as client:
        await output_of(await client.start("default", "Pay"), 10)
    assert "there is no such customer" in provider.requests[-1].results[0]


@pytest.mark.slow
async def test_a_key_service_that_is_unavailable_is_waited_for(scripted, connect):
    errors = [headway.Unavailable("the vault is sealed")]
    paying, config = raising_in("api_key_from", errors)
    async with connect(paying, config=config, a=scripted(pay_and_answer)) as client:
        turn = await client.start("default", "Pay")

        async def waiting():
            return (await turn.status()).waiting

        assert "the vault is sealed" in (await eventually(waiting, 10)).reason
        errors.clear()
        assert (await output_of(turn)).text == "Paid."
