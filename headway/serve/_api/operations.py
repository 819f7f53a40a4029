"""Who the caller is, and what an operator watches: usage, budgets and providers."""

from typing import Annotated
from urllib.parse import quote

from fastapi import Query
from pydantic import BaseModel, Field

from headway.serve._access import ThisCaller, authenticated_router
from headway.serve._api.shapes import Limit, Offset
from headway.types import Breaker, Budget, UsageRow

router = authenticated_router("/api", "operations")


class ServedAgent(BaseModel):
    name: str
    description: str


class Me(BaseModel):
    id: str
    operator: bool
    may_approve: bool
    agents: list[ServedAgent]
    workflows_url: str | None = Field(description="For an operator: where the Temporal UI lists workflows, if known.")


@router.get("/me")
async def me(caller: ThisCaller) -> Me:
    """Who you are signed in as, and the agents that you can talk to."""
    service = caller.service
    workflows_url = None
    if caller.user.operator and service.temporal_ui:
        namespace = quote(caller.client.temporal.namespace, safe="")
        workflows_url = f"{service.temporal_ui.rstrip('/')}/namespaces/{namespace}/workflows"
    return Me(
        id=caller.user.id,
        operator=caller.user.operator,
        may_approve=caller.may_approve,
        agents=[ServedAgent(name=name, description=description) for name, description in service.agents.items()],
        workflows_url=workflows_url,
    )


@router.get("/usage")
async def usage(
    caller: ThisCaller,
    by: Annotated[str, Query(pattern="^(agent|model|day|label:.{1,255})$")] = "day",
    since: Annotated[float | None, Query(ge=0, le=36_500, description="In days ago.")] = None,
) -> list[UsageRow]:
    """Requests, tokens and cost. Only for an operator."""
    caller.require_operator()
    return await caller.client.usage(by, since=since)


@router.get("/labels")
async def labels(caller: ThisCaller) -> list[str]:
    """The names of the labels that usage can be grouped by. Only for an operator."""
    caller.require_operator()
    return await caller.client.label_names()


@router.get("/budgets")
async def budgets(caller: ThisCaller, limit: Limit = 50, offset: Offset = 0) -> list[Budget]:
    """Only for an operator."""
    caller.require_operator()
    return await caller.client.budgets(limit=limit, offset=offset)


@router.get("/providers")
async def providers(caller: ThisCaller) -> list[Breaker]:
    """Each model's circuit breaker. Only for an operator."""
    caller.require_operator()
    return await caller.client.breakers()
