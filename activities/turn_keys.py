"""The keys that `api_key_from` and `headers_from` have given the current turn. They are kept only to be masked.

Each turn masks only its own keys. Otherwise a tenant who chose a phrase for a key would blank it out for everyone.
"""

from contextvars import ContextVar
from dataclasses import dataclass, field

from headway.policies.redaction import is_placeholder

_REMEMBERED = 20


@dataclass
class TurnKeys:
    values: list[str] = field(default_factory=list, repr=False)
    providers: set[str] = field(default_factory=set)  # The providers whose `api_key_from` has been called.

    def add(self, provider: str, key: str) -> None:
        self.providers.add(provider)
        if not is_placeholder(key):
            self.values = [*(other for other in self.values if other != key), key][-_REMEMBERED:]


current: ContextVar[TurnKeys | None] = ContextVar("turn_keys", default=None)


def learn(source: str, key: str) -> None:
    known = current.get() or TurnKeys()
    known.add(source, key)
    current.set(known)


def beside(configured: list[str]) -> list[str]:
    """Gives the configured keys together with the current turn's."""
    own = current.get()
    if not (own and own.values):
        return configured
    return sorted([*configured, *own.values], key=len, reverse=True)  # Longest first, since one may contain another.
