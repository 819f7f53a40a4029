"""The workers, each with its own cables to Temporal and to the store."""

import asyncio
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.chaos import journal
from tests.chaos.model import STAGED_TOOLS, TOOLS
from tests.rig import Cable

CLOCK_AHEAD_SECONDS = 300

CONFIG = """
[providers.a]
base_url = "{a}"
[providers.b]
base_url = "{b}"
dialect = "anthropic"
[providers.c]
base_url = "{c}"
[providers.d]
base_url = "{d}"
[breaker]
cooldown_seconds = 0.5
[agents.child]
tools = {tools}
subagents = ["child"]
"""
AGENT = """
[agents.{name}]
instructions = "This is deploy {deploy}."
models = {models}
tools = {tools}
subagents = ["child"]
fallback = {{ backoff_seconds = 0.1, deadline_seconds = 900 }}
limits = {{ max_steps = 200 }}
"""
# The impatient agent's deadline outlasts any outage, and is shorter than a fast clock's error. A wait that is reckoned
# by the wrong clock therefore shows as a stop.
STAGED_AGENTS = """
[agents.impatient]
models = ["d/m"]
fallback = { backoff_seconds = 0.1, deadline_seconds = 200 }
[agents.poisoned]
models = ["c/m"]
hooks = ["chaos_tools:Poison"]
"""


def configure(site, urls, staged, can_wait):
    """The second deploy has other instructions, one more tool and agent, and a tool that now needs approval."""
    chains = {"default": ["a/m", "b/m"], "solo": ["c/m"]}
    first = (*TOOLS, *STAGED_TOOLS)
    for deploy, names, agents in ((1, first, chains), (2, (*first, "added"), {**chains, "newcomer": ["c/m"]})):
        tools = json.dumps([f"chaos_tools:{name}" for name in names] + (["sleep"] if can_wait else []))
        tables = [AGENT.format(name=n, models=json.dumps(m), tools=tools, deploy=deploy) for n, m in agents.items()]
        if staged:
            tables.append(STAGED_AGENTS)
        site.write(f"deploy-{deploy}.toml", CONFIG.format(**urls, tools=tools) + "".join(tables))
    # The workers get copies, because importing `tests` would bring today's headway into an older release's worker.
    for module in ("tools", "journal", "machine"):
        shutil.copy(Path(__file__).with_name(f"{module}.py"), site.folder / f"chaos_{module}.py")
    site.write("journal", "")


@dataclass
class Seat:
    to_temporal: Cable
    to_store: Cable | None
    clock_ahead_seconds: float = 0
    deploy: int = 1
    process: Any = None


class Fleet:
    def __init__(self, site, seats, timeline, release):
        """`release` is the environment in which workers are those of an earlier commit, or None."""
        self.seats = seats
        self.starts = 0
        self.staffed = True
        self.has_newcomer = False
        self._site = site
        self._timeline = timeline
        self._release = release or {}
        self._dead = set()
        for seat in seats:
            self._start(seat, wait=True)

    @property
    def living(self):
        return {seat.process.pid for seat in self.seats if seat.process.poll() is None}

    def calls_begun(self, prefix):
        return sum(
            entry.event == "began" and entry.what.startswith(prefix) for entry in journal.read(self._site.folder)
        )

    async def keep_up(self):
        while True:
            for seat in self.seats:
                if seat.process.poll() is not None:
                    self._note_death(seat.process.pid)
                    if self.staffed:
                        self._start(seat)
                        self.starts += 1
            await asyncio.sleep(0.2)

    def _note_death(self, pid):
        if pid not in self._dead:
            self._dead.add(pid)
            self._timeline.begin(pid, "dead")

    def _start(self, seat, wait=False):
        shared = self._site.environment
        own = {
            **self._release,
            "CHAOS_DEPLOY": str(seat.deploy),
            "CHAOS_CLOCK_AHEAD_SECONDS": str(seat.clock_ahead_seconds),
            "TEMPORAL_ADDRESS": seat.to_temporal.through(shared["TEMPORAL_ADDRESS"]),
        }
        if seat.to_store:
            own["HEADWAY_STORE"] = seat.to_store.through(shared["HEADWAY_STORE"])
        seat.process = self._site.worker("--config", f"deploy-{seat.deploy}.toml", env=own, wait=wait)
