"""AWS's usual chain of credentials, and SigV4."""

import os

import botocore.exceptions
import botocore.session
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest

from headway.activities.model.credentials.login import NoCredentials, Outgoing, RenewalFailed

_HOW = (
    "give the worker a role, run `aws sso login` or `aws configure`, or set AWS_ACCESS_KEY_ID and "
    "AWS_SECRET_ACCESS_KEY. For a Bedrock API key, set AWS_BEARER_TOKEN_BEDROCK and leave `auth` out"
)
_ADDED = ("Authorization", "X-Amz-Date", "X-Amz-Security-Token")
_PASSING = (botocore.exceptions.ConnectionError, botocore.exceptions.HTTPClientError)
# A container's or an instance's service gives these for any failure, an outage included.
_FROM_A_SERVICE = (botocore.exceptions.CredentialRetrievalError, botocore.exceptions.MetadataRetrievalError)


class CloudLogin:
    def __init__(self) -> None:
        self._session = botocore.session.Session()

    def sign(self, request: Outgoing) -> tuple[dict[str, str], list[str]]:
        try:
            found = self._session.get_credentials()
            credentials = found and found.get_frozen_credentials()
            region = request.aws_region or os.environ.get("AWS_REGION") or self._session.get_config_variable("region")
        except Exception as error:
            status = getattr(error, "response", {}).get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            if isinstance(error, (*_PASSING, *_FROM_A_SERVICE)) or status >= 500 or "Throttl" in str(error):
                raise RenewalFailed(f"cannot get AWS credentials just now: {error}") from None
            raise NoCredentials(f"cannot get AWS credentials ({error}); {_HOW}") from None
        if not credentials:
            raise NoCredentials(f"no AWS credentials were found; {_HOW}")
        service = "bedrock-mantle" if "bedrock-mantle." in request.url else "bedrock"
        signed = AWSRequest("POST", request.url, request.headers, request.content)
        SigV4Auth(credentials, service, region or "us-east-1").add_auth(signed)
        added = {name: signed.headers[name] for name in _ADDED if name in signed.headers}
        return added, [credentials.secret_key, credentials.token or ""]
