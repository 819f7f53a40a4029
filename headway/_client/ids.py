"""Makes an id that a caller wants to look up safe to put in a query."""

from headway._types.base import Strict
from headway._types.errors import InvalidInput, parse
from headway._types.requests import MAX_ID_CHARS, Id
from headway._types.text import printable

_MAX_CHARS = 4 * MAX_ID_CHARS  # A turn's id is a workflow's, which may be longer than headway's other ids.


class _Owner(Strict):
    owner: Id | None


def as_id(value: object, what: str) -> str:
    if not isinstance(value, str) or len(value) > _MAX_CHARS:
        raise InvalidInput(f"{what} is a text of at most {_MAX_CHARS:,} characters")
    return printable(value)


def as_owner(owner: object) -> str | None:
    """None means a trusted caller. Anything else must be a usable id, so that an empty one is never taken for None."""
    return parse(_Owner, {"owner": owner}, "cannot use it").owner
