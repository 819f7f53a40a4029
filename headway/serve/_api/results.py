"""The two routes that no user calls: a deferred call's result, and an orchestrator's health check."""

import asyncio
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Path, Request
from pydantic import BaseModel, Field
from temporalio.service import RPCError

import headway
from headway.serve._access import StrictRequest, service_of
from headway.serve._errors import as_the_callers_mistake

router = APIRouter(tags=["without a user"])

_HEALTH_SECONDS = 3
_ANY_RESULT = {
    "requestBody": {"content": {"application/json": {"schema": {}}, "text/plain": {"schema": {"type": "string"}}}}
}


class Completion(BaseModel):
    took_effect: bool = Field(description="False if the call has a result already, has timed out, or is withdrawn.")


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.post("/api/results/{token}", openapi_extra=_ANY_RESULT)
async def complete(request: Request, token: Annotated[str, Path(max_length=500)], failed: bool = False) -> Completion:
    """Give a deferred call its result. The token is the only authentication, and the body is the result."""
    result = await _result_in(StrictRequest(request.scope, request.receive))
    return Completion(took_effect=await service_of(request).client.complete(token, result, failed=failed))


async def _result_in(request: Request) -> object:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    body = await request.body()
    if media_type == "application/json" and body:
        return await request.json()
    if media_type.startswith("image/") or media_type == "application/pdf":
        with as_the_callers_mistake():
            return headway.File(body, media_type)
    return body.decode("utf-8-sig", errors="replace")


@router.get("/healthz")
async def health(request: Request) -> Health:
    """200 while this server can reach Temporal and the store, and 503 while it cannot."""
    client = service_of(request).client
    try:
        async with asyncio.timeout(_HEALTH_SECONDS):
            await client.temporal.service_client.check_health()
            await client.budgets(limit=1)
    except (TimeoutError, RPCError):
        raise HTTPException(503, "Temporal or the store does not answer.") from None
    return Health()
