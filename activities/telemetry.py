"""Logs and spans. Only activities emit them, so a replay is silent. Nothing here configures anything."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import structlog

_logger = logging.getLogger("headway")
_logger.addHandler(logging.NullHandler())

log: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    _logger,
    processors=[
        structlog.stdlib.filter_by_level,
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.render_to_log_kwargs,
    ],
    wrapper_class=structlog.stdlib.BoundLogger,
    cache_logger_on_first_use=True,
)


@contextmanager
def span(name: str, attributes: Mapping[str, Any]) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """An OpenTelemetry span if that is installed. Yields a function that adds attributes."""
    if (trace := _trace()) is None:
        yield lambda _: None
        return
    kind = trace.SpanKind.CLIENT if name.startswith("chat") else trace.SpanKind.INTERNAL
    # An exception's text may hold a secret, so only its type is recorded.
    options = {"kind": kind, "attributes": attributes, "record_exception": False, "set_status_on_exception": False}
    with trace.get_tracer("headway").start_as_current_span(name, **options) as current:

        def add(more: Mapping[str, Any]) -> None:
            current.set_attributes({key: value for key, value in more.items() if value is not None})
            if more.get("error.type"):
                current.set_status(trace.StatusCode.ERROR)

        try:
            yield add
        except Exception as error:
            add({"error.type": type(error).__name__})
            raise


@cache
def _trace() -> Any:
    try:
        from opentelemetry import trace
    except ImportError:
        return None
    return trace
