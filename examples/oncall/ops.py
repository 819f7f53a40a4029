"""A stand-in for a team's infrastructure: a service that a restart cures, and a CI server."""

from fastapi import FastAPI
from fastapi.responses import PlainTextResponse


class Ops:
    def __init__(self) -> None:
        self.restarts: list[str] = []
        self.callbacks: list[str] = []  # One for each CI job.
        self.app = FastAPI(default_response_class=PlainTextResponse)
        self.app.get("/health")(self._health)
        self.app.post("/restarts")(self._restart)
        self.app.post("/jobs")(self._start_job)

    def _health(self, service: str) -> str:
        return f"{service} is {'healthy' if service in self.restarts else 'failing'}."

    def _restart(self, request: dict[str, str]) -> str:
        self.restarts.append(request["service"])
        return "Restarted."

    def _start_job(self, job: dict[str, str]) -> str:
        self.callbacks.append(job["callback"])
        return "Queued."
