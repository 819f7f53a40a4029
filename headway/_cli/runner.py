"""Runs one command: loads the project, sets up logging, and turns errors into messages and exit statuses."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path

import structlog

from headway._cli.output import Exit, note
from headway._cli.wrong_folder import hint_at_the_folder
from headway._setup import project as projects
from headway._setup.environment import Environment
from headway._setup.project import Project
from headway._types.errors import HeadwayError, NotFound, Unavailable, UsageError
from headway._types.text import printable
from headway.activities import turn_keys
from headway.policies.redaction import without_keys


def execute(
    config: Path | None,
    command: Callable[[Project], int | Awaitable[int]],
    serving: bool = False,
    agents: Sequence[str] = (),
    **environment: object,
) -> int:
    """Runs a command, and gives its exit status. `environment` overrides `HEADWAY_…` variables by field name."""
    gc.freeze()
    gc.enable()
    project = None
    try:
        project = projects.load(config, (), None, **environment)
        if agents:  # They are imported from beside the configuration, so that is read first.
            imported = [project.imported_agent(name) for name in agents]
            project = replace(projects.load(config, imported, None, **environment), extends=project)
        _set_up_logging(project.environment, project.config.secrets(), serving)
        work = command(project)
        status = work if isinstance(work, int) else asyncio.run(_terminable(work))
        sys.stdout.flush()
        return status
    except HeadwayError as error:
        note(f"headway: {error}")
        if project and isinstance(error, NotFound):
            hint_at_the_folder(project)
        return Exit.USAGE if isinstance(error, UsageError | Unavailable) else Exit.FAILED
    except (KeyboardInterrupt, asyncio.CancelledError):
        return Exit.INTERRUPTED
    except BrokenPipeError:  # As under `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.COMPLETED


async def _terminable(work: Awaitable[int]) -> int:
    """Runs the work so that SIGTERM cancels it as Ctrl-C does, which lets a running write finish."""
    task = asyncio.current_task()
    assert task
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    return await work


def _set_up_logging(environment: Environment, keys: list[str], serving: bool) -> None:
    as_json = environment.log_format == "json"
    render = (
        structlog.processors.JSONRenderer() if as_json else structlog.dev.ConsoleRenderer(colors=False, pad_event_to=0)
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[
                structlog.stdlib.add_log_level,
                structlog.stdlib.ExtraAdder(),
                *([structlog.processors.TimeStamper("iso")] if serving or as_json else []),
                structlog.processors.format_exc_info,
            ],
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                lambda _, __, fields: {name: value for name, value in fields.items() if value is not None},
                render,
                lambda _, __, line: printable(without_keys(str(line), turn_keys.beside(keys))),
            ],
        )
    )
    logging.getLogger().addHandler(handler)
    logging.getLogger("headway").setLevel((environment.log_level or ("info" if serving else "warning")).upper())
