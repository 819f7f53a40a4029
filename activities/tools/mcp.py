"""Tools from MCP servers, over stdio or streamable HTTP."""

import asyncio
from contextlib import AsyncExitStack
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from headway._setup.config import McpServer, expanded
from headway._setup.tool import Call
from headway._types.errors import HeadwayError, InvalidInput, OutcomeUnknown, ToolFailed
from headway._types.settings import ActionType, Contract, Effect, ToolSpec
from headway._types.text import as_tool_name, preview
from headway.policies.turn import lost_answers

try:
    import httpx2
    import jsonschema
    import mcp
    import referencing
    from mcp.client.streamable_http import streamable_http_client
except ImportError:
    raise InvalidInput("MCP tools need the mcp extra: pip install 'headway[mcp]'") from None

CONNECT_SECONDS = 30
MAX_PAGES = 100
_MAX_EVENT_BYTES = 32 << 20


_statuses: ContextVar[list[int]] = ContextVar("statuses")  # Of the call under way. The SDK gives one error for all.


class McpUnreachable(HeadwayError):
    pass


class McpConnection:
    """One server. It connects on first use, and again after the connection is lost."""

    def __init__(self, name: str, server: McpServer, folder: Path) -> None:
        self.name = name
        self.server = server
        self._folder = folder
        self._lock = asyncio.Lock()
        self._holder: asyncio.Task[None] | None = None
        self._client: mcp.Client | None = None
        self._tools: list[McpTool] = []

    async def tools(self) -> list["McpTool"]:
        if not self._tools:
            await self._connected()
        return self._tools

    async def call(self, name: str, arguments: dict[str, Any]) -> mcp.types.CallToolResult:
        try:
            client = await self._connected(check=True)
        except McpUnreachable as error:
            raise ToolFailed(f"not run: {error}") from None
        statuses: list[int] = []
        _statuses.set(statuses)
        try:
            return await client.call_tool(name, arguments)
        except Exception as error:
            cause = f"HTTP {statuses[-1]}" if statuses and statuses[-1] >= 300 else _cause(error)
            if _is_a_refusal(error, statuses):
                raise ToolFailed(f"{error} ({cause})" if cause.startswith("HTTP") else str(error)) from None
            raise OutcomeUnknown(f"the MCP server {self.name} was lost during the call: {cause}") from None

    async def close(self) -> None:
        holder, self._holder, self._client = self._holder, None, None
        if holder:
            holder.cancel()
            await asyncio.wait([holder], timeout=10)

    async def _connected(self, check: bool = False) -> mcp.Client:
        async with self._lock:
            if self._client is None or (check and not await _answers(self._client)):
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
        try:
            async with AsyncExitStack() as stack:
                client = await stack.enter_async_context(
                    mcp.Client(await self._transport(stack), cache=None, validate_tool_results=False)
                )
                self._tools = [McpTool(self, listed) for listed in await _every_page(client)]
                ready.set_result(client)
                await asyncio.Event().wait()
        except Exception as error:
            if not ready.done():
                ready.set_exception(error)

    async def _transport(self, stack: AsyncExitStack) -> Any:
        if self.server.url:
            timeout = httpx2.Timeout(CONNECT_SECONDS, read=None)  # The tool's own time-out bounds a read.
            http = httpx2.AsyncClient(
                headers=expanded(self.server.headers), timeout=timeout, event_hooks={"response": [_note_status]}
            )
            await stack.enter_async_context(http)
            return streamable_http_client(self.server.url, http_client=http, max_sse_event_size=_MAX_EVENT_BYTES)
        program, *arguments = self.server.command
        return mcp.StdioServerParameters(
            command=program, args=arguments, env=expanded(self.server.env), cwd=self._folder
        )


class McpTool:
    action_type: ActionType | None = None
    in_thread = False

    def __init__(self, connection: McpConnection, listed: mcp.types.Tool) -> None:
        self.connection = connection
        self.listed_name = listed.name
        name = as_tool_name(listed.name)
        self.spec = ToolSpec(name=name, description=listed.description or "", parameters=listed.input_schema)
        self.contract = Contract(effect=_effect(listed.annotations), timeout=connection.server.timeout)

    def prepare(self, written: dict[str, Any], workspace: Path) -> dict[str, Any]:
        return self.validated(written, workspace)

    def validated(self, arguments: dict[str, Any], workspace: Path) -> dict[str, Any]:
        schema = self.spec.parameters
        # An empty registry, so that a `$ref` in a server's schema is never fetched.
        validator = jsonschema.validators.validator_for(schema)(schema, registry=referencing.Registry())
        if problem := jsonschema.exceptions.best_match(validator.iter_errors(arguments)):
            raise InvalidInput(f"bad arguments: {problem.json_path}: {preview(problem.message, 300)}")
        properties = schema.get("properties", {}).items()
        defaults = {
            name: p["default"] for name, p in properties if isinstance(p, dict) and p.get("default") is not None
        }
        return defaults | arguments

    def typed(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments

    async def run(self, arguments: dict[str, Any], call: Call) -> object:
        result = await self.connection.call(self.listed_name, arguments)
        text = "\n".join(map(_text_of, result.content))
        if result.is_error:
            raise OutcomeUnknown(preview(text, 300)) if lost_answers.tells_of_loss(text) else ToolFailed(text)
        return text or result.structured_content


async def _note_status(response: httpx2.Response) -> None:
    _statuses.get([]).append(response.status_code)


def _is_a_refusal(error: Exception, statuses: list[int]) -> bool:
    """As opposed to an answer that was lost, or garbled, on its way."""
    if not isinstance(error, mcp.MCPError) or isinstance(error, mcp.ConnectionClosedError):
        return False
    if statuses and statuses[-1] >= 300:
        return statuses[-1] < 500 and statuses[-1] not in lost_answers.GATEWAY_STATUSES
    garbled = error.code in (mcp.types.PARSE_ERROR, mcp.types.INVALID_REQUEST, mcp.types.REQUEST_TIMEOUT)
    return not (garbled or lost_answers.tells_of_loss(str(error)))


def _effect(hints: mcp.types.ToolAnnotations | None) -> Effect:
    """A hint may make a call safe to retry. Only the configuration can make its result reusable."""
    return "idempotent" if hints and (hints.read_only_hint or hints.idempotent_hint) else "write"


def _text_of(block: Any) -> str:
    text = getattr(getattr(block, "resource", block), "text", None)
    return text if isinstance(text, str) else f"[{block.type}: {getattr(block, 'uri', 'not shown')}]"


async def _answers(client: mcp.Client) -> bool:
    """Finding a dead connection before a write is sent saves calling its outcome unknown."""
    try:
        await asyncio.wait_for(client.list_tools(), 5)
    except TimeoutError:
        return True  # It may only be busy.
    except Exception:
        return False
    return True


async def _every_page(client: mcp.Client) -> list[mcp.types.Tool]:
    tools, cursor = [], None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise McpUnreachable(f"its list of tools is over {MAX_PAGES} pages")


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return preview(str(error) or type(error).__name__, 200)
