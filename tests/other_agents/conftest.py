import json
import os
import socket
import subprocess
import sys

import pytest


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "start these with tests/other_agents/run"
    for name in [name for name in os.environ if name.upper().endswith(("_API_KEY", "_PROXY"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def scan():
    def scan(path):
        command = [sys.executable, "-m", "headway", "scan", "--json", str(path)]
        return [
            json.loads(line) for line in subprocess.run(command, check=True, capture_output=True).stdout.splitlines()
        ]

    return scan
