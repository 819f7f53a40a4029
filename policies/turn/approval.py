"""Decides which calls a person must approve."""

from headway._types.settings import Approval

MAX_SHOWN_BYTES = 100_000  # More than this, no one could review.
_REMEMBERED = 2000


def needed(approval: Approval, signature: str, ran: tuple[str, ...]) -> bool:
    # Once the memory is full, any call might be a repeat.
    return approval == "always" or (approval == "repeat" and (signature in ran or len(ran) >= _REMEMBERED))


def remember(approval: Approval, signature: str, ran: tuple[str, ...]) -> tuple[str, ...]:
    return (*ran, signature) if approval == "repeat" and not needed(approval, signature, ran) else ran
