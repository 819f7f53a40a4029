"""Leads from a command's declaration to the code that runs it."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import typer

if TYPE_CHECKING:
    from headway._setup.project import Project


def execute(config: Path | None, command: "Callable[[Project], int | Awaitable[int]]", **more: Any) -> NoReturn:
    """Runs a command and exits with its status. The runner is imported only now, since `--help` does not need it."""
    from headway._cli import runner

    raise typer.Exit(runner.execute(config, command, **more))
