"""Decides which calls a person must approve."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, get_args

from headway._types.settings import Approval, Contract, Effect

MAX_SHOWN_BYTES = 100_000  # No one could review more than this.
_REMEMBERED = 2000
_MAX_LINE_CHARS = 10_000

# Words and quotations in which a shell finds nothing to chain, pipe, redirect or substitute.
_ONE_PLAIN_COMMAND = re.compile(r"""(?>(?:'[^'\n\r]*+'|"[^"$`\\\n\r]*+"|[^'"$`\\;&|<>(){}\x00-\x08\x0a-\x1f])+)""")


def needed(approval: Approval, signature: str, ran: tuple[str, ...]) -> bool:
    """Says whether a call needs approval, as far as a workflow can tell. The call's activity has the last word."""
    # Once the memory is full, any call might be a repeat.
    return approval == "always" or (approval == "repeat" and (signature in ran or len(ran) >= _REMEMBERED))


def remember(approval: Approval, signature: str, ran: tuple[str, ...]) -> tuple[str, ...]:
    """Adds a call to those that have run, if a repeat of it will need approval."""
    return (*ran, signature) if approval == "repeat" and not needed(approval, signature, ran) else ran


def is_allowed(patterns: Sequence[str], arguments: Mapping[str, Any]) -> bool:
    """Says whether the call's command is one plain command that matches an `allow` pattern."""
    command = arguments.get("command")
    if not isinstance(command, str) or len(command) > _MAX_LINE_CHARS:
        return False
    command = command.strip()
    if not _ONE_PLAIN_COMMAND.fullmatch(command):
        return False
    return "[:" not in command and any(fnmatchcase(command, pattern) for pattern in patterns)


def stricter(recorded: Contract, today: Contract) -> Contract:
    """Combines two versions of a contract. A deploy can tighten an open turn's contract, and never loosen it."""
    if recorded == today:
        return recorded
    # Two approval functions cannot be compared, so if the function has changed, every call needs approval.
    lost_its_condition = recorded.condition not in ("", today.condition)
    approvals = [recorded.approval, today.approval, "always" if lost_its_condition else "never"]
    allow_lists = [each.allow for each in (recorded, today) if each.approval != "never" or each.condition]
    return recorded.but(
        effect=max(recorded.effect, today.effect, key=get_args(Effect).index),
        approval=max(approvals, key=get_args(Approval).index),
        timeout=min(recorded.timeout, today.timeout),
        condition=today.condition,
        allow=tuple(pattern for pattern in allow_lists[0] if pattern in allow_lists[-1]) if allow_lists else (),
    )
