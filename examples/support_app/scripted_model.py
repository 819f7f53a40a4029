"""Stands in for a model, so that the example needs no key. It knows a few phrases, and checks each tenant's key."""

import json
import os
import re

from tenants import TENANTS

from headway.testing import Request, Response, bad_key, call, reply

POLICY = (
    "You may return anything within thirty days, for any reason. Pack it in the box that it came in, if you still have "
    "that, and put the order's number inside. We pay the postage. When the parcel reaches us, we check it that same "
    "day, and the money goes back the way it came. If it arrived broken, keep it: a picture is all that we need."
)


def answer(request: Request) -> Response:
    tenant = next(each for each in TENANTS.values() if each.name in request.messages[0]["content"])
    if request.headers.get("authorization") != f"Bearer {os.environ[f'{tenant.id.upper()}_MODEL_KEY']}":
        return bad_key()
    last = request.messages[-1]
    said = _after_a_call(request) if last["role"] == "tool" else _after_a_message(request, tenant.name)
    return reply(said, pause=0.3 if said == POLICY else 0.08) if isinstance(said, str) else said


def _after_a_message(request: Request, shop: str) -> Response | str:
    if "image_url" in str(request.messages[-1]["content"]) and not isinstance(request.messages[-1]["content"], str):
        return "Thank you for the picture. I have added it to your case."
    text = request.last_message
    if re.search("don.t|do not|stop", text, re.IGNORECASE):
        return "Understood. I have left that order alone."
    if "policy" in text.lower():
        return POLICY
    if found := re.search(r"order (\d{1,30})", text, re.IGNORECASE):
        return call("look_up_order", number=int(found[1]))
    if "refund" in text.lower():
        return call("ask_user", question="Which order is it? Please give its number.")
    return f"This is the scripted model of {shop}. You said: {text}"


def _after_a_call(request: Request) -> Response | str:
    tool, result = request.messages[-2]["tool_calls"][0]["function"]["name"], request.results[-1]
    if tool == "ask_user":
        found = re.search(r"\d{1,30}", result)
        return call("look_up_order", number=int(found[0])) if found else "I need the order's number for a refund."
    if tool == "look_up_order" and result.startswith("{"):
        order, _ = json.JSONDecoder().raw_decode(result)
        if "refund" in request.last_message.lower() and order["left"] != "0.00":
            return call("refund", number=order["number"], amount=order["left"])
        return "Order {number} is {item}: ${total} on {card}, ${refunded} refunded.".format(**order)
    if tool == "look_up_order":
        return "I cannot find that order."
    return "A colleague has declined that refund." if "denied" in result else result.splitlines()[0]
