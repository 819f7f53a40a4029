"""A deploy from each release: its worker leaves turns open on a real server, and today's worker finishes them."""

import asyncio
import shutil
import subprocess

import pytest

from tests.conftest import missing
from tests.fixtures import open_turns
from tests.rig import ROOT, is_well_formed

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


@pytest.fixture(scope="session", params=["3db69e8"])
def release(request, tmp_path_factory):
    if subprocess.run(["git", "cat-file", "-e", request.param], cwd=ROOT, capture_output=True).returncode:
        pytest.skip("needs the repository's history")
    shutil.which("uv") or missing("uv")
    return open_turns.install(request.param, tmp_path_factory.mktemp("release"))


async def finish(turn):
    helped = []
    while not (now := await turn.wait()).status.ended:
        helped.append(now.stop.code if now.stop else now.pending[0].arguments["order"])
        await (turn.approve() if now.pending else turn.resume("Go on."))
        assert len(helped) < 3
    return now.output, *helped


async def test_todays_worker_finishes_every_turn_that_a_release_left_open(release, scripted, site, store_url):
    site.environment["HEADWAY_STORE"] = store_url
    provider = scripted()
    ids = await open_turns.leave_open(site, provider, release)
    worker = site.worker()
    async with site.connect() as client:
        ended = dict(zip(ids, await asyncio.gather(*(finish(client.turn(each)) for each in ids.values())), strict=True))
        runs = await client.temporal.count_workflows(f"WorkflowId = '{ids['continued']}'")
    assert ended == {
        "continued": ("done", "continued"),
        "awaiting": ("done", "awaiting"),
        "queued": ("done",),
        "delegating": ("done", "delegated"),
        "consulting": ("done", "manager"),
        "blocked": ("done", "AGENT_BLOCKED"),
        "escalated": ("done", "ESCALATION_REQUESTED"),
        "streaming": ("done",),
        "writing": ("done", "OUTCOME_UNKNOWN"),
        "on a timer": ("done",),
    }
    assert sorted(site.lines("payments")) == ["awaiting", "continued", "delegated", "manager"]
    assert site.lines("shipments") == ["writing"] and runs.count > 1
    assert all(map(is_well_formed, provider.requests)) and "ondeterminis" not in worker.log.read_text()
