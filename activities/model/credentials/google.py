"""Google's application default credentials."""

from datetime import UTC, datetime
from typing import Any

import google.auth
from google.auth import exceptions
from google.auth.transport.requests import Request

from headway.activities.model.credentials.login import NoCredentials, Outgoing, RenewalFailed

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_HOW = (
    "run `gcloud auth application-default login`, set GOOGLE_APPLICATION_CREDENTIALS to a key file, "
    "or give the worker a service account"
)


class CloudLogin:
    def __init__(self) -> None:
        try:
            self._credentials: Any = google.auth.default(scopes=[_SCOPE])[0]
        except exceptions.DefaultCredentialsError as error:
            raise NoCredentials(f"no Google credentials were found; {_HOW}. {error.args[0]}") from None

    def sign(self, request: Outgoing) -> tuple[dict[str, str], list[str]]:
        credentials = self._credentials
        if not credentials.valid:
            self._renew()
        headers = {"authorization": f"Bearer {credentials.token}"}
        if credentials.quota_project_id:
            headers["x-goog-user-project"] = credentials.quota_project_id
        return headers, [credentials.token]

    def _renew(self) -> None:
        credentials = self._credentials
        try:
            credentials.refresh(Request())
        except exceptions.GoogleAuthError as error:
            # A token is renewed some minutes early, so the old one may still serve.
            if credentials.token and credentials.expiry and credentials.expiry.replace(tzinfo=UTC) > datetime.now(UTC):
                return
            cause = error.args[0] if error.args else type(error).__name__  # Its other arguments may hold a token.
            is_unreachable = any(isinstance(each, exceptions.TransportError) for each in (error, error.__cause__))
            if is_unreachable or error.retryable:
                raise RenewalFailed(f"cannot renew the Google credentials just now: {cause}") from None
            raise NoCredentials(f"Google refuses to renew the credentials ({cause}); {_HOW}") from None
