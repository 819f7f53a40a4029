"""The API keys that `api_key_from` has given the current turn. They are kept in memory, only to be masked.

Each turn masks its own alone. Otherwise a tenant who chose a phrase for a key would blank it out for everyone.
"""

from contextvars import ContextVar
from dataclasses import dataclass, field

from headway.policies.redaction import is_placeholder

_REMEMBERED = 20


@dataclass
class TurnKeys:
    values: list[str] = field(default_factory=list, repr=False)
    providers: set[str] = field(default_factory=set)  # Those that have been asked.

    def add(self, provider: str, key: str) -> None:
        self.providers.add(provider)
        if not is_placeholder(key):
            self.values = [*(other for other in self.values if other != key), key][-_REMEMBERED:]


current: ContextVar[TurnKeys | None] = ContextVar("turn_keys", default=None)


def beside(configured: list[str]) -> list[str]:
    """Longest first, since one may hold another."""
    own = current.get()
    return sorted([*configured, *own.values], key=len, reverse=True) if own and own.values else configured
