"""headway beside its peers and its last release. Each runs in its own process and pinned environment."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.model import answer
from headway.testing import ScriptedProvider
from tests.fixtures.open_turns import install
from tests.rig import TemporalServer

ON_TEMPORAL = ("pydantic_ai", "openai_agents")
PEERS = (*ON_TEMPORAL, "langgraph", "dbos")
RELEASE = "0.2"
RELEASE_COMMIT = "cb11034"
ROUNDS = 5


def step_time(folder: Path) -> Iterator[str]:
    entrants = {name: [name] for name in ("headway", RELEASE, *PEERS)} | {"local floor": ["nothing", "--tuned"]}
    entrants |= {f"{name} write": [name, "--effect", "write"] for name in ("headway", RELEASE)}
    yield from _step_time(folder, True, entrants | {"floor": ["nothing"]})


def step_time_on_a_stock_server(folder: Path) -> Iterator[str]:
    entrants = {name: [name] for name in ("headway", *ON_TEMPORAL)} | {"local floor": ["nothing", "--tuned"]}
    yield from _step_time(folder, False, entrants)


def step_profile(folder: Path) -> Iterator[str]:
    entrants = {"headway": ["a_stopwatch"], "langgraph": ["langgraph"], "local floor": ["nothing", "--tuned"]}
    runs = _rounds(folder, True, entrants, "--prompt", "steps=100", tool_runs=100)
    own = {part: seconds * 10 for part, seconds in runs.pop("headway").items()}
    parts = {
        "Temporal and the workflow": own["all"] - own["activities"],
        "the store": own["store"],
        "the request": own["request"],
        "the rest of the activities": own["activities"] - own["store"] - own["request"],
    }
    yield f"ms of a read step: {listed(parts)}"
    yield f"ms a step in all: {listed({name: run['seconds'] * 10 for name, run in runs.items()})}"


def throughput(folder: Path) -> Iterator[str]:
    entrants = {name: [name] for name in ("headway", RELEASE, *ON_TEMPORAL)} | {"local floor": ["nothing", "--tuned"]}
    runs = _rounds(folder, True, entrants, "--prompt", "steps=5", "--turns", "100", tool_runs=500)
    rates = {name: 500 / run["seconds"] for name, run in runs.items()}
    yield f"steps a second, 100 turns of 5 steps at once: {listed(rates)}"
    yield "headway's rate over theirs: " + listed({name: rates["headway"] / rate for name, rate in rates.items()}, 2)


def faults(folder: Path) -> Iterator[str]:
    with TemporalServer(folder) as server:
        for name in ("headway", "pydantic_ai"):
            with ScriptedProvider(answer) as provider:
                chain = ("--models", "throttled", "healthy", "--turns", "20", "--one-by-one")
                _run(server, provider, name, "--tuned", "--prompt", "steps=2", *chain)
                wasted = sum(r.model == "throttled" and r.last_message == "steps=2" for r in provider.requests)
                looped = _run(server, provider, name, "--tuned", "--prompt", "loop")["tool_runs"]
                _run(server, provider, name, "--tuned", "--prompt", "endless")
                chunks = [r.events_sent for r in provider.requests if "endless" in r.user_messages]
            yield f"{name}: {wasted} requests to a throttled model, {looped} tool runs in a loop, chunks read {chunks}"


def _step_time(folder: Path, tuned_server: bool, entrants: dict[str, list[str]]) -> Iterator[str]:
    runs = _rounds(folder, tuned_server, entrants, "--prompt", "steps=100", tool_runs=100)
    times = {name: run["seconds"] * 10 for name, run in runs.items()}
    yield f"ms a step: {listed(times)}"
    for own in (name for name in times if name.startswith("headway")):
        yield f"their time over that of {own}: {listed({name: time / times[own] for name, time in times.items()}, 2)}"
    yield f"MB stored: {listed({name: run['stored_bytes'] / 1e6 for name, run in runs.items()}, 2)}"


def _rounds(
    folder: Path, tuned_server: bool, entrants: dict[str, list[str]], *options: str, tool_runs: int
) -> dict[str, dict[str, float]]:
    """Medians. The entrants take turns on one server, so that a slow minute hits them all."""
    runs: dict[str, list[Any]] = {name: [] for name in entrants}
    release = install(RELEASE_COMMIT, folder / "release")
    with TemporalServer(folder, tuned_server) as server, ScriptedProvider(answer, keep=1) as provider:
        for _ in range(ROUNDS):
            for name, (script, *own) in entrants.items():
                script, environment = ("headway", release) if script == RELEASE else (script, None)
                runs[name].append(run := _run(server, provider, script, *own, *options, environment=environment))
                if run["tool_runs"] != tool_runs:
                    sys.exit(f"{name} ran the tool {run['tool_runs']} times, and not {tool_runs}")
    return {
        name: {field: statistics.median(run[field] for run in each) for field in each[0]} for name, each in runs.items()
    }


def _run(
    server: TemporalServer,
    provider: ScriptedProvider,
    name: str,
    *options: str,
    environment: dict[str, str] | None = None,
) -> Any:
    script = Path(__file__).with_name("contestants") / f"with_{name}.py"
    command = [*(["uv", "run", "--quiet", "--script"] if name in PEERS else [sys.executable]), str(script)]
    command += ["--temporal", server.address, "--base-url", provider.url, *options]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=600, env={**os.environ, **(environment or {})}
    )
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def listed(figures: dict[str, float], digits: int = 1) -> str:
    return ", ".join(f"{name} {figure:.{digits}f}" for name, figure in figures.items())
