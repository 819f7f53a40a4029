"""The `headway` command."""

import gc
import sys

from headway._hooks import PROGRAMS


def main() -> None:
    gc.disable()  # Until the command begins. Imports make no garbage, and collecting takes a third of their time.
    match sys.argv[1:]:
        case ["hook", program, *flags] if program in PROGRAMS and flags in ([], ["--shadow"]):
            from headway._hooks.events import answer_one  # An agent waits for this at every call.

            answer_one(program, bool(flags))
            gc.freeze()  # Or leaving would take a tenth of the time.
        case _:
            from headway._cli.commands import app

            app(prog_name="headway")
