"""Logs. Workflows emit none, so a replay is silent. Nothing here configures anything.

The logger has no `NullHandler`, so that Python shows its warnings to a script that has not set up logging.
"""

import logging

import structlog

log: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    logging.getLogger("headway"),
    processors=[
        structlog.stdlib.filter_by_level,
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.render_to_log_kwargs,
    ],
    wrapper_class=structlog.stdlib.BoundLogger,
    cache_logger_on_first_use=True,
)
