"""Makes the ids and the page that a caller asks for safe to put in a query."""

from headway._types.base import Strict
from headway._types.errors import InvalidInput, parse
from headway._types.requests import MAX_ID_CHARS, MAX_NUMBER, Id
from headway._types.text import printable

MAX_PAGE = 1000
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


def check_page(limit: int, offset: int) -> None:
    if not (isinstance(limit, int) and 0 < limit <= MAX_PAGE):
        raise InvalidInput(f"a page has a limit of 1 to {MAX_PAGE:,}")
    if not (isinstance(offset, int) and 0 <= offset < MAX_NUMBER):
        raise InvalidInput("a page has an offset of 0 or more")
