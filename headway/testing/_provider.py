"""A model provider on loopback."""

import json
import re
import select
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from typing import Any, Self
from urllib.parse import unquote

from headway.testing import _cloud_rules, _rules, _wire
from headway.testing._responses import Response, error, reply

Step = Response | str | Callable[["Request"], Response | str]

_STALL_SECONDS = 600


_PATHS = {
    "/messages": "anthropic",
    ":streamRawPredict": "anthropic",
    "/responses": "responses",
    ":streamGenerateContent": "gemini",
    "/converse-stream": "converse",
}


@dataclass
class Request:
    """A request that a `ScriptedProvider` received. Its properties read the body in any dialect.

    Attributes:
        number: Its place among the provider's requests, from 1.
        path: The URL's path, with any query.
        headers: Its headers, with lower-case names.
        body: Its JSON.
        at: When it came, by `time.monotonic()`.
        events_sent: How many events of the reply's stream have been sent.
        hung_up: Whether the client closed the connection before the reply was over.
    """

    number: int
    path: str
    headers: dict[str, str]
    body: dict[str, Any]
    at: float = field(default_factory=time.monotonic)
    events_sent: int = 0
    hung_up: bool = False

    @property
    def model(self) -> str:
        """The name of the model that was asked for, without its provider."""
        in_the_path = re.search(r"/models?/([^/:]+)", self.path)
        return str(self.body["model"]) if "model" in self.body or not in_the_path else unquote(in_the_path[1])

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The messages as the dialect writes them. For Responses these are the input items, for Gemini the contents."""
        return list(next(self.body[name] for name in ("messages", "input", "contents") if name in self.body))

    @property
    def tools(self) -> list[str]:
        """The names of the tools that the model is offered."""
        return [tool.get("name") or tool.get("type") or next(iter(tool)) for tool in _rules.tools_in(self.body)]

    @property
    def results(self) -> list[str]:
        """The texts of the tool results in the request, oldest first."""
        blocks = self._user_blocks()
        found = [block["content"] for block in blocks if block.get("type") == "tool_result"]
        found += [block["toolResult"]["content"] for block in blocks if "toolResult" in block]
        responses = [block["functionResponse"]["response"] for block in blocks if "functionResponse" in block]
        found += ["\n".join(map(str, response.values())) for response in responses]
        found += [message["content"] for message in self.messages if message.get("role") == "tool"]
        found += [item["output"] for item in self.messages if item.get("type") == "function_call_output"]
        return [
            each if isinstance(each, str) else "\n".join(part["text"] for part in each if "text" in part)
            for each in found
        ]

    @property
    def user_messages(self) -> list[str]:
        """The texts in the user's role, oldest first. headway's own notes to the model are among them."""
        return [block["text"] for block in self._user_blocks() if "text" in block]

    @property
    def last_message(self) -> str:
        """The last of `user_messages`. Raises IndexError if there is none."""
        return self.user_messages[-1]

    def _user_blocks(self) -> list[dict[str, Any]]:
        contents = (
            each.get("content") or each.get("parts") or "" for each in self.messages if each.get("role") == "user"
        )
        return [block for c in contents for block in ([{"type": "text", "text": c}] if isinstance(c, str) else c)]


class ScriptedProvider:
    """A model provider on loopback, which answers each request with the next step of a script.

    It listens as soon as it is made. Use it in a `with` block, or call `close`. Put its `config` under `providers` in a
    configuration. It answers in whichever dialect it is asked in.

    Args:
        *script: The steps, of which the last is repeated for ever. Each is a `Response`, plain text to reply with, or a
            function of the `Request` that gives either. With no steps, it replies "ok".
        dialect: The dialect that `config` names: "openai", "responses", "anthropic", "gemini" or "converse".
        keep: How many of the latest requests to keep in `requests`. By default, all are kept.
        strict: Whether a request that a real provider would refuse gets a 400, which uses up no step.

    Attributes:
        requests: The requests that it has received, oldest first.
    """

    def __init__(self, *script: Step, dialect: str = "openai", keep: int | None = None, strict: bool = True) -> None:
        self._strict = strict
        self.requests: list[Request] = []
        self.dialect = dialect
        self._keep = keep
        self._count = 0
        self._seals: dict[str, set[str]] = {}
        self._lock = threading.Lock()
        self.play(*script)
        self._server = _Server(self)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    @property
    def url(self) -> str:
        """The address to use as a provider's `base_url`."""
        return f"http://127.0.0.1:{self._server.server_port}/v1"

    @property
    def config(self) -> dict[str, Any]:
        """The table that describes this provider, to put under `providers` in a configuration."""
        return {"base_url": self.url, "dialect": self.dialect}

    def play(self, *script: Step) -> None:
        """Replace what is left of the script with these steps. `requests` is left as it is."""
        self._script = list(script or ["ok"])

    def close(self) -> None:
        """Stop listening, and free the port. `requests` can still be read."""
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self, path: str, headers: dict[str, str], body: dict[str, Any]) -> tuple[Request, Response]:
        with self._lock:
            self._count += 1
            request = Request(self._count, path, headers, body)
            self.requests.append(request)
            if self._keep is not None and len(self.requests) > self._keep:
                del self.requests[0]
            if self._strict and (why := self._refusal(request)):
                return request, error(400, why, code="invalid_request_error")
            step = self._script.pop(0) if len(self._script) > 1 else self._script[0]
        response = step(request) if callable(step) else step
        if isinstance(response, Response) and response.reasoning and _dialect_of(path) == "anthropic":
            thought = response.reasoning * response.times
            self._seals.setdefault(thought, set()).add(_rules.seal(body, request.messages, 0))
        return request, reply(response) if isinstance(response, str) else response

    def _refusal(self, request: Request) -> str | None:
        dialect = _dialect_of(request.path)
        if dialect not in ("gemini", "converse"):
            return _rules.refusal(dialect, request.body, self._seals)
        check = _cloud_rules.gemini if dialect == "gemini" else _cloud_rules.converse
        return next(chain(_rules.of_tools(dialect, request.body), check(request.body, request.model)), None)


def _dialect_of(path: str) -> str:
    return next((dialect for mark, dialect in _PATHS.items() if mark in path), "openai")


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, provider: ScriptedProvider) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.provider = provider


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):  # A client may hang up at any time, which `Request.hung_up` records.
            super().handle()

    def do_POST(self) -> None:
        size = int(self.headers["content-length"])
        if len(content := self.rfile.read(size)) < size:
            raise ConnectionResetError
        headers = {name.lower(): value for name, value in self.headers.items()}
        request, response = self.server.provider._answer(self.path, headers, json.loads(content))
        tokens = size // 4 if response.input_tokens is None else response.input_tokens
        try:
            if response.body is not None:
                self._send_whole(response, response.body)
            elif (dialect := _dialect_of(self.path)) == "anthropic":
                self._stream(request, response, _wire.anthropic_events(response, request.number, tokens))
            elif dialect == "gemini":
                seal = _cloud_rules.gemini_seal(request.model)
                self._stream(request, response, _wire.gemini_events(response, request.number, tokens, seal))
            elif dialect == "converse":
                seal = _rules.seal({**request.body, "model": request.model}, request.messages, 0)
                self._stream(
                    request, response, _wire.converse_events(response, request.number, tokens, seal), binary=True
                )
            elif dialect == "responses":
                seal = _rules.seal(request.body, request.messages, 0) if response.reasoning else ""
                if request.body.get("stream"):
                    self._stream(request, response, _wire.responses_events(response, request.number, tokens, seal))
                else:
                    self._send_whole(
                        response, json.dumps(_wire.responses_whole(response, request.number, tokens, seal))
                    )
            elif request.body.get("stream"):
                self._stream(request, response, _wire.openai_events(response, request.number, tokens))
            else:
                self._send_whole(response, _wire.openai_whole(response, request.number, tokens))
        except ConnectionError:
            request.hung_up = True
            raise

    def log_message(self, *_: Any, **__: Any) -> None:
        pass

    def _send_whole(self, response: Response, body: str | bytes) -> None:
        content = body.encode() if isinstance(body, str) else body
        self._begin(response, {"content-type": "application/json", "content-length": str(len(content))})
        self.wfile.write(content)

    def _stream(
        self, request: Request, response: Response, events: Iterable[str | bytes], binary: bool = False
    ) -> None:
        kind = "application/vnd.amazon.eventstream" if binary else "text/event-stream"
        self._begin(response, {"content-type": kind, "transfer-encoding": "chunked"})
        encoded = [event.encode() if isinstance(event, str) else event for event in events]
        for batch in [[event] for event in encoded] if response.pause else filter(None, [encoded]):
            self._chunk(b"".join(batch))
            request.events_sent += len(batch)
            if response.pause and request.events_sent > 1:
                self._pause(response.pause)
        for _ in range(_STALL_SECONDS * 10 if response.finish == "stall" else 0):
            if not binary:
                self._chunk(b": keep-alive\n\n")
            self._pause(0.1)
        self._chunk(b"")

    def _begin(self, response: Response, headers: dict[str, str]) -> None:
        self.send_response_only(response.status)
        for name, value in (headers | {name.lower(): value for name, value in response.headers.items()}).items():
            self.send_header(name, value)
        self.end_headers()

    def _chunk(self, content: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(content), content))

    def _pause(self, seconds: float) -> None:
        poll = select.poll()
        poll.register(self.connection, select.POLLIN)
        if poll.poll(seconds * 1000):  # The client sends nothing during a reply, so readable means closed.
            raise ConnectionResetError
