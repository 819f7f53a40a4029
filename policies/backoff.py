"""The one way that a pause grows."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    first: float
    longest: float
    factor: float = 2

    def after(self, pauses: int) -> float:
        """The pause that follows so many others."""
        return float(min(self.first * self.factor ** min(pauses, 100), self.longest))
