"""The two kinds of model that all shared types build on."""

from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field


class Frozen(BaseModel):
    """Data that headway writes. Unknown fields are ignored, so old and new workers can overlap."""

    model_config = ConfigDict(frozen=True)

    def but(self, **changes: Any) -> Self:
        """Gives a copy with these fields changed. The new values are not validated."""
        return self.model_copy(update=changes)


class Strict(Frozen):
    """Data that people write. An unknown field is a mistake worth reporting."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def unwritten_if_empty(default: Any) -> Any:
    """Declares a field that is left out of the JSON while it is empty, so that older records keep their form."""
    return Field(default=default, exclude_if=lambda value: not value)


M = TypeVar("M", bound=BaseModel)


def recorded(model: type[M], data: object) -> M:
    """Reads what headway wrote down, as data or as JSON text. A newer version's fields are ignored at every depth."""
    if isinstance(data, str):
        return model.model_validate_json(data, extra="ignore")
    return model.model_validate(data, extra="ignore")
