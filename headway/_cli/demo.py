"""`demo`: real turns on an embedded server of its own, against a scripted provider."""

import asyncio
import os
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from headway._cli.output import Exit, say, status_lines
from headway._cli.watcher import Watcher
from headway._client.client import Client
from headway._client.connect import open_connection
from headway._client.connection import Connection
from headway._retrying import for_up_to
from headway._setup import project as projects
from headway._setup.project import Project
from headway._temporal.pollers import is_served
from headway._types.turn import Turn
from headway.testing import Request, Response, ScriptedProvider, call, reply, throttled
from headway.workers.embedded import Lease, Server

_CONFIG = """
[providers.scripted]
base_url = "{url}"

[agents.default]
models = ["scripted/primary", "scripted/backup"]
tools = ["demo_tools:send_invoice", "demo_tools:deploy"]
"""

_TOOLS = '''
import headway

@headway.tool
def send_invoice(call: headway.Call, customer: str) -> str:
    """Send an invoice."""
    with (call.workspace / "invoices.txt").open("a") as ledger:
        print(customer, file=ledger)
    return "sent"

@headway.tool
def deploy(env: str) -> str:
    """Deploy the service."""
    if env == "prod":
        raise LookupError("secret db-url not found")
    return "deployed"
'''


async def demo(project: Project, ui: bool) -> int:
    say("The server, the worker and the turns below are real. Only the model is scripted, so no key is needed.")
    with tempfile.TemporaryDirectory(prefix="headway-demo-") as name, ScriptedProvider(_Script()) as provider:
        folder = Path(name)
        (folder / "headway.toml").write_text(_CONFIG.format(url=provider.url))
        (folder / "demo_tools.py").write_text(_TOOLS)
        for variable in [v for v in os.environ if v.startswith(("TEMPORAL_", "HEADWAY_"))]:
            del os.environ[variable]  # The demo must never reach a real server or store.
        lease = Lease(folder / ".headway", project.environment.temporal_bin)
        try:
            server = await asyncio.to_thread(lease.acquire)
            async with open_connection(
                projects.load(folder / "headway.toml"), "demo", False, address=server.address
            ) as connection:
                await _tour(connection, server, provider)
            if ui:
                say(f"\nThe turns are in the Temporal UI at {server.ui}. Ctrl-C ends the demo.")
                async with _worker(connection, server):
                    await asyncio.Event().wait()
        finally:
            lease.release()
    return Exit.COMPLETED


async def _tour(connection: Connection, server: Server, provider: ScriptedProvider) -> None:
    client = Client(connection)
    await connection.store.id()
    async with _worker(connection, server) as first:
        say(
            "\n1. The first model is throttled for an hour. The turn falls back, and the next one does not even ask.",
            "bold",
        )
        for message in ("Say hello.", "Say hello again."):
            await _watch(Watcher(connection, await client.start("default", message)))
        say(f"Requests to the throttled model: {sum(request.model == 'primary' for request in provider.requests)}")

        say("\n2. The worker is killed with SIGKILL, after a tool has run and in the middle of the answer.", "bold")
        handle = await client.start("default", "Send Acme its invoice.")
        watching = asyncio.create_task(_watch(Watcher(connection, handle)))
        async for event in handle.events():
            if event.kind == "text":
                break
        first.kill()
    async with _worker(connection, server):
        await watching
        say(f"Invoices sent: {len((connection.project.folder / 'invoices.txt').read_text().splitlines())}")

        say("\n3. The model keeps retrying a hopeless call. The turn is blocked, and a person resumes it.", "bold")
        handle = await client.start("default", "Deploy the service.")
        watcher = Watcher(connection, handle)
        await _watch(watcher)
        say('Resuming with "Use staging."')
        await handle.resume("Use staging.")
        await _watch(watcher)


async def _watch(watcher: Watcher) -> Turn:
    turn = await watcher.until_settled()
    say(status_lines(turn)[0])
    return turn


@asynccontextmanager
async def _worker(connection: Connection, server: Server) -> AsyncIterator[asyncio.subprocess.Process]:
    environment = {**os.environ, "TEMPORAL_ADDRESS": server.address, "HEADWAY_LOG_LEVEL": "error"}
    command = [sys.executable, "-m", "headway", "worker", "--config", str(connection.project.folder / "headway.toml")]
    process = await asyncio.create_subprocess_exec(*command, env=environment)
    try:
        async for _ in for_up_to(60):
            if await is_served(connection.temporal, connection.queue):
                break
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


class _Script:
    def __init__(self) -> None:
        self._stalled = False

    def __call__(self, request: Request) -> Response:
        if request.model == "primary":
            return throttled(retry_after=3600)
        if "invoice" in request.last_message:
            if not request.results:
                return call("send_invoice", customer="Acme")
            first_time = not self._stalled
            self._stalled = True
            return reply("The invoice went out, once.", pause=2 if first_time else 0)
        if "Deploy" in request.last_message:
            return call("deploy", env="prod")
        if "staging" in request.last_message:
            return reply("It runs on staging.") if request.results[-1] == "deployed" else call("deploy", env="staging")
        return reply("Hello.")
