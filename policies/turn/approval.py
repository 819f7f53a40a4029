"""Decides which calls a person must approve."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, get_args

from headway._types.settings import Approval, Contract, Effect

MAX_SHOWN_BYTES = 100_000  # More than this, no one could review.
_REMEMBERED = 2000
_MAX_LINE_CHARS = 10_000

# Words and quotations in which a shell finds nothing to chain, pipe, redirect or substitute.
_ONE_PLAIN_COMMAND = re.compile(r"""(?:'[^'\n\r]*+'|"[^"$`\\\n\r]*+"|[^'"$`\\;&|<>(){}\x00-\x08\x0a-\x1f])++""")


def needed(approval: Approval, signature: str, ran: tuple[str, ...]) -> bool:
    """As far as a workflow can tell. The activity that runs the call has the last word."""
    # Once the memory is full, any call might be a repeat.
    return approval == "always" or (approval == "repeat" and (signature in ran or len(ran) >= _REMEMBERED))


def remember(approval: Approval, signature: str, ran: tuple[str, ...]) -> tuple[str, ...]:
    return (*ran, signature) if approval == "repeat" and not needed(approval, signature, ran) else ran


def is_allowed(patterns: Sequence[str], arguments: Mapping[str, Any]) -> bool:
    line = arguments.get("command")
    if (
        not isinstance(line, str)
        or len(line) > _MAX_LINE_CHARS
        or not _ONE_PLAIN_COMMAND.fullmatch(line := line.strip())
    ):
        return False
    return "[:" not in line and any(fnmatchcase(line, pattern) for pattern in patterns)


def stricter(recorded: Contract, today: Contract) -> Contract:
    """A deploy can tighten an open turn's contract, and never loosen it."""
    if recorded == today:
        return recorded
    lost_its_condition = recorded.condition not in ("", today.condition)  # No one can say which of two is the stricter.
    approvals = [recorded.approval, today.approval, "always" if lost_its_condition else "never"]
    lists = [each.allow for each in (recorded, today) if each.approval != "never" or each.condition]
    return recorded.but(
        effect=max(recorded.effect, today.effect, key=get_args(Effect).index),
        approval=max(approvals, key=get_args(Approval).index),
        timeout=min(recorded.timeout, today.timeout),
        condition=today.condition,
        allow=tuple(pattern for pattern in lists[0] if pattern in lists[-1]) if lists else (),
    )
