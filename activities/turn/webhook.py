"""Tells a webhook that a turn needs a person."""

import asyncio
import hashlib
import hmac
import os
from contextlib import suppress

import httpx
from temporalio.exceptions import ApplicationError

from headway._telemetry.logs import log
from headway._types.errors import Unavailable
from headway._types.operations import Nothing
from headway._types.text import digest
from headway._types.turn import Turn
from headway.activities.runtime import Runtime
from headway.activities.tools.answer import read_pending

TIMEOUT_SECONDS = 5


async def notify(runtime: Runtime, view: Turn) -> Nothing:
    settings = runtime.project.config.escalation
    if not settings.webhook_url:
        return Nothing()
    with suppress(Unavailable):  # Without the store, the webhook still gets previews of the pending calls.
        view = await read_pending(runtime, view)
    body = runtime.redacted(view.model_dump_json()).encode()
    headers = {"content-type": "application/json", "idempotency-key": digest(view.turn_id, view.revision, length=32)}
    secret = os.environ.get(settings.webhook_secret_env or "")
    if secret:
        headers["x-headway-signature"] = "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            httpx.AsyncClient() as client,
            client.stream("POST", settings.webhook_url, content=body, headers=headers) as response,
        ):
            if response.is_success:
                return Nothing()
            problem = f"HTTP {response.status_code}"
    except (httpx.HTTPError, TimeoutError) as error:
        problem = type(error).__name__  # The error's message may hold the URL, which is often a secret.
    log.warning("the webhook failed", problem=problem)
    raise ApplicationError(f"the webhook failed: {problem}")
