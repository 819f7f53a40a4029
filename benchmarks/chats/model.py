"""A model that streams 50 chunks a second. It prints its port, and serves until it is killed.

It is a bare socket server, since it shares the machine with the contestants and must cost almost nothing.
"""

import asyncio
import json
from contextlib import suppress
from typing import Any

CHUNKS_BEFORE_THE_CALL = 50
CHUNKS_OF_THE_ANSWER = 400
_SECONDS_BETWEEN_CHUNKS = 0.02
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_CALL = {"index": 0, "id": "call_1", "type": "function", "function": {"name": "lookup_0", "arguments": '{"n": 1}'}}
_USAGE = {"prompt_tokens": 4000, "completion_tokens": 400, "total_tokens": 4400}


def _event(data: str) -> bytes:
    event = f"data: {data}\n\n"
    return f"{len(event):x}\r\n{event}\r\n".encode()


def _chunk(delta: dict[str, Any], finish_reason: str | None = None, **more: object) -> bytes:
    choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
    fields = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices}
    return _event(json.dumps(fields | more))


_WORDS = [_chunk({"role": "assistant", "content": f" w{n * 7919 % 10007}"}) for n in range(CHUNKS_OF_THE_ANSWER)]


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, ConnectionError):  # The contestant has hung up.
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            length = int(head.partition(b"content-length:")[2].split()[0])
            request = json.loads(await reader.readexactly(length))
            await _reply(writer, has_result=request["messages"][-1]["role"] == "tool")


async def _reply(writer: asyncio.StreamWriter, has_result: bool) -> None:
    writer.write(_HEAD)
    for word in _WORDS[: CHUNKS_OF_THE_ANSWER if has_result else CHUNKS_BEFORE_THE_CALL]:
        writer.write(word)
        await asyncio.sleep(_SECONDS_BETWEEN_CHUNKS)
    if not has_result:
        writer.write(_chunk({"tool_calls": [_CALL]}))
    ending = _chunk({}, "stop" if has_result else "tool_calls", usage=_USAGE)
    writer.write(ending + _event("[DONE]") + b"0\r\n\r\n")


async def _main() -> None:
    server = await asyncio.start_server(_serve, "127.0.0.1", 0, backlog=1000)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_main())
