"""Puts the application together."""

from collections.abc import Iterable, Sequence

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

import headway
from headway.serve import _errors, _mcp, _page
from headway.serve._access import Authenticate, CheckMessage, Service
from headway.serve._ag_ui import routes as ag_ui
from headway.serve._ai_sdk import routes as ai_sdk
from headway.serve._api import conversations, operations, results, turns
from headway.serve._protection import Protection
from headway.serve._streams import StreamSlots

MAX_BODY_BYTES = 32 << 20  # A message's 20 MiB of files fit, as base64.


def create_app(
    client: headway.Client,
    *,
    authenticate: Authenticate,
    agents: Iterable[headway.Agent | str] | None = None,
    check_message: CheckMessage | None = None,
    origins: Sequence[str] = (),
    temporal_ui: str | None = None,
    max_streams: int = 10_000,
    max_streams_per_user: int = 100,
) -> FastAPI:
    """Make a FastAPI application, to run or to mount. It keeps no state, and needs no lifespan of its own.

    Args:
        client: An open client that has the workers' store. Run the application on this client's event loop.
        authenticate: A function of the request, sync or async, that gives a `User`. None makes the answer a 401.
        agents: The agents that users may talk to. By default, all that the client has, less those that are
            only another agent's sub-agent or manager.
        check_message: A function of the user and a text of theirs, sync or async, that gives the text to send. It runs
            before Temporal records the text. If it raises `headway.Refused`, the user is shown the reason.
        origins: Other sites whose pages may call this application, such as "http://localhost:3000".
        temporal_ui: The address of the Temporal UI, for the page's links. The embedded server's is known already.
        max_streams: How many streams this process holds open at once.
        max_streams_per_user: How many of those one user may have, unless they are an operator.

    Raises:
        InvalidInput: An argument cannot be used.
    """
    if not callable(authenticate):
        raise headway.InvalidInput("authenticate must be a function that gives a User or None")
    if isinstance(origins, str) or any("*" in origin or origin.count("/") != 2 for origin in origins):
        raise headway.InvalidInput(
            'origins must be a list of whole origins with no path, such as ["https://app.example"]'
        )

    # FastAPI's own documentation pages load their scripts from another site.
    app = FastAPI(title="headway", version=headway.__version__, docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.service = Service(
        client=client,
        authenticate=authenticate,
        agents=_served(client, agents),
        check_message=check_message,
        temporal_ui=temporal_ui or client.temporal_ui,
        streams=StreamSlots(max_streams, max_streams_per_user),
    )
    for module in (turns, conversations, operations, results, ai_sdk, ag_ui, _mcp):
        app.include_router(module.router, responses=_errors.DOCUMENTED)
    _page.add_to(app)
    _errors.add_handlers(app)

    # The last to be added is the first to see a request.
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    app.add_middleware(Protection, origins=origins)
    if origins:
        app.add_middleware(
            CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"], allow_credentials=True
        )
    return app


def _served(client: headway.Client, chosen: Iterable[headway.Agent | str] | None) -> dict[str, str]:
    """Each served agent's description, by name."""
    known = client.agents
    if isinstance(chosen, str | headway.Agent):
        raise headway.InvalidInput("agents must be a list")
    if chosen is None:
        helpers = {_name_of(other) for agent in known.values() for other in (*agent.subagents, agent.manager) if other}
        chosen = [name for name in known if name not in helpers]
    names = [_name_of(agent) for agent in chosen]
    if not names:
        raise headway.InvalidInput("there is no agent to serve; define one, or name the workers' agents in `agents`")
    if strangers := [name for name in names if known and name not in known]:
        raise headway.InvalidInput(f"the client has no agent {strangers[0]!r}; choose from: {', '.join(known)}")
    if _mcp.CHECK_TURN in names:
        raise headway.InvalidInput(f"no agent can be served as {_mcp.CHECK_TURN}, which is a tool of the MCP server")
    return {name: known[name].description if known else "" for name in names}


def _name_of(agent: headway.Agent | str) -> str:
    return agent if isinstance(agent, str) else agent.name
