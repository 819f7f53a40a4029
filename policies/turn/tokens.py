"""The tokens with which results come from outside.

A token is a deferred call's id, signed with a key that the store keeps. So it is the same on each attempt, nothing need
be stored to issue it, and a genuine token can be told from a false one even after its conversation is deleted.
"""

import hmac
import re

from headway._types.id_lengths import DEFERRED_ID_CHARS

PREFIX = "hwt_"
_SIGNATURE_CHARS = 32
# Part of a token is masked too, since a tool may quote one that something else has cut short.
SHAPE = re.compile(rf"{PREFIX}[0-9a-f]{{{DEFERRED_ID_CHARS},{DEFERRED_ID_CHARS + _SIGNATURE_CHARS}}}")


def issue(key: str, deferred_id: str) -> str:
    signature = hmac.digest(key.encode(), deferred_id.encode(), "sha256").hex()
    return f"{PREFIX}{deferred_id}{signature[:_SIGNATURE_CHARS]}"


def verify(key: str, token: str) -> str | None:
    """Gives the deferred call's id, or None if the token was not issued with this key."""
    deferred_id = token.removeprefix(PREFIX)[:DEFERRED_ID_CHARS]
    is_genuine = SHAPE.fullmatch(token) and hmac.compare_digest(token, issue(key, deferred_id))
    return deferred_id if is_genuine else None
