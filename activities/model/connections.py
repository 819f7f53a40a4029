"""Keeps HTTP connections open between requests."""

import ssl
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx

from headway._setup.providers import Provider
from headway.activities.model.sockets import Sockets

MAX_IDLE = 100  # For each provider.


class Connections:
    """Pools one client for each connection, since httpx's own pool scans all of its connections for every request."""

    def __init__(self) -> None:
        self._idle: dict[str, list[httpx.AsyncClient]] = defaultdict(list)

    @asynccontextmanager
    async def to(self, provider: Provider) -> AsyncIterator[httpx.AsyncClient]:
        idle = self._idle[provider.base_url]
        client = idle.pop() if idle else _client(provider)
        try:
            yield client
        finally:
            if len(idle) < MAX_IDLE:
                idle.append(client)
            else:
                await client.aclose()

    async def close(self) -> None:
        for idle in list(self._idle.values()):
            while idle:
                await idle.pop().aclose()


def _client(provider: Provider) -> httpx.AsyncClient:
    timeout = httpx.Timeout(None, connect=10)  # The waits for content are timed by whoever reads the stream.
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))  # The next request may be another tenant's.
    uses_proxies = not provider.local  # No proxy serves loopback.
    client = httpx.AsyncClient(timeout=timeout, trust_env=uses_proxies, verify=_tls(), cookies=no_cookies)
    # httpx has no argument for this, and giving it a transport of our own would turn its proxy settings off.
    client._transport._pool._network_backend = Sockets()  # type: ignore[attr-defined]
    return client


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()
