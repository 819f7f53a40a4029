"""A real server on loopback, and the real JavaScript clients."""

import asyncio
import json
import shutil
import socket
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import uvicorn

import headway
from headway.serve import User, create_app
from headway.testing import bad_key, call, calls
from tests.conftest import missing
from tests.rig import ROOT, eventually

CLIENTS = Path(__file__).parent / "clients"
USERS = {
    "ann": User("ann", context={"tenant": "acme"}, labels={"team": "a"}, may_approve=True),
    "bob": User("bob"),
    "root": User("root", operator=True),
}


def authenticate(request):
    token = request.headers.get("authorization", "").removeprefix("Bearer ")
    return USERS.get(token or request.cookies.get("user"))


class Shop:
    """Tools, and a model that does what each message says: `refund A and B`, `ask`, `locate`, or anything else."""

    def __init__(self, approval="always"):
        self.refunds = []

        @headway.tool(approval=approval)
        def refund(call: headway.Call, order: str) -> str:
            if order == "broken":
                raise ValueError("secret-trace")
            self.refunds.append((order, call.approved_by, call.context))
            return f"Refunded {order}"

        @headway.tool(effect="read")
        def locate() -> headway.Deferred:
            return headway.Deferred("the browser's location", client=True)

        self.tools = (refund, locate, "ask_user")

    def model(self, request):
        if request.messages[-1]["role"] == "tool":
            return f"Done: {request.results[-1]}"
        verb, _, rest = request.last_message.partition(" ")
        if verb == "refund":
            return calls(*(call("refund", order=order) for order in rest.split(" and ")))
        asks = {"ask": call("ask_user", question="Which order?"), "locate": call("locate"), "fail": bad_key()}
        return asks.get(verb, f"Answer {len(request.user_messages)} to {request.last_message}")


@asynccontextmanager
async def running(app, port=0):
    """Gives the application's address."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=5))
    with socket.create_server(("127.0.0.1", port)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        task = asyncio.create_task(server.serve([listener]))
        await eventually(lambda: server.started)
        try:
            yield address
        finally:
            server.should_exit = True
            await task


class Web:
    """One HTTP client for each user, and `nobody`."""

    def __init__(self, client, url):
        self.client = client
        self.url = url
        self.nobody = httpx.AsyncClient(base_url=url, timeout=60)
        for name in USERS:
            setattr(
                self, name, httpx.AsyncClient(base_url=url, timeout=60, headers={"authorization": f"Bearer {name}"})
            )

    async def say(self, message, user="ann", **fields):
        """Gives the turn's JSON once it has ended or needs a person."""
        http = getattr(self, user)
        started = await http.post("/api/turns", json={"agent": "default", "message": message, **fields})
        assert started.status_code == 200, started.text
        return await self.settled(started.json(), user)

    async def settled(self, turn, user="ann"):
        await self.client.turn(turn["turn_id"]).wait()
        return (await getattr(self, user).get(f"/api/turns/{turn['turn_id']}")).json()

    async def close(self):
        for name in (*USERS, "nobody"):
            await getattr(self, name).aclose()


@asynccontextmanager
async def serving(connecting, **options):
    async with connecting as client, running(create_app(client, authenticate=authenticate, **options)) as url:
        web = Web(client, url)
        try:
            yield web
        finally:
            await web.close()


async def events_in(response):
    async for line in response.aiter_lines():
        if line.startswith("data: ") and line != "data: [DONE]":
            yield json.loads(line.removeprefix("data: "))


@asynccontextmanager
async def javascript(url):
    """Gives a function that runs the body of an async function in Node, and gives its result."""
    node = shutil.which("node", path=ROOT / ".ci/tools/conda/bin") or shutil.which("node")
    if not (node and (CLIENTS / "node_modules").exists()):
        missing("Node 22, and `npm install` in tests/serve/clients")
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        node, CLIENTS / "driver.js", url, stdin=pipe, stdout=pipe, limit=1 << 24
    )

    async def run(code):
        process.stdin.write(json.dumps(code).encode() + b"\n")
        answer = json.loads(await process.stdout.readline())
        assert "error" not in answer, answer["error"]
        return answer.get("value")

    try:
        yield run
    finally:
        process.kill()
        await process.wait()
