"""Lets an application reach into a turn."""

from collections.abc import Awaitable
from typing import Any

from headway._setup.tool import Run


class Hooks:
    """Override any of these, sync or async. Each may raise `Blocked`, which stops the turn with HOOK_BLOCKED.

    One that raises anything else, or takes 30 s, stops the turn with INTERNAL_ERROR, and nothing goes out unchecked.
    """

    def on_message(self, run: Run, text: str) -> str | Awaitable[str]:
        """Gives what is stored and sent in place of a person's words. `Refused` puts its reason there."""
        return text

    def before_request(self, run: Run, model: str) -> Awaitable[None] | None:
        """`Refused` passes this model over for the next in the chain."""
        return None

    def before_call(self, run: Run, tool: str, arguments: dict[str, Any]) -> Awaitable[None] | None:
        """It comes before approval. `Refused` tells the model why the call did not run."""
        return None

    def after_call(self, run: Run, tool: str, result: str, failed: bool) -> str | Awaitable[str]:
        """Gives what is stored and sent in place of a call's result. `Refused` puts its reason there."""
        return result

    def on_answer(self, run: Run, text: str) -> str | Awaitable[str]:
        """Gives the turn's answer. `Refused` tells the model why it must try again."""
        return text
