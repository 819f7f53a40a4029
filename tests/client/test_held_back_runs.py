"""After a very short run, Temporal holds the next one back, and a signal then waits with no task pending."""

import pytest

from headway.testing import call
from tests.rig import TemporalServer, agent, eventually, histories

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def headway_server(tmp_path_factory):
    """Rolls a turn over after a few signals, and counts a run as very short for longer than the default second."""
    settings = ["limit.historyCount.suggestContinueAsNew=40", 'history.workflowIdReuseMinimalInterval="6s"']
    with TemporalServer(tmp_path_factory.mktemp("holding"), settings=settings) as server:
        yield server.address


async def roll_over(client, turn_id):
    async def has_rolled_over():
        await client.temporal.get_workflow_handle(turn_id).signal("_child_pending", {"pending": [1]})
        return len(await histories(client, turn_id)) > 1

    await eventually(has_rolled_over)


async def test_wait_gives_what_follows_a_signal_to_a_run_that_is_held_back(scripted, connect):
    async with connect(agent(), a=scripted(call("mark_blocked", reason="stuck"), "Done.")) as client:
        turn = await client.start("default", "Go")
        await turn.wait()
        await roll_over(client, turn.turn_id)
        await turn.resume("Go on.")
        assert (await turn.wait()).output == "Done."


async def test_wait_still_gives_the_stop_of_a_run_that_was_held_back(scripted, connect):
    async with connect(agent(), a=scripted(call("mark_blocked", reason="stuck"))) as client:
        turn = await client.start("default", "Go")
        before = await turn.wait()
        await roll_over(client, turn.turn_id)
        assert await turn.wait() == before
