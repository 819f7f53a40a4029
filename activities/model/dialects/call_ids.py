"""Chooses the id that a call goes by on the wire."""

import re

from headway._types.records import Reply, ToolCall
from headway._types.text import as_tool_name


class CallIds:
    """A model gets its own ids back, since some templates read them. Foreign, empty and reused ones are replaced."""

    def __init__(self, model: str, acceptable: str) -> None:
        self._model = model
        self._acceptable = re.compile(acceptable)
        self._used: set[str] = set()

    def of(self, reply: Reply, call: ToolCall) -> str:
        own = reply.model == self._model and self._acceptable.fullmatch(call.wire_id)
        chosen = call.wire_id if own and call.wire_id not in self._used else call.id
        self._used.add(chosen)
        return chosen


def wire_name(call: ToolCall) -> str:
    """Makes a call's name valid, so that a name that the model made up cannot get every later request rejected."""
    return as_tool_name(call.name) or "unnamed"
