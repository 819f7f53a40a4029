import json
import os
import socket
import subprocess
import sys
import uuid

import pytest

from tests.rig import Site


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "start these with tests/other_agents/run"
    for name in [
        name for name in os.environ if name.upper().endswith(("_API_KEY", "_PROXY")) or name == "HEADWAY_STORE"
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def site(tmp_path, headway_server):
    with Site(tmp_path, TEMPORAL_ADDRESS=headway_server, HEADWAY_TASK_QUEUE=uuid.uuid4().hex) as made:
        yield made


@pytest.fixture
def results_of(scripted, headway_connect):
    """Runs a turn whose model makes the given calls, and gives what it was told of each."""

    async def results_of(agent, *script, deps=None, context=None):
        a = scripted(*script, "Done.")
        async with headway_connect(agent, a=a, deps=deps) as client:
            turn = await client.run(agent, "Go", context=context)
        assert turn.output == "Done.", turn.stop
        results_of.requests = a.requests
        return a.requests[-1].results

    return results_of


@pytest.fixture
def scan():
    def scan(path):
        command = [sys.executable, "-m", "headway", "scan", "--json", str(path)]
        return [
            json.loads(line) for line in subprocess.run(command, check=True, capture_output=True).stdout.splitlines()
        ]

    return scan
