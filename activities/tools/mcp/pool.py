"""A worker's MCP connections. Different credentials never share one, and each server has only so many."""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import mcp

from headway._retrying import for_up_to
from headway._setup.config import McpServer
from headway._types.errors import ToolFailed
from headway.activities.tools.mcp.connection import CONNECT_SECONDS, McpConnection, McpUnreachable
from headway.activities.tools.mcp.tool import McpTool

Credentials = tuple[tuple[str, str], ...]  # A tenant's headers, sorted. Empty for a server with no `headers_from`.


class McpPool:
    """One server's connections. When it is full, the one that has been idle the longest is closed."""

    def __init__(self, name: str, server: McpServer, folder: Path) -> None:
        self.name = name
        self.server = server
        self._folder = folder
        self._connections: OrderedDict[Credentials, McpConnection] = OrderedDict()
        self._users: Counter[Credentials] = Counter()
        self._making_room = asyncio.Lock()

    def has_listed(self, headers: Mapping[str, str]) -> bool:
        connection = self._connections.get(_credentials(headers))
        return connection is not None and connection.has_listed

    async def listing(self, headers: Mapping[str, str], afresh: bool) -> tuple[list[McpTool], str]:
        """Gives the tools that these credentials see, and the server's instructions. Raises McpUnreachable."""
        async with self._using(_credentials(headers)) as connection:
            return await connection.tools(afresh), connection.instructions

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._connections.values()))

    async def _call(self, credentials: Credentials, tool: str, arguments: dict[str, Any]) -> mcp.types.CallToolResult:
        try:
            async with self._using(credentials) as connection:
                return await connection.call(tool, arguments)
        except McpUnreachable as error:
            raise ToolFailed(f"not run: {error}") from None

    @asynccontextmanager
    async def _using(self, credentials: Credentials) -> AsyncIterator[McpConnection]:
        self._users[credentials] += 1
        try:
            if credentials not in self._connections:
                await self._add(credentials)
            self._connections.move_to_end(credentials)
            yield self._connections[credentials]
        finally:
            self._users -= Counter([credentials])  # Unlike `-= 1`, this removes a count of 0.

    async def _add(self, credentials: Credentials) -> None:
        limit = self.server.max_connections
        async for _ in for_up_to(CONNECT_SECONDS):
            async with self._making_room:
                if credentials in self._connections:
                    return
                idle = [each for each in self._connections if each not in self._users]
                if len(self._connections) >= limit and idle:
                    await self._connections.pop(idle[0]).close()
                if len(self._connections) < limit:
                    send = partial(self._call, credentials)
                    self._connections[credentials] = McpConnection(
                        self.name, self.server, self._folder, dict(credentials), send
                    )
                    return
        raise McpUnreachable(
            f"all {limit} connections to the MCP server {self.name} are busy; raise its max_connections"
        )


def _credentials(headers: Mapping[str, str]) -> Credentials:
    return tuple(sorted((name.lower(), value) for name, value in headers.items()))
