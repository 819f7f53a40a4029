"""A stand-in for your sign-in. Each new browser becomes a new customer, and the staff share one token."""

import os
import secrets

from fastapi import Request
from shop import Shop

from headway.serve import User


def user_of(shop: Shop, request: Request) -> User | None:
    if secrets.compare_digest(request.cookies.get("staff", "").encode(), os.environ["STAFF_TOKEN"].encode()):
        return User("staff", context={"tenant": "acme"}, operator=True)
    if customer := shop.customer(request.cookies.get("session", "")):
        tenant = {"tenant": customer.tenant}
        # Each customer has a budget of their own, so that no one can spend what the others need.
        return User(customer.id, context=tenant, labels=tenant, budget=customer.id)
    return None
