"""What the API's routes have in common."""

from typing import Annotated, Any

from fastapi import Path, Query
from pydantic import BaseModel, ConfigDict, model_validator

from headway.types import Id

Limit = Annotated[int, Query(ge=1, le=200)]
Offset = Annotated[int, Query(ge=0, le=100_000)]
ConversationId = Annotated[Id, Path()]
TurnId = Annotated[str, Path(max_length=1000)]

_FROM_THE_USER = ("by", "owner", "context", "labels", "budget")


class Body(BaseModel):
    """An unknown field is a mistake worth reporting. One that only `authenticate` may set is ignored."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _without_trusted_fields(cls, given: Any) -> Any:
        if isinstance(given, bytes):
            raise ValueError("send it as JSON, with the header `Content-Type: application/json`")
        if isinstance(given, dict):
            return {name: value for name, value in given.items() if name not in _FROM_THE_USER}
        return given
