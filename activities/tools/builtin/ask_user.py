"""Asks the user. The workflow waits for the answer, so no worker is held meanwhile."""

from typing import Annotated

from pydantic import StringConstraints

from headway._setup.tool import Tool
from headway._types.errors import ToolFailed
from headway._types.settings import Contract


def _ask_user(question: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]) -> str:
    """Ask the user for something that only they can tell you, and wait for the answer."""
    raise ToolFailed("this turn began before the agent could ask; put the question in your answer")


ask_user = Tool(_ask_user, Contract(asks=True), "ask_user")
