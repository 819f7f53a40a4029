"""Who may do what. Every route but a public one gets a `Caller`, and reaches turns and conversations through it."""

import codecs
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from pydantic_core import from_json

import headway
from headway.serve._streams import StreamSlots
from headway.serve._user import User

Authenticate = Callable[[Request], User | Awaitable[User | None] | None]
CheckMessage = Callable[[User, str], str | Awaitable[str]]


@dataclass(frozen=True)
class Service:
    """What `create_app` was given."""

    client: headway.Client
    authenticate: Authenticate
    agents: Mapping[str, str]  # Each one's description, by name.
    check_message: CheckMessage | None
    temporal_ui: str | None
    streams: StreamSlots


@dataclass(frozen=True)
class Caller:
    service: Service
    user: User
    root: str  # The path at which the application is mounted.

    @property
    def client(self) -> headway.Client:
        return self.service.client

    @property
    def owner(self) -> str | None:
        """The owner to pass to the client. For an operator it is None, which reaches every conversation."""
        return None if self.user.operator else self.user.id

    @property
    def may_approve(self) -> bool:
        return self.user.may_approve or self.user.operator

    def require_approver(self) -> None:
        if not self.may_approve:
            raise HTTPException(403, "You may not approve calls. An operator has to decide this one.")

    def require_operator(self) -> None:
        if not self.user.operator:
            raise HTTPException(403, "Only an operator may do that.")

    def require_agent(self, name: str) -> None:
        if name not in self.service.agents:
            raise HTTPException(404, f"There is no such agent. Choose from: {', '.join(self.service.agents)}.")

    async def turn(self, turn_id: str) -> tuple[headway.TurnHandle, headway.Turn]:
        """Another user's turn raises NotFound, as one that does not exist does."""
        handle = self.client.turn(turn_id)
        turn = await handle.status()
        if not (self.user.operator or turn.owner == self.user.id):
            raise headway.NotFound(f"there is no turn {turn_id!r}")
        return handle, turn

    async def checked(self, text: str) -> str:
        """Gives a text of the user's as the application's `check_message` lets it through."""
        if self.service.check_message is None:
            return text
        try:
            checked = await _called(self.service.check_message, self.user, text)
        except headway.Refused as refusal:
            raise HTTPException(422, str(refusal)) from None
        if not isinstance(checked, str):
            raise TypeError(f"check_message must give a text, and gave a {type(checked).__name__}")
        return checked


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def caller_of(request: Request) -> Caller | None:
    caller: Caller | None = request.scope.get("headway.caller")
    return caller


async def _authenticated(request: Request) -> Caller:
    caller = caller_of(request)
    assert caller, "the route must be on a router from `authenticated_router`"
    return caller


ThisCaller = Annotated[Caller, Depends(_authenticated)]


async def _hold_a_stream_slot(caller: ThisCaller) -> AsyncIterator[None]:
    with caller.service.streams.held_by(caller.user):
        yield


HOLDS_A_STREAM = [Depends(_hold_a_stream_slot)]


def authenticated_router(prefix: str, tag: str) -> APIRouter:
    return APIRouter(prefix=prefix, tags=[tag], route_class=_AuthenticatedRoute)


class StrictRequest(Request):
    async def json(self) -> Any:
        """Python's own parser lets through NaN and half an emoji, neither of which could be sent back as JSON."""
        try:
            return from_json((await self.body()).removeprefix(codecs.BOM_UTF8), allow_inf_nan=False)
        except ValueError as error:
            raise HTTPException(400, f"The body is not JSON: {error}.") from None


class _AuthenticatedRoute(APIRoute):
    """Authenticates before the body is read. FastAPI would run a dependency only after it had parsed the body."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def authenticate_and_handle(given: Request) -> Response:
            request = StrictRequest(given.scope, given.receive)
            service = service_of(request)
            user = await _called(service.authenticate, request)
            if user is None:
                raise HTTPException(401, "Sign in first.", headers={"www-authenticate": "Bearer"})
            if not isinstance(user, User):
                raise TypeError(f"authenticate must give a User or None, and gave a {type(user).__name__}")
            request.scope["headway.caller"] = Caller(service, user, request.scope.get("root_path", ""))
            return await handle(request)

        return authenticate_and_handle


async def _called(function: Callable[..., object], *arguments: object) -> object:
    """A function that is not async runs in a thread, since it may wait for a database."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    result = await run_in_threadpool(function, *arguments)
    return await result if inspect.isawaitable(result) else result
