"""What happened to each worker and to the store, and when. The checks use it to tell a breach from an excuse.

All times are `time.monotonic()`, which the runner, the providers and the workers share, and which no skew changes.
"""

import math
import time
from contextlib import contextmanager
from dataclasses import dataclass

STORE = "store"  # The subject of an outage that the client suffers too. Every other subject is a worker's pid.


@dataclass
class Trouble:
    subject: int | str
    kind: str  # A worker is "dead", "stopped", "frozen" or "cut off". The store is "down".
    began: float
    ended: float = math.inf


class Timeline:
    def __init__(self):
        self.troubles = []

    def begin(self, subject, kind):
        trouble = Trouble(subject, kind, time.monotonic())
        self.troubles.append(trouble)
        return trouble

    @contextmanager
    def during(self, subject, kind):
        trouble = self.begin(subject, kind)
        try:
            yield
        finally:
            trouble.ended = time.monotonic()

    def between(self, began, ended):
        return [trouble for trouble in self.troubles if trouble.began <= ended and trouble.ended >= began]

    def kinds(self, subject, began, ended):
        """The kinds of trouble that a subject had at any moment between two times."""
        return {trouble.kind for trouble in self.between(began, ended) if trouble.subject == subject}
