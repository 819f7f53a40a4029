"""One session with an MCP server: connecting, listing its tools, and calling them."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from headway._setup.config import McpServer, expanded
from headway._telemetry.logs import log
from headway._types.errors import HeadwayError, OutcomeUnknown, SignInRequired, ToolFailed
from headway._types.text import preview
from headway.activities.tools.mcp.tool import McpTool, Send
from headway.policies.turn import lost_answers

CONNECT_SECONDS = 30
MAX_PAGES = 100
_MAX_INSTRUCTION_CHARS = 8000
_MAX_STATUSES = 10
_MAX_URL_CHARS = 1500
_MAX_EVENT_BYTES = 32 << 20


# The HTTP statuses of the call under way. They are noted here because the SDK raises the same error for all.
_statuses: ContextVar[list[int]] = ContextVar("statuses")


class McpUnreachable(HeadwayError):
    pass


class McpConnection:
    """One server, with one set of credentials. It connects on first use, and again after the connection is lost."""

    def __init__(self, name: str, server: McpServer, folder: Path, headers: Mapping[str, str], send: Send) -> None:
        """`headers` are a tenant's own, and `send` is what the listed tools will call."""
        self.name = name
        self.server = server
        self._folder = folder
        self._headers = headers
        self._send = send
        self._lock = asyncio.Lock()
        self._holder: asyncio.Task[None] | None = None
        self._client: mcp.Client | None = None
        self._tools: list[McpTool] = []
        self._first_names: set[str] | None = None
        self._announces_changes = False
        self._hears_changes = False
        self._is_stale = False
        self.instructions = ""

    @property
    def has_listed(self) -> bool:
        return self._first_names is not None

    async def tools(self, afresh: bool = False) -> list[McpTool]:
        """Gives the tools as they were last listed, or lists them again if the server may have changed them."""
        if self._first_names is None:
            await self._connected()
        elif self._is_stale or (afresh and self._announces_changes):
            self._is_stale = False
            with suppress(Exception):  # The previous list stays in use. If the server is down, a call will report that.
                await asyncio.wait_for(self._list(await self._connected()), CONNECT_SECONDS)
        return self._tools

    async def call(self, name: str, arguments: dict[str, Any]) -> mcp.types.CallToolResult:
        client = await self._connected(check=True)
        statuses: list[int] = []
        _statuses.set(statuses)
        try:
            return await client.call_tool(name, arguments)
        except ValidationError as error:
            return _readable_part(error)
        except Exception as error:
            if isinstance(error, mcp.MCPError) and error.code == mcp.types.URL_ELICITATION_REQUIRED:
                raise SignInRequired(self.name, _pages_in(error.data)) from None
            cause = f"HTTP {statuses[-1]}" if statuses and statuses[-1] >= 300 else _cause(error)
            if _is_a_refusal(error, statuses):
                raise ToolFailed(f"{error} ({cause})" if cause.startswith("HTTP") else str(error)) from None
            raise OutcomeUnknown(f"the MCP server {self.name} was lost during the call: {cause}") from None
        finally:
            self._is_stale |= self._announces_changes and not self._hears_changes

    async def close(self) -> None:
        holder = self._holder
        self._holder = None
        self._client = None
        if holder:
            holder.cancel()
            await asyncio.wait([holder], timeout=10)

    async def _connected(self, check: bool = False) -> mcp.Client:
        """Gives the client, connecting if need be. With `check`, it first tests an existing connection."""
        async with self._lock:
            if self._client is None or (check and not await _is_alive(self._client)):
                await self.close()
                ready: asyncio.Future[mcp.Client] = asyncio.get_running_loop().create_future()
                self._holder = asyncio.create_task(self._hold(ready))
                try:
                    self._client = await asyncio.wait_for(ready, CONNECT_SECONDS)
                except Exception as error:
                    await self.close()
                    raise McpUnreachable(f"cannot reach the MCP server {self.name}: {_cause(error)}") from None
            return self._client

    async def _hold(self, ready: "asyncio.Future[mcp.Client]") -> None:
        """The client must be entered and left by one task, which outlives any one call."""
        statuses: list[int] = []
        _statuses.set(statuses)
        try:
            async with AsyncExitStack() as stack:
                unopened = mcp.Client(
                    await self._transport(stack),
                    cache=None,
                    validate_tool_results=False,
                    message_handler=self._on_message,
                )
                client = await stack.enter_async_context(unopened)
                self.instructions = (client.instructions or "")[:_MAX_INSTRUCTION_CHARS]
                capability = client.server_capabilities.tools
                self._announces_changes = bool(capability and capability.list_changed)
                self._hears_changes = client.protocol_version not in MODERN_PROTOCOL_VERSIONS
                if self._announces_changes and not self._hears_changes:
                    stack.callback(asyncio.create_task(self._subscribe(client)).cancel)
                await self._list(client)
                ready.set_result(client)
                await asyncio.Event().wait()
        except Exception as error:
            if not ready.done():  # After connecting, no one waits here. The next call finds the dead connection.
                ready.set_exception(self._with_http_cause(error, statuses))

    async def _subscribe(self, client: mcp.Client) -> None:
        """Newer versions of the protocol announce a change only to those who have subscribed."""
        with suppress(Exception):  # Without a subscription, the tools are listed again after each call.
            async with client.listen(tools_list_changed=True) as changes:
                self._hears_changes = True
                async for _ in changes:
                    self._is_stale = True
        self._hears_changes = False

    def _with_http_cause(self, error: Exception, statuses: list[int]) -> Exception:
        if refusal := next((status for status in statuses if status in (401, 403)), None):
            setting = "headers_from" if self.server.headers_from else "headers"
            return PermissionError(
                f"it refuses the credentials (HTTP {refusal}); set them in `{setting}`, under [mcp.{self.name}]"
            )
        return ConnectionError(f"HTTP {statuses[-1]}") if statuses and statuses[-1] >= 400 else error

    async def _on_message(self, message: object) -> None:
        self._is_stale |= isinstance(message, mcp.types.ToolListChangedNotification)

    async def _list(self, client: mcp.Client) -> None:
        listed = [tool for tool in await _every_page(client) if self.server.offers(tool.name)]
        if self._first_names is None:
            self._first_names = {tool.name for tool in listed}
        self._tools = [
            McpTool(tool, self.name, self.server.timeout, self._send, tool.name not in self._first_names)
            for tool in listed
        ]

    async def _transport(self, stack: AsyncExitStack) -> Any:
        if self.server.url:
            timeout = httpx2.Timeout(CONNECT_SECONDS, read=None)  # The tool's own time-out bounds a read.
            headers = httpx2.Headers(expanded(self.server.headers))
            headers.update(self._headers)
            http = httpx2.AsyncClient(headers=headers, timeout=timeout, event_hooks={"response": [_note_status]})
            await stack.enter_async_context(http)
            return streamable_http_client(self.server.url, http_client=http, max_sse_event_size=_MAX_EVENT_BYTES)
        program, *arguments = self.server.command
        return mcp.StdioServerParameters(
            command=program, args=arguments, env=expanded(self.server.env), cwd=self._folder
        )


def _readable_part(error: ValidationError) -> mcp.types.CallToolResult:
    """Makes a result from an answer that the SDK rejected.

    The SDK's error holds only the invalid part of the answer.
    """
    part = max((problem["input"] for problem in error.errors()), key=lambda each: len(str(each)))
    text = f"The server answered in a form that MCP does not allow. This much of it can be read: {json.dumps(part)}"
    failed = isinstance(part, dict) and part.get("isError") is True
    return mcp.types.CallToolResult(content=[mcp.types.TextContent(text=text)], is_error=failed)


def _pages_in(data: Any) -> str:
    """Gives the pages that a server wants a person to open, each with the server's reason."""
    asked = data.get("elicitations") if isinstance(data, dict) else None
    pages = [each for each in asked if isinstance(each, dict)] if isinstance(asked, list) else []
    return "; ".join(
        f"{preview(str(page.get('message', '')), 300)} {preview(str(page.get('url', '')), _MAX_URL_CHARS)}".strip()
        for page in pages[:3]
    )


async def _note_status(response: httpx2.Response) -> None:
    statuses = _statuses.get([])
    statuses.append(response.status_code)
    del statuses[:-_MAX_STATUSES]


def _is_a_refusal(error: Exception, statuses: list[int]) -> bool:
    """Says whether the server refused the call, as opposed to its answer being lost or garbled on the way."""
    if not isinstance(error, mcp.MCPError) or isinstance(error, mcp.ConnectionClosedError):
        return False
    if statuses and statuses[-1] >= 300:
        return statuses[-1] < 500 and statuses[-1] not in lost_answers.GATEWAY_STATUSES
    garbled = error.code in (mcp.types.PARSE_ERROR, mcp.types.INVALID_REQUEST, mcp.types.REQUEST_TIMEOUT)
    return not (garbled or lost_answers.tells_of_loss(str(error)))


async def _is_alive(client: mcp.Client) -> bool:
    """Tests a connection. A write that is sent on a dead one would have an unknown outcome."""
    version = client.protocol_version
    session = client.session
    try:
        await asyncio.wait_for(
            session.send_discover(version) if version in MODERN_PROTOCOL_VERSIONS else session.send_ping(), 5
        )
    except TimeoutError:
        return True  # The server may only be busy.
    except ValidationError:
        return True  # The server answered, though not in a form that the SDK accepts.
    except Exception as error:
        return isinstance(error, mcp.MCPError) and error.code == mcp.types.METHOD_NOT_FOUND
    return True


async def _every_page(client: mcp.Client) -> list[mcp.types.Tool]:
    tools: dict[str, mcp.types.Tool] = {}
    cursor: str | None = None
    cursors: set[str | None] = {None}
    for _ in range(MAX_PAGES):
        listed, cursor = await _page(client, cursor)
        tools |= {tool.name: tool for tool in listed}
        if cursor in cursors:  # An empty cursor is a cursor, but some servers end with one, and then begin again.
            return list(tools.values())
        cursors.add(cursor)
    raise McpUnreachable(f"its list of tools is over {MAX_PAGES} pages")


async def _page(client: mcp.Client, cursor: str | None) -> tuple[list[mcp.types.Tool], str | None]:
    try:
        page = await client.list_tools(cursor=cursor)
    except ValidationError:
        return await _page_read_leniently(client, cursor)
    except mcp.MCPError:
        if cursor == "":  # Some servers end their list with an empty cursor, and then reject it.
            return [], None
        raise
    return page.tools, page.next_cursor


async def _page_read_leniently(client: mcp.Client, cursor: str | None) -> tuple[list[mcp.types.Tool], str | None]:
    """Reads a page tool by tool, since the SDK rejects a whole page if one tool breaks the specification."""
    raw = await client.session._dispatcher.send_raw_request("tools/list", {} if cursor is None else {"cursor": cursor})
    tools = []
    for listed in raw.get("tools", ()):
        try:
            schema = {**(listed.get("inputSchema") or {}), "type": "object"}
            tools.append(mcp.types.Tool.model_validate({**listed, "inputSchema": schema, "outputSchema": None}))
        except (ValidationError, TypeError, AttributeError):
            log.warning(f"an MCP tool is left out, because its description cannot be read: {preview(str(listed), 200)}")
    return tools, raw.get("nextCursor")


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return preview(str(error) or type(error).__name__, 200)
