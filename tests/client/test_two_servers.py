"""Two Temporal servers that share a store by mistake do not end each other's turns."""

import re
import uuid

import pytest

import headway
from headway.testing import call
from tests.driving import echo, output_of, settled, start_plainly
from tests.rig import Cable, Site, TemporalServer

pytestmark = pytest.mark.slow

TOOLS = """
@headway.tool(approval="always")
def ship() -> str:
    return "shipped"
"""


@pytest.fixture
def conversation():
    return uuid.uuid4().hex


@pytest.fixture
async def open_turn(scripted, site, postgres, conversation):
    """A turn that awaits approval on the session's server."""
    site.environment["HEADWAY_STORE"] = postgres.new_database()
    site.configure(scripted(call("ship"), echo), 'tools = ["mytools:ship"]', tools=TOOLS)
    site.worker()
    async with site.connect() as client:
        turn = await client.start("default", "one", conversation=conversation)
        assert (await settled(turn)).status == "AWAITING_APPROVAL"
        yield turn


@pytest.fixture
def second_address(site, tmp_path, open_turn):
    """The address of another server, whose worker uses the same store."""
    with TemporalServer(tmp_path) as server:
        site.worker(env={"TEMPORAL_ADDRESS": server.address})
        yield server.address


async def assert_unharmed(turn):
    assert await turn.approve()
    assert await output_of(turn) == "one"


async def test_a_command_that_forgot_the_address_is_refused_and_harms_no_turn(
    site, headway_server, open_turn, conversation
):
    with Site(site.folder, HEADWAY_STORE=site.environment["HEADWAY_STORE"]) as forgetful:
        refused = forgetful.run("run", "two", "--conversation", conversation)
    await assert_unharmed(open_turn)
    assert refused.returncode != 0
    named = set(re.findall(r"127\.0\.0\.1:\d+", refused.stderr))
    assert headway_server in named
    assert len(named) >= 2


async def test_a_conversation_changes_server_only_between_turns(
    site, headway_server, second_address, open_turn, conversation
):
    async with site.connect() as first, site.connect(address=second_address) as second:
        with pytest.raises(headway.HeadwayError) as refused:
            await second.start("default", "two", conversation=conversation)
        assert headway_server in str(refused.value)
        assert second_address in str(refused.value)
        await assert_unharmed(open_turn)

        assert await output_of(await second.start("default", "three", conversation=conversation)) == "one three"
        assert await output_of(await first.start("default", "four", conversation=conversation)) == "one three four"


async def test_a_plain_start_on_the_second_server_fails_and_names_both(
    site, headway_server, second_address, open_turn, conversation
):
    async with site.connect(address=second_address) as second:
        failed = await settled(await start_plainly(second, "two", conversation_id=conversation))
    assert failed.status == "FAILED"
    assert headway_server in failed.stop.reason
    assert second_address in failed.stop.reason
    await assert_unharmed(open_turn)


async def test_deleting_from_the_second_server_harms_no_open_turn(site, second_address, open_turn, conversation):
    async with site.connect(address=second_address) as second:
        with pytest.raises(headway.HeadwayError):
            await second.delete(conversation)
    await assert_unharmed(open_turn)


async def test_one_server_under_two_addresses_is_one_server(site, headway_server, open_turn, conversation):
    with Cable(int(headway_server.rpartition(":")[2])) as proxy:
        async with site.connect(address=proxy.through(headway_server)) as client:
            queued = await client.start("default", "two", conversation=conversation)
            await assert_unharmed(open_turn)
            assert await output_of(queued) == "one two"


@pytest.mark.parametrize("opened", [True, False])
async def test_a_turn_whose_server_is_gone_can_be_cancelled_from_another(
    scripted, site, tmp_path, conversation, opened
):
    site.configure(scripted(call("ship"), echo), 'tools = ["mytools:ship"]', tools=TOOLS)
    site.worker()
    with TemporalServer(tmp_path) as lost:
        there = {"TEMPORAL_ADDRESS": lost.address}
        worker = site.worker(env=there) if opened else None
        command = "run" if opened else "start"
        started = site.json(command, "one", "--conversation", conversation, status=3 if opened else 0, env=there)
        if worker:
            worker.kill()
    turn_id = started["turn_id"]
    for refused in (site.run("start", "two", "--conversation", conversation), site.run("resume", turn_id)):
        assert lost.address in refused.stderr
        assert f"headway cancel {turn_id}" in refused.stderr
    assert site.json("cancel", turn_id, status=4)["status"] == "CANCELLED"
    assert site.json("run", "two", "--conversation", conversation, "--yes")["output"].endswith("two")
