"""`serve --demo`: the real server and worker in a scratch folder, with scripted agents and a turn in each state."""

import asyncio
import os
import tempfile
from pathlib import Path

from headway._cli.demo_agents import AGENTS, Script
from headway._cli.output import Exit, say
from headway._cli.serve import listening_on, run_server
from headway._client.client import Client
from headway._client.connect import open_connection
from headway._client.handle import TurnHandle
from headway._setup import project as projects
from headway.testing import ScriptedProvider, until_waiting

_KEPT = ("HEADWAY_TEMPORAL_BIN", "HEADWAY_SERVE_TOKEN")
_PRICES = {"price": {"input": 3, "output": 15}}


async def serve(host: str, port: int) -> int:
    say("The server, the worker and the turns are real. Only the model is scripted, so no key is needed.")
    with (
        listening_on(host, port) as listener,
        tempfile.TemporaryDirectory(prefix="headway-demo-") as folder,
        ScriptedProvider(script := Script(), keep=0) as provider,
    ):
        for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "HEADWAY_")) and name not in _KEPT]:
            del os.environ[name]  # The demo must never reach a real server or store.
        os.environ["TEMPORAL_CONFIG_FILE"] = str(Path(folder) / "none.toml")
        config = {
            "providers": {"scripted": {"base_url": provider.url}},
            "models": {f"scripted/{name}": _PRICES for name in ("large", "small", "throttled")},
        }
        scripted = projects.load(config, AGENTS, None, home=folder)
        async with open_connection(scripted, "demo", True) as connection:
            await connection.serve(connection.queue)
            await _leave_a_turn_in_each_state(Client(connection))
            script.is_in_a_hurry = False
            await run_server(connection, listener, host)
    return Exit.COMPLETED


async def _leave_a_turn_in_each_state(client: Client) -> None:
    await client.set_budget("support", max_cost_usd=0.25)
    await client.set_budget("platform", max_total_tokens=200_000)

    async def start(agent: str, message: str, owner: str, conversation: str | None = None) -> TurnHandle:
        team = "support" if agent == "support" else "platform"
        return await client.start(
            agent, message, owner=owner, conversation=conversation, labels={"team": team}, budget=team
        )

    async def leave_waiting() -> None:
        await until_waiting(await start("oncall", "Watch the rollout, and tell me when it is done.", "operator"))

    async def leave_queued_and_cancelled() -> None:
        await (
            await start("support", "Please refund order 7. The lamp arrived broken.", "customer-1", "order-7")
        ).wait()
        await start("support", "What is your returns policy?", "customer-1", "order-7")
        unwanted = await start("support", "Please refund order 9.", "customer-3")
        await unwanted.wait()
        await unwanted.cancel("the customer changed their mind")

    async def leave_failed() -> None:
        unanswered = await client.start("support", "I would like a refund.", limits={"max_wait_seconds": 1})
        await unanswered.wait()

    async def run(agent: str, message: str, owner: str) -> None:
        await (await start(agent, message, owner)).wait()

    await asyncio.gather(
        leave_queued_and_cancelled(),
        leave_waiting(),
        leave_failed(),
        run("support", "I would like a refund.", "customer-2"),
        run("oncall", "Deploy the checkout service.", "engineer-1"),
        run("oncall", "Drop the old orders table.", "engineer-2"),
        run("oncall", "Why is checkout slow?", "operator"),
        run("support", "What is your returns policy?", "operator"),
    )
