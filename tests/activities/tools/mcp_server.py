"""An MCP server for the tests. It lists one tool to a page. With a port, it speaks streamable HTTP."""

import os
import sys

import anyio
import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

SAFE = types.ToolAnnotations(read_only_hint=True)
NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}}
TOOLS = {"count": SAFE, "fail": SAFE, "hang": SAFE, "crash": SAFE, "crash.writing": None, "list_files": SAFE}
counted = []


async def list_tools(_, params):
    page = int(params.cursor) if params and params.cursor else 0
    name = list(TOOLS)[page]
    tool = types.Tool(name=name, input_schema=NUMBER, annotations=TOOLS[name])
    return types.ListToolsResult(tools=[tool], next_cursor=str(page + 1) if page + 1 < len(TOOLS) else None)


async def call_tool(_, params):
    if params.name.startswith("crash"):
        os._exit(1)
    if params.name == "hang":
        await anyio.sleep(600)
    counted.append(1)
    text = f"{params.name} {len(counted)}"
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=params.name == "fail")


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)
    if len(sys.argv) > 1:
        uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
    else:
        anyio.run(over_stdio)
