"""What each cloud's module gives."""

from dataclasses import dataclass, field
from typing import Protocol


class NoCredentials(Exception):
    """There are none, or the cloud refuses to renew them. The message says how to get some."""


class RenewalFailed(Exception):
    """The cloud's sign-in service could not be reached, which time may cure."""


@dataclass(frozen=True)
class Outgoing:
    """A request, exactly as it will be sent."""

    url: str
    headers: dict[str, str] = field(repr=False)
    content: bytes = field(repr=False)
    aws_region: str | None = None


class Login(Protocol):
    def sign(self, request: Outgoing) -> tuple[dict[str, str], list[str]]:
        """Gives the headers to add, and the secrets in use. It renews the credentials if need be, and may block."""
