"""The `headway` command."""

import gc


def main() -> None:
    gc.disable()  # Until the command begins. Imports make no garbage, and collecting takes a third of their time.
    from headway._cli.commands import app

    app(prog_name="headway")
