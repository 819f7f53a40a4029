"""Lets an application reach into a turn."""

from collections.abc import Awaitable
from typing import Any

from headway._setup.tool import Run


class Hooks:
    """Checks or changes what passes through a turn. Subclass it, and pass that in an agent's `hooks`.

    Override any of the methods, as sync or async functions. Each gets the turn as `run`. An agent's hooks also apply to
    its sub-agents.

    Any hook may raise `Blocked`, which stops the turn with HOOK_BLOCKED. One that raises anything but that or `Refused`
    stops the turn with INTERNAL_ERROR, and what it was checking does not pass. The same happens if the hooks for one
    method take over 30 s together.

    Example:
        class NoCardNumbers(headway.Hooks):
            def on_message(self, run, text):
                return re.sub("[0-9]{16}", "[card]", text)
    """

    def on_message(self, run: Run, text: str) -> str | Awaitable[str]:
        """Check a person's words, `text`, before they are stored or sent to a model.

        Return the text to use, changed or not. If you raise `Refused`, its reason is used in place of the text.
        """
        return text

    def before_request(self, run: Run, model: str) -> Awaitable[None] | None:
        """Check that a request may go to `model`, which is a `provider/model` name.

        Return None to allow it. Raise `Refused` to skip this model for the next in the chain.
        """
        return None

    def before_call(self, run: Run, tool: str, arguments: dict[str, Any]) -> Awaitable[None] | None:
        """Check a call of `tool` before it is shown for approval or run. `arguments` is a copy.

        Return None to allow it. If you raise `Refused`, the call does not run, and the model is told your reason.
        """
        return None

    def after_call(self, run: Run, tool: str, result: str, failed: bool) -> str | Awaitable[str]:
        """Check the `result` of a call of `tool` before it is stored or sent. If `failed`, it is an error's text.

        Return the text to use, changed or not. If you raise `Refused`, its reason is used in place of the result.
        """
        return result

    def on_answer(self, run: Run, text: str) -> str | Awaitable[str]:
        """Check the model's answer, `text`, before the user gets it. A typed answer comes as its JSON text.

        Return the answer to use, changed or not. If you raise `Refused`, the model is told your reason, and tries
        again. After a few refusals the turn stops with HOOK_BLOCKED.
        """
        return text
