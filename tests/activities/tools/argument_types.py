"""Types that pydantic cannot read back from their own dumps, with strategies for the JSON that a model would send."""

import dataclasses
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired

from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    Base64Str,
    BaseModel,
    ConfigDict,
    Field,
    GetPydanticSchema,
    Json,
    PlainSerializer,
    RootModel,
    SecretStr,
    computed_field,
)
from pydantic.alias_generators import to_camel
from pydantic_core import core_schema
from typing_extensions import TypedDict


class Trip(BaseModel):
    origin: str = Field("nowhere", validation_alias="from")
    target: str = Field("nowhere", alias="to")
    seats: int = Field(1, serialization_alias="seat_count")
    cabin: str = Field("coach", validation_alias=AliasChoices("class", "klass"))
    town: str = Field("nowhere", validation_alias=AliasPath("stops", 0, "town"))


class Patch(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid")
    first_name: str | None = None
    last_name: str | None = None

    @computed_field
    def is_empty(self) -> bool:
        return not self.model_fields_set


class Login(BaseModel):
    password: SecretStr
    hint: str = Field("", exclude=True)
    card: Annotated[str, PlainSerializer(lambda _: "hidden")] = ""


class Cat(BaseModel):
    kind: Literal["cat"] = Field(validation_alias="type")
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = Field(validation_alias="type")
    tricks: frozenset[str] = frozenset()


class Strictly(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow")
    on: date


@dataclasses.dataclass
class Window:
    start: Annotated[int, Field(validation_alias="from")] = 0


class Filter(TypedDict):
    negated: NotRequired[Annotated[bool, Field(validation_alias="not")]]


class Sku:
    """It has no serializer, and no text of its own."""

    def __init__(self, code):
        self.code = code


SKU = GetPydanticSchema(lambda *_: core_schema.no_info_after_validator_function(Sku, core_schema.str_schema()))
Cents = Annotated[int, AfterValidator(lambda dollars: dollars * 100)]

words = st.text("abcXYZ é", min_size=1, max_size=5)
numbers = st.integers(0, 99)


def some_of(**optional):
    return st.fixed_dictionaries({}, optional=optional)


trips = some_of(
    **{"from": words, "to": words, "seats": numbers, "class": words, "klass": words},
    stops=st.lists(st.fixed_dictionaries({"town": words}), max_size=2),
)
pets = st.one_of(
    st.fixed_dictionaries({"type": st.just("cat")}, optional={"lives": numbers}),
    st.fixed_dictionaries({"type": st.just("dog")}, optional={"tricks": st.lists(words, max_size=3)}),
)
KINDS = {
    "aliases": (Trip, trips),
    "lists": (list[Trip], st.lists(trips, max_size=3)),
    "root model": (RootModel[dict[str, Trip]], st.dictionaries(words, trips, max_size=2)),
    "unset fields": (Patch, some_of(firstName=st.none() | words, lastName=st.none() | words)),
    "secrets": (Login, st.fixed_dictionaries({"password": words}, optional={"hint": words, "card": words})),
    "bare secret": (SecretStr, words),
    "union of models": (Cat | Dog, pets),
    "union of scalars": (int | Decimal | date | str, numbers | words | st.sampled_from(["1.50", "2030-01-02"])),
    "strict": (Strictly, st.fixed_dictionaries({"on": st.dates().map(str)}, optional={"more": words})),
    "dataclass": (Window, some_of(**{"from": numbers})),
    "typed dict": (Filter, some_of(**{"not": st.booleans()})),
    "custom": (Annotated[Sku, SKU], words),
    "converting validator": (Cents, numbers),
    "encoded": (tuple[Base64Str, Json[Any]], st.sampled_from([["YWJj", "[1]"], ["eA==", '{"a": "b"}']])),
}


def exactly(value):
    """All that a tool can learn from a value, which is more than `==` compares."""
    if isinstance(value, BaseModel):
        return [type(value).__name__, sorted(value.model_fields_set), exactly(dict(value))]
    if isinstance(value, SecretStr):
        return ["secret", value.get_secret_value()]
    if isinstance(value, Sku | Window):
        return [type(value).__name__, exactly(vars(value))]
    if isinstance(value, dict):
        return {name: exactly(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple | frozenset):
        return [type(value).__name__, *map(exactly, sorted(value) if isinstance(value, frozenset) else value)]
    return repr(value)
