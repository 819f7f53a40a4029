"""Every command's name, options and help.

A command's docstring is its help text. Each command imports what it does only when it runs, and no module in this
package may import anything heavy at its top, so that `headway --help` answers at once.
"""

from collections.abc import Callable
from typing import Annotated

import typer
from typer import Option

import headway
from headway._cli.commands import inspecting, maintaining, sending, serving, signalling

# In the order in which `--help` lists them.
_COMMANDS: dict[str, Callable[..., None]] = {
    "run": sending.run,
    "start": sending.start,
    "wait": sending.wait,
    "resume": signalling.resume,
    "approve": signalling.approve,
    "deny": signalling.deny,
    "steer": signalling.steer,
    "answer": signalling.answer,
    "complete": signalling.complete,
    "escalate": signalling.escalate,
    "cancel": signalling.cancel,
    "batch": sending.batch,
    "budget": maintaining.budget,
    "usage": inspecting.usage,
    "chat": sending.chat,
    "list": inspecting.list_,
    "show": inspecting.show,
    "report": inspecting.report,
    "diagnose": inspecting.diagnose,
    "scan": inspecting.scan,
    "hook": serving.hook,
    "history": inspecting.history,
    "conversations": inspecting.conversations,
    "fork": maintaining.fork,
    "forget": maintaining.forget,
    "replay": inspecting.replay,
    "providers": maintaining.providers,
    "patterns": maintaining.patterns,
    "compact": maintaining.compact,
    "delete": maintaining.delete,
    "worker": serving.worker,
    "dev": serving.dev,
    "serve": serving.serve,
    "demo": serving.demo,
}

app = typer.Typer(
    help="LLM agents on Temporal that survive crashes and outages, and stop when they get nowhere.",
    epilog="Exit status: 0 completed, 1 failed, 2 bad usage or configuration, 3 waits for a person, 4 cancelled.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for _name, _command in _COMMANDS.items():
    app.command(_name)(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"headway {headway.__version__}")
        raise typer.Exit


@app.callback()
def _top(_: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False) -> None:
    pass
