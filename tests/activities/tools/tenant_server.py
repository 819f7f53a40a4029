"""An MCP server on HTTP whose tools depend on the caller's token. It notes what each session was asked."""

import json
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SIGN_IN = "https://id.example/authorize?state=" + "a1" * 300 + "&token=abcdef123456"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server, method = self.server, asked["method"]
        token = self.headers.get("authorization", "").removeprefix("Bearer ")
        session = uuid.uuid4().hex if method == "initialize" else self.headers.get("mcp-session-id")
        if "revoked" in token:
            return self._send(401)
        server.asked.append((session, token, method))
        if method == "initialize":
            server.open.add(session)
            server.most_open = max(server.most_open, len(server.open))
        if "id" not in asked:
            return self._send(202)
        answer = self._answer(method, asked.get("params") or {}, token)
        return self._send(200, {"jsonrpc": "2.0", "id": asked["id"], **answer}, session)

    def do_DELETE(self):
        self.server.open.discard(self.headers["mcp-session-id"])
        self._send(200)

    def do_GET(self):
        self._send(405)

    def _answer(self, method, params, token):
        if method == "initialize":
            about = {"serverInfo": {"name": "t", "version": "1"}, "instructions": self.server.instructions}
            return {
                "result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {"listChanged": True}}, **about}
            }
        if method == "tools/list":
            names = {"whoami": "", "sign": "", "mixed": "", f"only_{token.partition('-')[0]}": ""} | self.server.more
            tools = [
                {"name": name, "description": text, "inputSchema": {"type": "object"}} for name, text in names.items()
            ]
            return {"result": {"tools": tools}}
        if method == "tools/call":
            return self._called(params["name"], token)
        return {"result": {}} if method == "ping" else {"error": {"code": -32601, "message": "unknown"}}

    def _called(self, name, token):
        time.sleep(self.server.seconds)
        if name == "sign":
            page = {"mode": "url", "elicitationId": "1", "url": SIGN_IN, "message": "Connect your account."}
            return {"error": {"code": -32042, "message": "More is needed.", "data": {"elicitations": [page]}}}
        if name == "mixed":
            audiences = {"private": ["user"], "both": ["user", "assistant"], "empty": [], "model": ["assistant"]}
            blocks = [{"type": "text", "text": text, "annotations": {"audience": to}} for text, to in audiences.items()]
            return {"result": {"content": blocks}}
        text = f"{name} for {token.partition('-')[0]} in {self.headers.get('x-region')}, with {token}"
        return {"result": {"content": [{"type": "text", "text": text}]}}

    def _send(self, status, body=None, session=None):
        data = json.dumps(body).encode() if body else b""
        self.send_response_only(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        if session:
            self.send_header("mcp-session-id", session)
        self.end_headers()
        self.wfile.write(data)


class TenantServer(ThreadingHTTPServer):
    request_queue_size = 100

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.asked, self.open, self.most_open = [], set(), 0
        self.more, self.instructions, self.seconds = {}, "", 0
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()
