"""`serve`: the HTTP application, with one operator who is known by a token."""

import asyncio
import ipaddress
import secrets
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from urllib.parse import quote

from headway.serve import User, create_app  # isort: skip  # First, since it explains a missing extra.

import uvicorn
from fastapi import Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware

from headway._cli.output import Exit, note, say
from headway._cli.worker import check_agents
from headway._client.client import Client
from headway._client.connect import client_settings, open_connection
from headway._client.connection import Connection
from headway._setup.project import Project
from headway._types.errors import InvalidInput

_OPERATOR = User("operator", operator=True)
_SHUTDOWN_SECONDS = 5


async def serve(project: Project, host: str, port: int) -> int:
    if not project.defines_agents:
        raise InvalidInput("there is no agent to serve; name one as module:name, write headway.toml, or pass --demo")
    if "target_host" not in client_settings():
        check_agents(project)
    with listening_on(host, port) as listener:
        async with open_connection(project, "worker", None, usual_ports=True) as connection:
            await connection.serve(connection.queue)
            if not connection.brings_worker:
                note("This runs no worker on a Temporal server of yours. Start `headway worker` for the agents.")
            await run_server(connection, listener, host)
    return Exit.COMPLETED


def listening_on(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except (OSError, TypeError) as error:
        raise InvalidInput(f"cannot listen on {host}:{port}: {error}; choose another --port or --host") from None


async def run_server(connection: Connection, listener: socket.socket, host: str) -> None:
    """Serves until SIGINT or SIGTERM."""
    fixed_token = connection.project.environment.serve_token
    token = fixed_token.get_secret_value().strip() if fixed_token else secrets.token_urlsafe(24)
    if not token:
        raise InvalidInput("HEADWAY_SERVE_TOKEN is blank; unset it, or give it a long random text")
    address, port = listener.getsockname()[:2]
    app = create_app(
        Client(connection), authenticate=_by_token(token), temporal_ui=connection.project.environment.temporal_ui
    )
    name = f"[{host}]" if ":" in host else host
    if ipaddress.ip_address(address).is_loopback:
        # A site whose name has been pointed at this machine would count as the page's own origin.
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", "127.0.0.1", "[::1]", name])
    else:
        note("Other machines can reach this server, and plain HTTP shows them its token. Put TLS in front.", "yellow")
    if ipaddress.ip_address(address).is_unspecified:
        name = "localhost"

    # A browser sends no part of a URL after `#`, so the token reaches no log.
    say(f"Open http://{name}:{port}/#token={quote(token, safe='')}")
    if connection.server:
        say(f"Temporal UI: {connection.server.ui}")
    sys.stdout.flush()

    # An access log would hold the tokens of deferred calls.
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=_SHUTDOWN_SECONDS)
    server = uvicorn.Server(config)
    # uvicorn takes these signals while it serves, and raises each again when it has stopped.
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().remove_signal_handler(number)
        signal.signal(number, signal.SIG_IGN)
    try:
        await server.serve([listener])
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second Ctrl-C does not wait for the worker.


def _by_token(token: str) -> Callable[[Request], Awaitable[User | None]]:
    """Authenticates by a bearer token. A cookie would also go with other sites' requests, and to other ports."""

    async def authenticate(request: Request) -> User | None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode(), token.encode())
        return _OPERATOR if is_right else None

    return authenticate
