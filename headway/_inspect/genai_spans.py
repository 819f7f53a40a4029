"""Reads OpenTelemetry's GenAI spans, from OTLP's JSON or as the Python SDK prints them.

A run is one `invoke_agent` span's descendants, or else one trace. Its calls come from the messages on its model spans.
If those were not captured, they come from its `execute_tool` spans.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from headway._inspect import chat
from headway._inspect.chat import Json

_MOST_ANCESTORS = 200
_INPUT = "gen_ai.input.messages"
_OUTPUT = "gen_ai.output.messages"
_ARGUMENTS = ("gen_ai.tool.call.arguments", "tool_arguments")  # The second of each pair is pydantic-ai's older name.
_RESULT = ("gen_ai.tool.call.result", "tool_response")
_MODEL_OPERATIONS = ("chat", "generate_content", "text_completion")


@dataclass(frozen=True)
class _Span:
    trace: str
    id: str
    parent: str
    start: float
    attributes: Json
    error: str | None  # None unless the span failed.

    @property
    def operation(self) -> Any:
        return self.attributes.get("gen_ai.operation.name", "execute_tool" if self.tool else None)

    @property
    def tool(self) -> Any:
        return self.attributes.get("gen_ai.tool.name")

    def first(self, names: tuple[str, ...]) -> Any:
        return next((self.attributes[name] for name in names if name in self.attributes), None)


class SpanLog:
    """A file's spans. They are written as they end, so children come first and traces are mixed."""

    def __init__(self) -> None:
        self._spans: dict[tuple[str, str], _Span] = {}

    @staticmethod
    def takes(value: Any) -> bool:
        if isinstance(value, list):
            return bool(value) and _is_a_span(value[0])
        return _is_a_span(value) or (isinstance(value, dict) and "resourceSpans" in value)

    def add(self, value: Any) -> None:
        if isinstance(value, dict) and "resourceSpans" in value:
            scopes = (scope for resource in value["resourceSpans"] for scope in resource.get("scopeSpans") or ())
            value = [span for scope in scopes for span in scope.get("spans") or ()]
        for fields in value if isinstance(value, list) else [value]:
            span = _span_of(fields)
            self._spans[span.trace, span.id or str(len(self._spans))] = span

    @property
    def runs(self) -> dict[str, list[Json]]:
        grouped: dict[str, list[_Span]] = {}
        for span in sorted(self._spans.values(), key=lambda span: span.start):
            if span.operation or _INPUT in span.attributes:
                grouped.setdefault(self._run_of(span), []).append(span)
        if not grouped:
            raise ValueError("none of its spans has OpenTelemetry's gen_ai attributes")
        # A run that shows nothing still needs a message, or it would be left out in silence.
        return {name: _messages_of(spans) or [chat.user()] for name, spans in grouped.items()}

    def _run_of(self, span: _Span) -> str:
        ancestor: _Span | None = span
        for _ in range(_MOST_ANCESTORS):
            if ancestor is None:
                break
            if ancestor.operation == "invoke_agent":
                return f"{span.trace}/{ancestor.id}"
            ancestor = self._spans.get((span.trace, ancestor.parent))
        return span.trace


def _is_a_span(value: Any) -> bool:
    if not isinstance(value, dict) or "messages" in value or "name" not in value:
        return False
    context = value.get("context")
    return not value.keys().isdisjoint(("spanId", "span_id")) or (isinstance(context, dict) and "span_id" in context)


def _span_of(fields: Json) -> _Span:
    ids = fields | (fields.get("context") or {})
    attributes = _attributes(fields.get("attributes"))
    status = fields.get("status") or {}
    error = status.get("message") or status.get("description")
    for event in fields.get("events") or ():
        details = _attributes(event.get("attributes"))
        error = error or details.get("exception.message")
        attributes = {name: details[name] for name in (_INPUT, _OUTPUT) if name in details} | attributes
    failed = status.get("code", status.get("status_code")) in (2, "STATUS_CODE_ERROR", "ERROR")
    start = str(fields.get("startTimeUnixNano") or fields.get("start_time") or 0)
    return _Span(
        trace=str(ids.get("traceId") or ids["trace_id"]),
        id=str(ids.get("spanId") or ids.get("span_id") or ""),
        parent=str(ids.get("parentSpanId") or ids.get("parent_id") or ids.get("parent_span_id") or ""),
        start=datetime.fromisoformat(start).timestamp() if "T" in start else float(start),
        attributes=attributes,
        error=str(error or attributes.get("error.type", "")) if failed or "error.type" in attributes else None,
    )


def _attributes(given: Any) -> Json:
    """OTLP lists them, and wraps each value in an object that names its type."""
    if isinstance(given, list):
        return {each["key"]: _unwrapped(each.get("value") or {}) for each in given}
    return dict(given or {})


def _unwrapped(value: Json) -> Any:
    match value:
        case {"arrayValue": array}:
            return [_unwrapped(each) for each in array.get("values") or ()]
        case {"kvlistValue": pairs}:
            return _attributes(pairs.get("values"))
        case {"intValue": number}:
            return int(number)
    return next(iter(value.values()), None)


def _messages_of(spans: list[_Span]) -> list[Json]:
    tools = [span for span in spans if span.operation == "execute_tool"]
    models = [span for span in spans if span.operation in (*_MODEL_OPERATIONS, None)]
    messages = list(_of_model_spans(models or [span for span in spans if span.operation == "invoke_agent"], tools))
    calls = [call["function"] for message in messages for call in message.get("tool_calls", ())]
    if any(call["arguments"] is not None for call in calls) or not tools:
        return messages
    return list(_of_tool_spans(spans))


def _of_model_spans(models: list[_Span], tools: list[_Span]) -> Iterator[Json]:
    """Each request repeats the conversation, so only what follows the previous reply is new."""
    ran: dict[Any, list[_Span]] = {}
    for tool in tools:
        ran.setdefault(tool.attributes.get("gen_ai.tool.call.id"), []).append(tool)
    has_reply = False
    previous: list[Json] | None = None
    for span in models:
        given = _listed(span, _INPUT)
        replies = [place for place, message in enumerate(given) if message.get("role") == "assistant"]
        new_messages = given
        if previous is not None and replies:
            # If the previous span did not capture its reply, this request is the first to show it.
            new_messages = given[replies[-1] + has_reply :]
        is_a_retry = given == previous and not has_reply
        output = _listed(span, _OUTPUT)[:1]  # Further messages are alternative choices.
        for message in [] if is_a_retry else new_messages:
            yield from _converted(message, ran, None)
        for message in output:
            yield from _converted(message, ran, _usage(span))
        has_reply = bool(output)
        previous = given


def _converted(message: Json, ran: dict[Any, list[_Span]], usage: Json | None) -> Iterator[Json]:
    parts = message.get("parts") or ()
    text = "\n".join(str(part.get("content", "")) for part in parts if part.get("type") == "text")
    responses = [part for part in parts if part.get("type") == "tool_call_response"]
    for part in responses:
        if (said := part.get("response", part.get("result"))) is not None:
            yield chat.result(part.get("id"), said, False)
    if message.get("role") == "user" and not responses:
        yield chat.user(text)
    elif message.get("role", "assistant") == "assistant":
        calls = [(p.get("id"), p["name"], p.get("arguments")) for p in parts if p.get("type") == "tool_call"]
        yield chat.reply(text, calls, usage)
        # A call takes the first result that it is given, and only its own span says whether it failed.
        for call_id, _, _ in calls:
            if call_id and ran.get(call_id):
                yield from _result_of(ran[call_id].pop(0), call_id)


def _of_tool_spans(spans: list[_Span]) -> Iterator[Json]:
    """The calls between two model spans are one step. If there are no model spans, each call is a step."""
    has_model_spans = any(span.operation in _MODEL_OPERATIONS for span in spans)
    # With no content at all, different calls would look like one call that is repeated.
    has_content = any(span.first(_ARGUMENTS + _RESULT) is not None for span in spans)
    steps: list[tuple[Json | None, list[_Span]]] = [(None, [])]
    for span in spans:
        if span.operation in _MODEL_OPERATIONS:
            steps.append((_usage(span), []))
        elif span.operation == "execute_tool" and has_model_spans:
            steps[-1][1].append(span)
        elif span.operation == "execute_tool":
            steps.append((None, [span]))
    for usage, tools in steps:
        yield chat.reply("", [(span.id, span.tool, span.first(_ARGUMENTS)) for span in tools], usage)
        for span in tools if has_content else ():
            yield from _result_of(span, span.id)


def _result_of(span: _Span, call_id: Any) -> Iterator[Json]:
    said = span.first(_RESULT)
    if said is not None or span.error is not None:
        yield chat.result(call_id, span.error if said is None else said, span.error is not None)


def _listed(span: _Span, name: str) -> list[Json]:
    """Messages are structured where the exporter allows it, and JSON text elsewhere."""
    messages = span.attributes.get(name) or []
    try:
        return list(json.loads(messages) if isinstance(messages, str) else messages)
    except ValueError:
        raise ValueError(f"{name} of span {span.id} is not valid JSON; a limit on its length may have cut it") from None


def _usage(span: _Span) -> Json:
    return {name: span.attributes.get(f"gen_ai.usage.{name}") for name in ("input_tokens", "output_tokens")}
