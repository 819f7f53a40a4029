"""Who is making a request."""

from dataclasses import field
from typing import Any

from pydantic import StrictBool
from pydantic.dataclasses import dataclass

from headway.types import Id


@dataclass(frozen=True)
class User:
    """What `authenticate` gives for a request. Nothing in the request itself can change these.

    Args:
        id: The owner of the user's conversations, and the name under which their decisions are recorded.
        context: JSON for the tools of the user's turns. Keep it the same from one request to the next, since a message
            with another context cannot answer a question or join an open turn.
        labels: For usage to be grouped by.
        budget: The name of a budget that the user's turns spend.
        may_approve: The user may approve the calls of their own turns.
        operator: The user sees and decides everything, and is shown errors as they are.
    """

    id: Id
    context: Any = None
    labels: dict[Id, Id] = field(default_factory=dict)
    budget: Id | None = None
    may_approve: StrictBool = False
    operator: StrictBool = False
