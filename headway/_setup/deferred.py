"""What a tool returns when its result comes later."""

from dataclasses import KW_ONLY, dataclass
from datetime import timedelta

from headway._types.errors import InvalidInput


@dataclass(frozen=True)
class Deferred:
    """Return this from a tool whose result comes later. The turn is WAITING meanwhile, and holds no worker.

    Whoever has the result passes it to `Client.complete`, with the `Call.token` that the tool has handed out.

    Args:
        reason: What is awaited. People see it in the turn's status, and the model if a message comes first.
        timeout: Seconds to wait. The default, and the most, is the turn's `max_wait_seconds`. After that, a `write` is
            reconciled or its outcome is unknown, and any other call fails.
        client: Whether the user's browser may give the result, with no token, through `TurnHandle.complete`.

    Raises:
        InvalidInput: The reason is not a text, or the timeout is not a positive number of seconds.
    """

    reason: str = ""
    timeout: float | timedelta | None = None
    _: KW_ONLY
    client: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.reason, str):
            raise InvalidInput("Deferred takes a text first, which says what is awaited")
        seconds = self._seconds
        if not (seconds is None or (isinstance(seconds, int | float) and seconds > 0)):
            raise InvalidInput(f"Deferred's timeout is a positive number of seconds, and not {self.timeout!r}")

    @property
    def _seconds(self) -> float | None:
        return self.timeout.total_seconds() if isinstance(self.timeout, timedelta) else self.timeout


class Timer(Deferred):
    """Waits for nothing but its timeout."""
