"""The `headway` command."""

import gc
import sys

from headway._hooks import PROGRAMS


def main() -> None:
    # Imports make no garbage, and collecting takes a third of their time. `runner.execute` turns it on again.
    gc.disable()
    match sys.argv[1:]:
        case ["hook", program, *flags] if program in PROGRAMS and flags in ([], ["--shadow"]):
            # A coding agent waits for its hook at every tool call, so this path does not load typer.
            from headway._hooks.events import answer_one

            answer_one(program, bool(flags))
            gc.freeze()  # Without this, the collection at exit takes a tenth of the process's time.
        case _:
            from headway._cli.commands import app

            app(prog_name="headway")
