"""Who is asking. A cookie stands in for your own sign-in.

No request names a conversation: it is derived from the tenant and the customer, here and nowhere else.
"""

import os
import secrets
from typing import Annotated

from fastapi import Cookie, Depends, HTTPException
from tenants import TENANTS, Tenant


def _tenant(tenant_id: str) -> Tenant:
    if tenant_id not in TENANTS:
        raise HTTPException(404, "There is no such shop.")
    return TENANTS[tenant_id]


ThisTenant = Annotated[Tenant, Depends(_tenant)]


def _conversation(tenant: ThisTenant, customer: Annotated[str, Cookie(pattern="^[0-9a-f]{32}$")]) -> str:
    return f"{tenant.id}-{customer}"


def _reviewer(tenant: ThisTenant, reviewer: Annotated[str, Cookie()] = "") -> str:
    if not secrets.compare_digest(reviewer.encode(), os.environ[f"{tenant.id.upper()}_REVIEWER_TOKEN"].encode()):
        raise HTTPException(403, "Open the reviewer's link that was printed at the start.")
    return f"{tenant.id}-reviewer"


Conversation = Annotated[str, Depends(_conversation)]
Reviewer = Annotated[str, Depends(_reviewer)]
