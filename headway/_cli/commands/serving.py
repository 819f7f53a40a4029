"""Declares the commands that run a worker, a server, the demo or the hook for coding agents."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from headway._cli.commands.executing import execute
from headway._cli.commands.options import AgentsInPython, Config
from headway._hooks import PROGRAMS

if TYPE_CHECKING:
    from headway._setup.project import Project


def hook(
    program: Annotated[str, Argument(help=", ".join(PROGRAMS))],
    shadow: Annotated[bool, Option("--shadow", help="Only record what it would have done.")] = False,
    install: Annotated[bool, Option("--install", help="Add it to the settings of the project in this folder.")] = False,
) -> None:
    """Guard a coding agent against loops. It reads one hook event, and prints the answer."""
    from headway._cli import hooks

    raise typer.Exit(hooks.hook(program, shadow, install))


def worker(
    agents: AgentsInPython = None,
    concurrency: Annotated[int | None, Option(min=1, help="Model and tool calls at once.  [default: 200]")] = None,
    grace_seconds: Annotated[float | None, Option(min=0, help="How long to drain on SIGTERM.  [default: 30]")] = None,
    config: Config = None,
) -> None:
    """Run a worker."""
    from headway._cli import worker

    execute(
        config,
        lambda project: worker.serve(project, dev=False),
        serving=True,
        agents=agents or (),
        concurrency=concurrency,
        grace_seconds=grace_seconds,
    )


def dev(agents: AgentsInPython = None, config: Config = None) -> None:
    """Run the embedded server with its UI, and a worker."""
    from headway._cli import worker

    execute(config, lambda project: worker.serve(project, dev=True), serving=True, agents=agents or ())


def serve(
    agents: AgentsInPython = None,
    host: Annotated[str, Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="With 0, any free one.")] = 8000,
    demo: Annotated[bool, Option("--demo", help="Serve scripted agents, which need no key.")] = False,
    config: Config = None,
) -> None:
    """Serve the agents over HTTP, with a page where people chat and unblock them."""
    if demo and (agents or config):
        raise typer.BadParameter("--demo serves its own agents, so it takes no agent and no --config")

    def command(project: "Project") -> Awaitable[int]:
        from headway._cli import serve, serve_demo  # Here, so that a missing extra is reported as other errors are.

        return serve_demo.serve(host, port) if demo else serve.serve(project, host, port)

    execute(config, command, serving=not demo, agents=agents or ())


def demo(
    ui: Annotated[bool, Option("--ui", help="Leave the Temporal UI up afterwards.")] = False, config: Config = None
) -> None:
    """Take a tour that needs no key."""
    from headway._cli import demo

    execute(config, lambda project: demo.demo(project, ui))
