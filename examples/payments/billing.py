"""A tool that charges a card, and can find out whether it did."""

import os

import httpx

import headway


def find_charge(call: headway.Call) -> str | None:
    response = httpx.get(f"{os.environ['BANK_URL']}/charges/{call.key}")
    return None if response.status_code == 404 else response.raise_for_status().json()["receipt"]


@headway.tool(approval=lambda call, arguments: arguments["amount"] > 100, reconcile=find_charge)
def charge(call: headway.Call, order: str, amount: int) -> str:
    """Charge the customer for an order."""
    wanted = {"reference": call.key, "order": order, "amount": amount}
    return httpx.post(f"{os.environ['BANK_URL']}/charges", json=wanted).raise_for_status().json()["receipt"]
