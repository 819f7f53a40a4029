"""What the commands list, print, serve and encrypt."""

import asyncio
import re
import uuid
from importlib.metadata import version

import pytest
from temporalio.client import Client

import headway
from headway.testing import call, reply, stall
from tests.driving import settled
from tests.rig import eventually, histories

TOOLS = """
@headway.tool(approval="always")
def ship(question: str) -> str:
    return f"shipped {question}"

def check(question: str) -> str:
    raise headway.Blocked("the account is frozen")
"""
AGENT = 'tools = ["mytools:ship", "mytools:check", "ask_user"]'


def test_the_package_knows_its_version():
    assert headway.__version__ == version("headway")


@pytest.fixture
async def listed(scripted, own_server):
    """Gives the conversations that `list` shows. There is a turn in each status, in a conversation named for it."""
    site = own_server()
    steps = {
        "COMPLETED": "Done.",
        "RUNNING": stall(),
        "BLOCKED": call("check", question="?"),
        "ESCALATED": call("check", question="?"),
        "AWAITING_APPROVAL": call("ship", question="?"),
        "AWAITING_INPUT": call("ask_user", question="Which colour?"),
    }
    labels = {
        "COMPLETED": {"tenant": "acme", "team": "ops"},
        "BLOCKED": {"tenant": "acme"},
        "RUNNING": {"tenant": "acme-2", "team": "ops"},
    }
    provider = scripted(lambda request: steps[request.user_messages[0]])
    site.configure(provider, AGENT, tools=TOOLS)
    site.worker()
    async with site.connect() as client:
        for status in steps:
            turn = await client.start("default", status, conversation=status, labels=labels.get(status))
            if status == "RUNNING":
                await eventually(lambda: provider.requests[-1].user_messages == ["RUNNING"])
                continue
            await settled(turn)
            if status == "ESCALATED":
                await turn.escalate()
            assert (await settled(turn)).status == status
    return lambda *options: sorted(turn["conversation_id"] for turn in site.json("list", *options))


@pytest.mark.slow
def test_list_shows_each_status_that_it_is_given(listed):
    assert listed("--status", "BLOCKED") == ["BLOCKED"]
    assert listed("--status", "BLOCKED", "--status", "COMPLETED") == ["BLOCKED", "COMPLETED"]


@pytest.mark.slow
def test_list_shows_the_turns_that_have_every_label_that_it_is_given(listed):
    assert listed("--label", "tenant=acme") == ["BLOCKED", "COMPLETED"]
    assert listed("--label", "tenant=acme", "--label", "team=ops") == ["COMPLETED"]
    assert listed("--label", "tenant=acme", "--status", "BLOCKED") == ["BLOCKED"]


@pytest.mark.slow
def test_list_shows_the_turns_that_need_a_person(listed):
    assert listed("--needs-person") == ["AWAITING_APPROVAL", "AWAITING_INPUT", "BLOCKED", "ESCALATED"]


BLAMES_ANOTHER_STORE = re.compile("is another|workers use another")


@pytest.mark.slow
async def test_a_store_that_no_worker_has_made_yet_is_not_called_another_store(scripted, site):
    site.configure(scripted("Done."))
    async with site.connect() as client:
        turn = await client.start("default", "Go")

        async def follow():
            return [event.kind async for event in turn.events()]

        following = asyncio.create_task(follow())
        await asyncio.wait([following], timeout=2)
        site.worker()
        try:
            assert "answer" in await following
        except headway.HeadwayError as refusal:
            assert not BLAMES_ANOTHER_STORE.search(str(refusal))


@pytest.mark.slow
@pytest.mark.parametrize("command", ["show", "usage"])
def test_a_command_that_comes_before_the_first_worker_does_not_blame_another_store(scripted, site, command):
    site.configure(scripted("Done."))
    turn_id = site.run("start", "Go").stdout.strip()
    done = site.run("show", turn_id) if command == "show" else site.run("usage")
    assert done.returncode in (0, 2)
    assert not BLAMES_ANOTHER_STORE.search(done.stderr)


@pytest.mark.slow
async def test_a_client_whose_store_really_is_another_is_told_so(scripted, site):
    site.configure(scripted("Done."))
    site.worker()
    async with site.connect(home=site.folder / "another-machine") as client:
        turn = await client.start("default", "Go")
        await settled(turn)
        with pytest.raises(headway.InvalidInput, match="HEADWAY_STORE"):
            await anext(turn.events())


@pytest.mark.slow
def test_a_piped_run_prints_its_answer_once(scripted, site):
    site.configure(scripted(reply("The answer is marmalade.", pause=0.05)))
    site.worker()
    done = site.run("run", "Go")
    assert done.stdout == "The answer is marmalade.\n"
    assert "marmalade" not in done.stderr


APP = """
import headway

def page() -> str:
    return "paged"

oncall = headway.Agent(name="oncall", models=["a/oncall"], tools=[page])
triage = headway.Agent(name="triage", models=["a/triage"])
number = 7
"""


def name_the_model(request):
    if "page" in request.tools and not request.results:
        return call("page")
    return " ".join([request.model, *request.results])


async def answer_from(address, queue, agent):
    temporal = await Client.connect(address)
    request = {"agent": agent, "message": "Go"}
    running = temporal.execute_workflow("AgentTurn", request, id=uuid.uuid4().hex, task_queue=queue)
    return (await asyncio.wait_for(running, 30))["output"]


@pytest.mark.slow
async def test_a_worker_serves_agents_from_python_beside_those_in_the_file(scripted, site, headway_server):
    site.configure(scripted(name_the_model))
    site.write("app.py", APP)
    site.worker("app:oncall", "app:triage")
    queue = site.environment["HEADWAY_TASK_QUEUE"]
    answers = [await answer_from(headway_server, queue, agent) for agent in ("oncall", "triage", "default")]
    assert answers == ["oncall paged", "triage", "m"]
    assert site.json("run", "Go", "--agent", "oncall")["output"] == "oncall paged"
    assert "unknown agent 'oncal'" in site.run("run", "Go", "--agent", "oncal").stderr


@pytest.mark.slow
async def test_dev_serves_agents_from_python_beside_those_in_the_file(scripted, laptop):
    laptop.configure(scripted(name_the_model))
    laptop.write("app.py", APP)
    log = laptop.folder / "dev.log"
    with log.open("w") as output:
        dev = laptop.spawn("dev", "app:oncall", stdout=output, stderr=output, env={"PYTHONUNBUFFERED": "1"})

    def printed_address():
        assert dev.poll() is None, log.read_text()
        return re.search(r"Temporal: +(\S+)\n", log.read_text())

    address = (await eventually(printed_address))[1]
    assert [await answer_from(address, "headway", agent) for agent in ("oncall", "default")] == ["oncall paged", "m"]
    assert laptop.json("run", "Go", "--agent", "oncall")["output"] == "oncall paged"


@pytest.mark.slow
@pytest.mark.parametrize("reference", ["nowhere:oncall", "app:nobody", "app:number", "app", "app.py:oncall"])
def test_a_bad_reference_to_an_agent_gives_a_plain_error(scripted, site, reference):
    site.configure(scripted())
    site.write("app.py", APP)
    done = site.run("worker", reference)
    assert done.returncode == 2
    assert done.stderr.startswith("headway: ")
    assert reference in done.stderr


CODEC = """
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

def scrambled(data):
    return bytes(byte ^ 0x5A for byte in data)

class Scrambler(PayloadCodec):
    async def encode(self, payloads):
        return [Payload(metadata={"encoding": b"scrambled"}, data=scrambled(p.SerializeToString())) for p in payloads]

    async def decode(self, payloads):
        return [
            Payload.FromString(scrambled(p.data)) if p.metadata["encoding"] == b"scrambled" else p for p in payloads
        ]

scrambler = Scrambler()
number = 7
"""


@pytest.mark.slow
@pytest.mark.parametrize("codec", ["mycodec:Scrambler", "mycodec:scrambler", None], ids=["class", "instance", "none"])
async def test_the_configured_codec_keeps_plain_text_out_of_history(scripted, own_server, codec):
    site = own_server()
    provider = scripted(call("ship", question="quince"), "It is marmalade.")
    site.configure(provider, AGENT, tools=TOOLS, top=f'codec = "{codec}"\n' if codec else "")
    site.write("mycodec.py", CODEC)
    site.worker()
    turn_id = site.json("run", "Send the damsons", status=3)["turn_id"]
    assert [turn["status"] for turn in site.json("list")] == ["AWAITING_APPROVAL"]
    assert site.json("approve", turn_id, "--reason", "greengage")["output"] == "It is marmalade."
    assert "quince" in site.run("show", turn_id).stdout

    async with headway.connect(config={}, address=site.environment["TEMPORAL_ADDRESS"]) as client:
        runs = await histories(client, turn_id)
    recorded = b"".join(event.SerializeToString() for run in runs for event in run.events)
    words = [b"damsons", b"quince", b"greengage", b"marmalade"]
    assert [word for word in words if word in recorded] == ([] if codec else words)

    site.configure(provider, AGENT)
    without_the_codec = site.run("wait", turn_id)
    assert ("set `codec`" in without_the_codec.stderr) == bool(codec)


@pytest.mark.slow
@pytest.mark.parametrize("reference", ["nowhere:Scrambler", "mycodec:number"])
def test_a_bad_reference_to_a_codec_gives_a_plain_error(scripted, site, reference):
    site.configure(scripted(), top=f'codec = "{reference}"\n')
    site.write("mycodec.py", CODEC)
    done = site.run("start", "Go")
    assert done.returncode == 2
    assert reference in done.stderr
