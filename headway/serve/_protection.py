"""Protects every route from other sites' pages, and from a sender who never finishes a request."""

import asyncio
from collections.abc import Sequence

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

BODY_SECONDS = 120

_READING_METHODS = ("GET", "HEAD", "OPTIONS")
_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": (
        "default-src 'self'; img-src 'self' blob: data:; object-src 'none'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class Protection:
    def __init__(self, app: ASGIApp, origins: Sequence[str]) -> None:
        self._app = app
        self._origins = origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        body_deadline: float | None = asyncio.get_running_loop().time() + BODY_SECONDS

        async def receive_in_time() -> Message:
            nonlocal body_deadline
            try:
                async with asyncio.timeout_at(body_deadline):
                    message = await receive()
            except TimeoutError:
                detail = f"The body took over {BODY_SECONDS} seconds to arrive."
                raise HTTPException(408, detail, headers={"connection": "close"}) from None
            if not message.get("more_body"):
                body_deadline = None  # From here on, a stream only listens for the reader to hang up.
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self._app
        if scope["method"] not in _READING_METHODS and self._is_from_another_site(Headers(scope=scope)):
            app = JSONResponse({"detail": "A page of another site may not send this request."}, 403)
        await app(scope, receive_in_time, send_with_headers)

    def _is_from_another_site(self, headers: Headers) -> bool:
        """A browser sends the user's cookies with a forged request, but also says which page the request is from."""
        origin = headers.get("origin")
        if origin in self._origins:
            return False
        if site := headers.get("sec-fetch-site"):
            return site not in ("same-origin", "none")
        # Browsers leave that header out on plain HTTP, except to loopback.
        return origin is not None and origin.partition("://")[2] != headers.get("host")
