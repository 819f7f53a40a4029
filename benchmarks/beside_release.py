"""headway beside its last release: waiting, idling and crowds. The client and the workers are separate processes."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import httpx

from benchmarks.beside_peers import RELEASE, RELEASE_COMMIT
from benchmarks.model import answer
from headway.testing import ScriptedProvider
from headway.workers.embedded import free_ports
from tests.fixtures.open_turns import install
from tests.rig import Site, TemporalServer

_TOOLS = """
import asyncio

async def lookup(n: int) -> str:
    return f"record {n}"

async def sleep() -> str:
    return await asyncio.sleep(280, "rested")
"""


def first_text(folder: Path) -> Iterator[str]:
    for name, environment in _versions(folder).items():
        yield f"{name}: {_scene(folder / name, environment, 'first_text')[0]}"


def idle(folder: Path) -> Iterator[str]:
    for name, environment in _versions(folder).items():
        yield f"{name}, with 200 tools asleep: {_scene(folder / name, environment, 'idle')[0]}"


def crowd(folder: Path) -> Iterator[str]:
    for name, environment in _versions(folder).items():
        said, requests, _ = _scene(folder / name, environment, "crowd", workers=2)
        yield f"{name}, 1,000 turns on a 2 s model: {said}, in {requests} requests"


def cloud_actions(folder: Path) -> Iterator[str]:
    """By the server's own `action` metric."""
    said, _, actions = _scene(folder / "headway", {}, "long_reply")
    yield f"{sum(actions.values())} for a 60 s reply; {actions}; {said}"


def _versions(folder: Path) -> dict[str, dict[str, str]]:
    return {"headway": {}, RELEASE: install(RELEASE_COMMIT, folder / "release")}


def _scene(folder: Path, environment: dict[str, str], scene: str, workers: int = 1) -> tuple[str, int, dict[str, int]]:
    """What the client found, the provider's count of requests, and the server's of actions."""
    folder.mkdir()
    (port,) = free_ports(0)
    with (
        TemporalServer(folder, options=["--metrics-port", str(port)]) as server,
        ScriptedProvider(answer, keep=1) as provider,
        Site(folder, TEMPORAL_ADDRESS=server.address, **environment) as site,
    ):
        site.configure(provider, 'tools = ["mytools:lookup", "mytools:sleep"]', tools=_TOOLS)
        for _ in range(workers):
            site.worker()
        command = [sys.executable, str(Path(__file__).parent / "contestants/as_a_client.py"), scene, str(server.pid)]
        said = subprocess.check_output(
            command, cwd=folder, env={**os.environ, **site.environment}, text=True, timeout=900
        )
        time.sleep(3)  # The server reports once a second.
        metrics = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    counted = re.findall(r'^action\{action_type="(\w+)".*namespace="default".*\} (\d+)', metrics, re.MULTILINE)
    return said.strip(), provider.requests[-1].number, {kind: int(count) for kind, count in counted}
