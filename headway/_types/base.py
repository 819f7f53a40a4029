"""The two kinds of model that all shared types build on."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    """Data that headway writes. Unknown fields are ignored, so old and new workers can overlap."""

    model_config = ConfigDict(frozen=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Strict(Frozen):
    """Data that people write. An unknown field is a mistake worth reporting."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
