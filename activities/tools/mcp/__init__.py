"""Tools from MCP servers, over stdio or streamable HTTP."""

from headway._types.errors import InvalidInput

try:
    import mcp  # noqa: F401
except ImportError:
    raise InvalidInput("MCP tools need the mcp extra; in a clone of headway, run `pip install '.[mcp]'`") from None
