"""The workers, each with its own cables to Temporal and to the store."""

import asyncio
import json
from dataclasses import dataclass
from typing import Any

from tests.chaos.model import TOOLS
from tests.rig import Cable

CONFIG = """
[providers.a]
base_url = "{a}"
[providers.b]
base_url = "{b}"
dialect = "anthropic"
[providers.c]
base_url = "{c}"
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


def configure(site, urls):
    """The second deploy has other instructions, one more tool and agent, and a tool that now needs approval."""
    chains = {"default": ["a/m", "b/m"], "solo": ["c/m"]}
    for deploy, names, agents in ((1, TOOLS, chains), (2, (*TOOLS, "added"), {**chains, "newcomer": ["c/m"]})):
        tools = json.dumps([f"chaos_tools:{name}" for name in names])
        tables = [AGENT.format(name=n, models=json.dumps(m), tools=tools, deploy=deploy) for n, m in agents.items()]
        site.write(f"deploy-{deploy}.toml", CONFIG.format(**urls, tools=tools) + "".join(tables))


@dataclass
class Seat:
    to_temporal: Cable
    to_store: Cable | None
    deploy: int = 1
    process: Any = None


class Fleet:
    def __init__(self, site, seats):
        self.seats, self.starts, self.staffed, self.has_newcomer = seats, 0, True, False
        self._site = site
        for seat in seats:
            self._start(seat, wait=True)

    @property
    def living(self):
        return {seat.process.pid for seat in self.seats if seat.process.poll() is None}

    async def keep_up(self):
        while True:
            for seat in self.seats:
                if self.staffed and seat.process.poll() is not None:
                    self._start(seat)
                    self.starts += 1
            await asyncio.sleep(0.2)

    def _start(self, seat, wait=False):
        shared = self._site.environment
        own = {
            "CHAOS_DEPLOY": str(seat.deploy),
            "TEMPORAL_ADDRESS": seat.to_temporal.through(shared["TEMPORAL_ADDRESS"]),
        }
        if seat.to_store:
            own["HEADWAY_STORE"] = seat.to_store.through(shared["HEADWAY_STORE"])
        seat.process = self._site.worker("--config", f"deploy-{seat.deploy}.toml", env=own, wait=wait)
