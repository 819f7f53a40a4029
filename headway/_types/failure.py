"""Why a request to a model gave no reply."""

from enum import StrEnum
from typing import Literal

from headway._types.base import Frozen, unwritten_if_empty

Feature = Literal["image", "pdf", "schema", "long_output"]
# What a request is refused for, when the fault may lie in one file or in earlier reasoning, and not in the model.
Suspect = Literal["image", "pdf", "reasoning"]


class ErrorClass(StrEnum):
    RATE_LIMIT = "rate_limit"
    OVERLOADED = "overloaded"
    TRANSIENT = "transient"
    AUTH = "auth"
    QUOTA = "quota"
    CONTEXT_OVERFLOW = "context_overflow"
    MODEL_UNAVAILABLE = "model_unavailable"
    CONTENT_POLICY = "content_policy"
    BAD_REQUEST = "bad_request"


FIXED_BY_TIME = (ErrorClass.RATE_LIMIT, ErrorClass.OVERLOADED, ErrorClass.TRANSIENT)


class Others(Frozen):
    """How a model has treated other turns. The time is a duration, since machines' clocks differ."""

    answered_s_ago: float | None = None
    failing_too: bool = True


class Failure(Frozen):
    error_class: ErrorClass
    message: str
    retry_after_s: float | None = None  # The provider's own hint, uncapped.
    window: int | None = None  # What an overflow teaches about the model's context, in tokens.
    whole_key: bool = False  # The failure holds for every model behind the same API key.
    sent: bool = True  # False when headway held the request back.
    own: bool = False  # The failure says something about this request, and nothing about the model.
    refused: Feature | None = None  # A feature that the model refused, and that the request may do without.
    suspect: Suspect | None = unwritten_if_empty(None)
    # Set if only the pace held the request back: roughly how many seconds the wait list will take.
    line_s: float | None = None
    others: Others | None = None

    @property
    def passes(self) -> bool:
        """Whether waiting is likely to cure the failure."""
        return self.error_class in FIXED_BY_TIME and not self.own


class Breaker(Frozen):
    """How a model's circuit breaker stands. While it is open, turns go to the next model in their chain."""

    provider: str
    model: str
    """A model's name, or "*" for all the models behind one key."""
    state: Literal["closed", "open", "half_open"] = "closed"
    last_error_class: ErrorClass | None = None
    retry_at: str | None = None
