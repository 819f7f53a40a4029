"""The `headway` command."""


def main() -> None:
    from headway._cli.commands import app

    app(prog_name="headway")
