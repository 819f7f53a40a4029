"""The types of what the client gives back, for your annotations and your API's schemas. Each is a pydantic model.

`Id` is the rule for an owner, a conversation's id and a message's id: 1 to 255 characters, with no control codes.
"""

from headway._types.account import Account
from headway._types.conversations import (
    AssistantMessage,
    Conversation,
    Forgotten,
    Guidance,
    History,
    HistoryTurn,
    LateOutcome,
    ShownCall,
    UserMessage,
)
from headway._types.failure import Breaker
from headway._types.files import FileRef
from headway._types.recordings import Comparison
from headway._types.requests import Id
from headway._types.spending import Budget, UsageRow
from headway._types.turn import InboxTurn, Pending, Stop, Waiting

__all__ = [
    "Account",
    "AssistantMessage",
    "Breaker",
    "Budget",
    "Comparison",
    "Conversation",
    "FileRef",
    "Forgotten",
    "Guidance",
    "History",
    "HistoryTurn",
    "Id",
    "InboxTurn",
    "LateOutcome",
    "Pending",
    "ShownCall",
    "Stop",
    "UsageRow",
    "UserMessage",
    "Waiting",
]
