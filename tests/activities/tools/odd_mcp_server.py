"""An MCP server with tools as they really come. It is written by hand, since the SDK would refuse some of them."""

import base64
import json
import sys

OBJECT = {"type": "object"}
EITHER = [{"type": "object", "properties": {name: {"type": "integer"}}, "required": [name]} for name in "ab"]
SCHEMAS = {
    "bare": OBJECT,
    "either": {"type": "object", "oneOf": EITHER},
    "letters": {"type": "object", "properties": {"word": {"type": "string", "pattern": "^\\p{L}+$"}}},
    "broken": {"type": "object", "properties": {"x": {"$ref": "#/nowhere"}}},
    "typeless": {},
    **dict.fromkeys(["a.b", "a_b", "3d", "structured", "picture", "unlock", "no_content"], OBJECT),
}
MORE = {f"filler_{n}": OBJECT for n in range(int(sys.argv[1]))}
PICTURE = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
RESULTS = {
    "no_content": {"structuredContent": {"id": 8}},
    "structured": {"content": [{"type": "text", "text": "Found one."}], "structuredContent": {"id": 7}},
    "picture": {"content": [{"type": "image", "data": PICTURE, "mimeType": "image/png"}]},
}


def answer(method, params):
    if method == "initialize":
        about = {"serverInfo": {"name": "odd", "version": "1"}, "instructions": "Ids are numbers."}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {"listChanged": True}}, **about}
    if method == "tools/list":
        page = MORE if "cursor" in params else SCHEMAS
        return {"tools": [{"name": name, "inputSchema": schema} for name, schema in page.items()]} | (
            {} if "cursor" in params else {"nextCursor": ""}
        )
    if method == "tools/call":
        if params["name"] == "unlock":
            MORE["unlocked"] = OBJECT
            print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}), flush=True)
        return RESULTS.get(params["name"]) or {
            "content": [{"type": "text", "text": f"{params['name']} {params['arguments']}"}]
        }
    return None


for asked in map(json.loads, sys.stdin):
    if "id" in asked:
        result = answer(asked["method"], asked.get("params") or {})
        outcome = {"error": {"code": -32601, "message": "unknown"}} if result is None else {"result": result}
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **outcome}), flush=True)
