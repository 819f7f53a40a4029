"""Plays one incident, and kills the worker in each wait. Run `python examples/oncall`."""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from pathlib import Path

import httpx
import uvicorn
from agent import oncall
from fastapi import FastAPI
from ops import Ops
from scripted_model import model
from webhooks import create_app

import headway
from headway.testing import ScriptedProvider, fast_forward

CONVERSATION = "incident-4711"
PATIENCE_SECONDS = 240


class Worker:
    def __init__(self, config: Path, **environment: str) -> None:
        self._command = [sys.executable, "-m", "headway", "worker", "agent:oncall", "--config", str(config)]
        self._environment = {**os.environ, **environment, "HEADWAY_LOG_LEVEL": "error"}
        self._environment["PYTHONPATH"] = str(Path(__file__).parent.resolve())

    def start(self) -> None:
        self._process = subprocess.Popen(self._command, env=self._environment, stdout=subprocess.DEVNULL)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def replace(self) -> None:
        self.kill()
        print("    (The worker is killed.)")
        self.start()


async def play(client: headway.Client, worker: Worker, ops: Ops, webhooks: httpx.AsyncClient) -> None:
    alert = {"id": "4711", "summary": "checkout fails its health check."}
    turn_ids = {(await webhooks.post("/alerts", json=alert)).json()["turn_id"] for _ in range(2)}
    print(f"The alert arrived twice, and started {len(turn_ids)} turn.")
    turn = client.turn(turn_ids.pop())

    (restart,) = (await turn.wait()).pending
    print(f"Awaiting approval: {restart.tool} {restart.arguments}")
    worker.replace()
    await turn.approve(by="the engineer")

    print(f"Waiting for: {await next_wait(turn, 'sleep')}")
    worker.replace()
    await fast_forward(client, timedelta(minutes=20))

    print(f"Waiting for: {await next_wait(turn, 'run_ci')}")
    worker.replace()
    news = await client.run("oncall", "Any news?", conversation=CONVERSATION)
    print(f"The engineer asks for news: {news.output}")

    worker.kill()
    report = {"passed": True, "report": "All 412 smoke tests passed."}
    taken = [(await webhooks.post(ops.callbacks[0], json=report)).json()["took_effect"] for _ in range(2)]
    print(f"CI called back twice, with no worker up. It took effect: {taken}")
    worker.start()
    print(f"A new turn reports: {(await (await turn_after(client, news)).wait()).output}")
    print(f"In all: {len(ops.restarts)} restart and {len(ops.callbacks)} CI job.")


async def next_wait(turn: headway.TurnHandle, tool: str) -> str:
    """Follows the turn until it is WAITING for this tool, and gives the reason."""
    is_deferred = False
    async for event in turn.events():
        is_deferred = is_deferred or (event.kind == "deferred" and event.data["tool"] == tool)
        if is_deferred and event.kind == "status":
            return str(event.data["waiting"]["reason"])
    raise RuntimeError(f"the turn did not wait for {tool}: {await turn.status()}")


async def turn_after(client: headway.Client, earlier: headway.Turn) -> headway.TurnHandle:
    while (latest := (await client.messages(CONVERSATION))[-1]["turn_id"]) == earlier.turn_id:
        await asyncio.sleep(0.1)
    return client.turn(latest)


@asynccontextmanager
async def served(app: FastAPI) -> AsyncIterator[str]:
    """Serves an app on loopback, and gives its address. The access log is off, since a path holds a token."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", access_log=False))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await serving


async def main(config: Path) -> None:
    ops = Ops()
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(
            headway.connect([oncall], config=config, task_queue="headway", worker=False)
        )
        ops_url = await stack.enter_async_context(served(ops.app))
        webhooks_url = await stack.enter_async_context(served(create_app(client)))
        webhooks = await stack.enter_async_context(httpx.AsyncClient(base_url=webhooks_url, timeout=60))
        worker = Worker(config, OPS_URL=ops_url, WEBHOOKS_URL=webhooks_url)
        worker.start()
        stack.callback(worker.kill)
        await asyncio.wait_for(play(client, worker, ops, webhooks), PATIENCE_SECONDS)


if __name__ == "__main__":
    for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "HEADWAY_")) and "_BIN" not in name]:
        del os.environ[name]  # The example must never reach a real server or store.
    with tempfile.TemporaryDirectory() as scratch, ScriptedProvider(model) as provider:
        config = Path(scratch) / "headway.toml"
        config.write_text(f'[providers.scripted]\nbase_url = "{provider.url}"\n')
        asyncio.run(main(config))
