"""Decides which calls a person must approve."""

from headway._types.settings import Approval

MAX_SHOWN_BYTES = 100_000  # The arguments travel through Temporal to be shown, so their size has a bound.
_REMEMBERED = 2000


def needed(approval: Approval, signature: str, ran: tuple[str, ...]) -> bool:
    # Once the memory is full, any call might be a repeat.
    return approval == "always" or (approval == "repeat" and (signature in ran or len(ran) >= _REMEMBERED))


def remember(approval: Approval, signature: str, ran: tuple[str, ...]) -> tuple[str, ...]:
    return (*ran, signature) if approval == "repeat" and not needed(approval, signature, ran) else ran
