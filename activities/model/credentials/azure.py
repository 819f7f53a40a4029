"""Microsoft Entra's tokens, from Azure's usual chain of credentials."""

import time

import azure.identity
from azure.core.credentials import AccessToken
from azure.core.exceptions import AzureError, ClientAuthenticationError

from headway.activities.model.credentials.login import NoCredentials, Outgoing, RenewalFailed

_RENEW_AHEAD_SECONDS = 300
_HOW = (
    "give the worker a managed identity, run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and "
    "AZURE_CLIENT_SECRET. For an API key, set AZURE_OPENAI_API_KEY and leave `auth` out"
)


class CloudLogin:
    def __init__(self) -> None:
        try:
            self._credential = azure.identity.DefaultAzureCredential()
        except ValueError as error:
            raise NoCredentials(f"Azure's credentials are set wrongly ({error}); {_HOW}") from None
        self._tokens: dict[str, AccessToken] = {}

    def sign(self, request: Outgoing) -> tuple[dict[str, str], list[str]]:
        resource = "ai.azure.com" if ".services.ai.azure.com" in request.url else "cognitiveservices.azure.com"
        token = self._token(f"https://{resource}/.default")
        return {"authorization": f"Bearer {token}"}, [token]

    def _token(self, scope: str) -> str:
        earlier = self._tokens.get(scope)
        if earlier and earlier.expires_on > time.time() + _RENEW_AHEAD_SECONDS:
            return earlier.token
        try:
            self._tokens[scope] = self._credential.get_token(scope)
        except AzureError as error:
            if earlier and earlier.expires_on > time.time():
                return earlier.token
            # The library reports an outage as a failure to sign in. Entra's own refusals have an AADSTS code.
            if isinstance(error, ClientAuthenticationError) and (earlier is None or "AADSTS" in str(error)):
                raise NoCredentials(f"no Azure credentials work; {_HOW}. {error}") from None
            raise RenewalFailed(f"cannot renew the Azure token just now: {error}") from None
        return self._tokens[scope].token
