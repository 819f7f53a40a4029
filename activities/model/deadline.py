"""The time-out of a streaming request, which each event of the stream puts off."""

import asyncio

_SLACK = 0.01  # A time-out may come late by this share of its length, so that most events need not move the timer.


class Deadline:
    def __init__(self, timeout: asyncio.Timeout, request_seconds: float) -> None:
        self.setting = ""  # The setting behind the present time-out, with its value.
        self._timeout = timeout
        self._now = asyncio.get_running_loop().time
        self._request_seconds = request_seconds
        self._latest = self._now() + request_seconds

    def allow(self, seconds: float, setting: str) -> None:
        """Allows `seconds` from now, or what is left of the whole request's time if that is less."""
        wanted = self._now() + seconds
        with_slack = wanted + seconds * _SLACK
        if wanted <= (self._timeout.when() or 0) <= with_slack:
            return
        self._timeout.reschedule(min(with_slack, self._latest))
        if self._latest < with_slack:
            self.setting = f"request_seconds ({self._request_seconds:g})"
        else:
            self.setting = f"{setting} ({seconds:g})"
