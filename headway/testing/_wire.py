"""Writes a scripted reply as a stream of events, in any dialect."""

import json
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any

from headway.testing._responses import Response


def openai_events(response: Response, number: int, input_tokens: int) -> Iterator[str]:
    def chunk(delta: dict[str, Any], finish: str | None = None, **more: Any) -> str:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        head = {"id": f"chatcmpl-{number}", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
        return f"data: {json.dumps({**head, 'choices': choices, **more})}\n\n"

    yield chunk({"role": "assistant"})
    yield from (chunk({"reasoning_content": piece}) for piece in _pieces(response.reasoning, response))
    yield from (chunk({"content": piece}) for piece in _pieces(response.text, response))
    for index, (call_id, name, arguments) in enumerate(_calls(response, number)):
        function = {"name": name, "arguments": arguments[:5]}
        yield chunk({"tool_calls": [{"index": index, "id": call_id, "type": "function", "function": function}]})
        yield chunk({"tool_calls": [{"index": index, "function": {"arguments": arguments[5:]}}]})
    if response.finish in ("stop", "length"):
        yield chunk({}, _openai_finish(response))
        yield chunk({}, choices=[], usage=_openai_usage(response, input_tokens))
        yield "data: [DONE]\n\n"


def openai_whole(response: Response, number: int, input_tokens: int) -> str:
    """For a client that does not stream."""
    message: dict[str, Any] = {"role": "assistant", "content": response.text * response.times or None}
    for call_id, name, arguments in _calls(response, number):
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        message.setdefault("tool_calls", []).append(call)
    choice = {"index": 0, "message": message, "finish_reason": _openai_finish(response)}
    head = {"id": f"chatcmpl-{number}", "object": "chat.completion", "created": 1, "model": "scripted"}
    return json.dumps({**head, "choices": [choice], "usage": _openai_usage(response, input_tokens)})


def anthropic_events(response: Response, number: int, input_tokens: int) -> Iterator[str]:
    def event(kind: str, **fields: Any) -> str:
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"

    usage = {"input_tokens": input_tokens - response.cached_tokens}
    usage |= {"cache_read_input_tokens": response.cached_tokens} if response.cached_tokens else {}
    yield event("message_start", message={"id": f"msg_{number}", "role": "assistant", "usage": usage})
    for index, (block, deltas) in enumerate(_blocks(response, number)):
        yield event("content_block_start", index=index, content_block=block)
        yield from (event("content_block_delta", index=index, delta=delta) for delta in deltas)
        yield event("content_block_stop", index=index)
    if response.finish in ("stop", "length"):
        reason = _anthropic_finish(response)
        yield event("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": _output_tokens(response)})
        yield event("message_stop")


def responses_events(response: Response, number: int, input_tokens: int, seal: str = "signed") -> Iterator[str]:
    def event(kind: str, **fields: Any) -> str:
        return f"event: response.{kind}\ndata: {json.dumps({'type': f'response.{kind}', **fields})}\n\n"

    whole = responses_whole(response, number, input_tokens, seal)
    yield event("created", response={**whole, "status": "in_progress", "output": [], "usage": None})
    for index, item in enumerate(whole["output"]):
        emptied = {name: type(item[name])() for name in ("content", "summary", "arguments") if name in item}
        yield event("output_item.added", output_index=index, item=item | emptied)
        kind, pieces = {
            "reasoning": ("reasoning_summary_text", _pieces(response.reasoning, response)),
            "message": ("output_text", _pieces(response.text, response)),
        }.get(item["type"]) or ("function_call_arguments", [item["arguments"][:5], item["arguments"][5:]])
        yield from (event(f"{kind}.delta", output_index=index, item_id=item["id"], delta=piece) for piece in pieces)
        yield event("output_item.done", output_index=index, item=item)
    if response.finish in ("stop", "length"):
        yield event(whole["status"], response=whole)


def responses_whole(response: Response, number: int, input_tokens: int, seal: str = "signed") -> dict[str, Any]:
    output: list[dict[str, Any]] = []
    if response.reasoning:
        summary = [{"type": "summary_text", "text": response.reasoning * response.times}]
        output.append({"type": "reasoning", "id": f"rs_{number}", "summary": summary, "encrypted_content": seal})
    if response.text:
        content = [{"type": "output_text", "text": response.text * response.times, "annotations": []}]
        message = {
            "type": "message",
            "id": f"msg_{number}",
            "role": "assistant",
            "status": "completed",
            "content": content,
        }
        output.append(message | {"phase": "commentary" if response.calls else "final_answer"})
    for index, (call_id, name, arguments) in enumerate(_calls(response, number)):
        output.append(
            {
                "type": "function_call",
                "id": f"fc_{number}_{index}",
                "call_id": call_id,
                "name": name,
                "arguments": arguments,
            }
        )
    written = _output_tokens(response)
    cut = response.finish == "length"
    return {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1,
        "model": "scripted",
        "error": None,
        "status": "incomplete" if cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "output": output,
        "usage": {"input_tokens": input_tokens, "output_tokens": written, "total_tokens": input_tokens + written}
        | _cached("input_tokens_details", response),
    }


def gemini_events(response: Response, number: int, input_tokens: int, seal: str = "c2lnbmVk") -> Iterator[str]:
    def chunk(part: dict[str, Any], **candidate: Any) -> str:
        usage = {"promptTokenCount": input_tokens, "cachedContentTokenCount": response.cached_tokens}
        usage |= {"candidatesTokenCount": _output_tokens(response)} if candidate else {}
        candidates = [{"content": {"role": "model", "parts": [part]}, **candidate}]
        whole = {
            "candidates": candidates,
            "usageMetadata": usage,
            "modelVersion": "scripted",
            "responseId": str(number),
        }
        return f"data: {json.dumps(whole)}\r\n\r\n"

    signed = {"thoughtSignature": seal}
    yield from (chunk({"text": piece, "thought": True}) for piece in _pieces(response.reasoning, response))
    yield from (chunk({"text": piece}) for piece in _pieces(response.text, response))
    for index, (call_id, name, arguments) in enumerate(_calls(response, number)):
        try:
            function = {"id": call_id, "name": name, "args": json.loads(arguments)}
        except ValueError:  # Gemini gives no call whose arguments it cannot parse.
            yield chunk(
                {"text": ""}, finishReason="MAX_TOKENS" if response.finish == "length" else "MALFORMED_FUNCTION_CALL"
            )
            return
        yield chunk({"functionCall": function} | ({} if index else signed))
    if response.finish in ("stop", "length"):
        last = {"text": ""} | (signed if response.reasoning and not response.calls else {})
        yield chunk(last, finishReason="MAX_TOKENS" if response.finish == "length" else "STOP")


def converse_events(response: Response, number: int, input_tokens: int, seal: str = "signed") -> Iterator[bytes]:
    def event(kind: str, **fields: Any) -> bytes:
        return frame({":event-type": kind, ":message-type": "event"}, json.dumps({**fields, "p": "abc"}).encode())

    blocks: list[tuple[dict[str, Any] | None, list[dict[str, Any]]]] = []
    if response.reasoning:
        thoughts = [*({"text": piece} for piece in _pieces(response.reasoning, response)), {"signature": seal}]
        blocks.append((None, [{"reasoningContent": piece} for piece in thoughts]))
    if response.text:
        blocks.append((None, [{"text": piece} for piece in _pieces(response.text, response)]))
    for call_id, name, arguments in _calls(response, number):
        pieces = [{"toolUse": {"input": part}} for part in (arguments[:5], arguments[5:])]
        blocks.append(({"toolUse": {"toolUseId": call_id, "name": name}}, pieces))
    yield event("messageStart", role="assistant")
    for index, (start, deltas) in enumerate(blocks):
        if start:
            yield event("contentBlockStart", contentBlockIndex=index, start=start)
        yield from (event("contentBlockDelta", contentBlockIndex=index, delta=delta) for delta in deltas)
        yield event("contentBlockStop", contentBlockIndex=index)
    if response.finish in ("stop", "length"):
        reason = _anthropic_finish(response)
        cached = response.cached_tokens
        usage = {
            "inputTokens": input_tokens - cached,
            "outputTokens": _output_tokens(response),
            "cacheReadInputTokens": cached,
        }
        yield event("messageStop", stopReason=reason)
        yield event(
            "metadata", usage=usage | {"totalTokens": input_tokens + usage["outputTokens"]}, metrics={"latencyMs": 1}
        )


def frame(headers: dict[str, str], payload: bytes) -> bytes:
    """One frame of AWS's binary event stream."""
    packed = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode())
        for name, value in headers.items()
    )
    lengths = struct.pack(">II", 16 + len(packed) + len(payload), len(packed))
    message = lengths + struct.pack(">I", zlib.crc32(lengths)) + packed + payload
    return message + struct.pack(">I", zlib.crc32(message))


def _blocks(response: Response, number: int) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
    if response.reasoning:
        thoughts = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(response.reasoning, response)]
        yield {"type": "thinking", "thinking": ""}, [*thoughts, {"type": "signature_delta", "signature": "signed"}]
    if response.text:
        yield (
            {"type": "text", "text": ""},
            [{"type": "text_delta", "text": p} for p in _pieces(response.text, response)],
        )
    for call_id, name, arguments in _calls(response, number):
        parts = [{"type": "input_json_delta", "partial_json": part} for part in (arguments[:5], arguments[5:])]
        yield {"type": "tool_use", "id": call_id, "name": name, "input": {}}, parts


def _pieces(text: str, response: Response) -> list[str]:
    if response.times > 1:
        return [text] * response.times if text else []
    return re.findall(r"\s*\S+\s*|\s+" if len(text) < 2000 else r"(?s).{1,2000}", text)


def _calls(response: Response, number: int) -> Iterator[tuple[str, str, str]]:
    for index, (name, arguments) in enumerate(response.calls):
        call_id = f"call_{number}_{index}" if response.call_id is None else response.call_id
        yield call_id, name, arguments if isinstance(arguments, str) else json.dumps(arguments)


def _openai_finish(response: Response) -> str:
    if response.finish == "length":
        return "length"
    return "tool_calls" if response.calls else "stop"


def _anthropic_finish(response: Response) -> str:
    """Converse uses the same words."""
    if response.finish == "length":
        return "max_tokens"
    return "tool_use" if response.calls else "end_turn"


def _openai_usage(response: Response, input_tokens: int) -> dict[str, Any]:
    written = _output_tokens(response)
    usage = {"prompt_tokens": input_tokens, "completion_tokens": written, "total_tokens": input_tokens + written}
    return usage | _cached("prompt_tokens_details", response)


def _cached(field: str, response: Response) -> dict[str, Any]:
    return {field: {"cached_tokens": response.cached_tokens}} if response.cached_tokens else {}


def _output_tokens(response: Response) -> int:
    return 1 + (len(response.text + response.reasoning) * response.times + len(str(response.calls or ""))) // 4
