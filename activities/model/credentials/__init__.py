"""Signs requests with a cloud's usual credentials, in place of an API key.

Each cloud's own library finds and renews the credentials. It sends no request to a model, and what it gives is kept
only in memory.
"""

import asyncio
import importlib
from collections import deque

from headway._setup.providers import Cloud
from headway.activities.model.credentials.login import Login, NoCredentials, Outgoing, RenewalFailed
from headway.activities.threads import in_thread

_SECONDS = 30
_REMEMBERED_SECRETS = 12


class CloudCredentials:
    """One worker's logins."""

    def __init__(self) -> None:
        self._logins: dict[Cloud, Login] = {}
        self._locks = {cloud: asyncio.Lock() for cloud in ("aws", "google", "azure")}
        self.secrets: deque[str] = deque(maxlen=_REMEMBERED_SECRETS)  # The latest ones, to be masked.

    async def headers_for(self, cloud: Cloud, request: Outgoing) -> tuple[dict[str, str], Login | None]:
        """Gives the headers that authorise a request, with their login if that had been used before.

        Raises NoCredentials or RenewalFailed.
        """
        try:
            # One request renews a token for all. The libraries block, so they run in a thread.
            async with asyncio.timeout(_SECONDS), self._locks[cloud]:
                earlier = self._logins.get(cloud)
                login = earlier or await in_thread(lambda: _new_login(cloud))
                headers, secrets = await in_thread(lambda: login.sign(request))
                self._logins[cloud] = login
        except TimeoutError:
            raise RenewalFailed(f"getting {cloud} credentials took over {_SECONDS} s") from None
        except (NoCredentials, RenewalFailed):
            raise
        except Exception as error:  # A proxy's page in place of a token, say. The error's text could quote a secret.
            raise RenewalFailed(f"the sign-in to {cloud} failed with {type(error).__name__}") from None
        self.secrets.extend([secret for secret in secrets if secret and secret not in self.secrets])
        return headers, earlier

    def forget(self, cloud: Cloud, login: Login | None) -> None:
        """Makes the next request find its credentials afresh, unless another has done so since `login` was used."""
        if login is None or self._logins.get(cloud) is login:
            self._logins.pop(cloud, None)


def missing_library(cloud: Cloud) -> str | None:
    """Gives the command that installs the cloud's library, if that is missing."""
    try:
        importlib.import_module(f"{__name__}.{cloud}")
    except ImportError:
        return f"signing in to {cloud} needs the {cloud} extra; in a clone of headway, run `pip install '.[{cloud}]'`"
    return None


def _new_login(cloud: Cloud) -> Login:
    if problem := missing_library(cloud):
        raise NoCredentials(problem)
    login: Login = importlib.import_module(f"{__name__}.{cloud}").CloudLogin()
    return login
