"""The reviewer's side: the refunds that await a person, and the tenant's budget."""

from typing import Any

from access import Reviewer, ThisTenant
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from pages import page
from pydantic import BaseModel

router = APIRouter(prefix="/{tenant_id}/review")


class Decision(BaseModel):
    turn_id: str
    call_id: str
    approve: bool
    arguments: dict[str, Any] | None = None


@router.get("/sign-in")
def sign_in(tenant: ThisTenant, token: str) -> Response:
    response = RedirectResponse(f"/{tenant.id}/review/")
    response.set_cookie("reviewer", token, path=f"/{tenant.id}/review", httponly=True)
    return response


@router.get("/")
def review_page(tenant: ThisTenant, _: Reviewer) -> Response:
    return page("review", tenant)


@router.get("/pending")
async def pending(request: Request, tenant: ThisTenant, _: Reviewer) -> dict[str, Any]:
    client = request.state.headway
    turns = [
        turn
        for turn in await client.turns(status="AWAITING_APPROVAL", limit=500)
        if turn.labels.get("tenant") == tenant.id
    ]
    return {
        "calls": [{"turn_id": turn.turn_id, **call.model_dump()} for turn in turns for call in turn.pending],
        "budget": await client.budget(tenant.budget),
    }


@router.post("/decisions", status_code=204)
async def decide(request: Request, tenant: ThisTenant, reviewer: Reviewer, decision: Decision) -> None:
    turn = request.state.headway.turn(decision.turn_id)
    if (await turn.status()).labels.get("tenant") != tenant.id:  # A turn's id comes from the browser.
        raise HTTPException(404, "There is no such turn.")
    if decision.approve:
        took_effect = await turn.approve(decision.call_id, arguments=decision.arguments, by=reviewer)
    else:
        took_effect = await turn.deny(decision.call_id, by=reviewer)
    if not took_effect:
        raise HTTPException(409, "That refund no longer awaits a decision.")
