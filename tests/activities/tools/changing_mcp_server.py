"""An MCP server on the SDK's newest protocol, which adds a tool and counts how often it is listed."""

import anyio
from mcp.server.mcpserver import Context, MCPServer


class Counting(MCPServer):
    listings = 0

    async def list_tools(self):
        self.listings += 1
        return await super().list_tools()


server = Counting("changing")


@server.tool()
def lists(n: int = 0) -> str:
    return str(server.listings)


@server.tool()
async def unlock(context: Context) -> str:
    server.add_tool(lambda: "unlocked", name="unlocked")
    await context.notify_tools_changed()
    await anyio.sleep(0.2)
    return "unlock"


server.run()
