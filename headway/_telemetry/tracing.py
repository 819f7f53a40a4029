"""One OpenTelemetry trace for each turn, if that is installed. No content is recorded, and nothing is configured."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

from headway._types.settings import TracePlace
from headway._types.stored import StoredTurn
from headway._types.turn import Status, Turn

Attributes = Mapping[str, Any]


def current_traceparent() -> str | None:
    return _traceparent(_otel().trace.get_current_span()) if _otel() else None


def begin_turn(view: Turn, parent: str | None) -> TracePlace | None:
    """Gives the turn's span its ids, and lets the sampler decide. Whichever worker ends the turn sends the span."""
    if not (otel := _otel()):
        return None
    tracer = otel.trace.get_tracer("headway")
    span = tracer.start_span(f"invoke_agent {view.agent}", _context(parent), attributes=_of_agent(view))
    if not hasattr(tracer, "id_generator"):  # Only the usual SDK can send it later under the same ids.
        span.end()
    return TracePlace(own=own, parent=parent) if (own := _traceparent(span)) else None


def end_turn(turn: StoredTurn, view: Turn) -> None:
    if not ((otel := _otel()) and (place := turn.spec.trace)):
        return
    ids = otel.trace.get_current_span(_context(place.own)).get_span_context()
    if not (ids.trace_flags.sampled and hasattr(tracer := otel.trace.get_tracer("headway"), "id_generator")):
        return
    tracer = copy.copy(tracer)
    tracer.id_generator = SimpleNamespace(
        generate_trace_id=lambda: ids.trace_id, generate_span_id=lambda: ids.span_id, is_trace_id_random=lambda: True
    )
    began = int(turn.started_at * 1e9)
    span = tracer.start_span(
        f"invoke_agent {view.agent}", _context(place.parent), attributes=_of_agent(view), start_time=began
    )
    error = view.stop.code.value if view.stop and view.status is Status.FAILED else None
    _add(span, {"headway.status": view.status.value, "error.type": error})
    span.end()


@contextmanager
def span(turn: StoredTurn, name: str, attributes: Attributes) -> Iterator[Callable[[Attributes], None]]:
    """Yields a function that adds attributes."""
    if not (otel := _otel()):
        yield lambda _: None
        return
    with otel.trace.get_tracer("headway").start_as_current_span(
        name,
        _context(turn.spec.trace.own) if turn.spec.trace else None,
        otel.trace.SpanKind.CLIENT if name.startswith("chat") else otel.trace.SpanKind.INTERNAL,
        {**_of_agent(turn.view), **attributes},
        record_exception=False,  # An exception's text may hold a secret, so only its type is recorded.
        set_status_on_exception=False,
    ) as current:
        try:
            yield lambda more: _add(current, more)
        except Exception as error:
            _add(current, {"error.type": type(error).__name__})
            raise


def _of_agent(view: Turn) -> Attributes:
    return {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": view.agent,
        "gen_ai.conversation.id": view.conversation_id,
        "headway.turn_id": view.turn_id,
    }


def _add(span: Any, attributes: Attributes) -> None:
    span.set_attributes({key: value for key, value in attributes.items() if value is not None})
    if attributes.get("error.type"):
        span.set_status(_otel().trace.StatusCode.ERROR)


def _context(traceparent: str | None) -> Any:
    return _otel().w3c.extract({"traceparent": traceparent} if traceparent else {})


def _traceparent(span: Any) -> str | None:
    carrier: dict[str, str] = {}
    _otel().w3c.inject(carrier, _otel().trace.set_span_in_context(span))
    return carrier.get("traceparent")


@cache
def _otel() -> Any:
    try:
        from opentelemetry import trace
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
    except ImportError:
        return None
    return SimpleNamespace(trace=trace, w3c=TraceContextTextMapPropagator())
