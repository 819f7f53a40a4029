"""Who the application serves. In yours, this is a table and a vault."""

import os
from dataclasses import dataclass

import headway


@dataclass(frozen=True)
class Tenant:
    id: str
    name: str
    tone: str
    tokens_a_customer: int


TENANTS = {
    "acme": Tenant("acme", "Acme Lamps", "Be brief and practical.", 200_000),
    "zeta": Tenant("zeta", "Zeta Teas", "Be warm, and never hurry anyone.", 50_000),
}


def instructions(run: headway.Run) -> str:
    tenant = TENANTS[run.context["tenant"]]
    return f"You are the support agent of {tenant.name}. {tenant.tone} Look an order up before you refund it."


def key_for(run: headway.Run) -> str | None:
    return os.environ.get(f"{run.context['tenant'].upper()}_MODEL_KEY")
