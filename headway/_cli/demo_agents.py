"""The agents of `serve --demo`, and the script that stands in for their model."""

import json
import re
from dataclasses import replace

from headway._setup.agent import Agent
from headway._setup.tool import tool
from headway._types.errors import Refused
from headway.testing import Request, Response, call, reply, throttled

_ORDERS = {7: ("a desk lamp", 240), 8: ("a floor lamp", 310), 9: ("two bulbs", 12)}
_SECONDS_A_WORD = 0.03

_POLICY = """You may return **anything within thirty days**, for any reason.

1. Pack it in the box that it came in, if you still have that.
2. Put the order's number inside.
3. Hand it to any carrier. We pay the postage.

| If it | You get |
|---|---|
| arrived broken | a refund at once, and you keep it |
| does not suit you | a refund on the day that it reaches us |
"""
_SUPPORT_HELP = """This model is scripted, so it knows only a few phrases. Try one of these:

- `What is your returns policy?`
- `Refund order 8`, which needs approval
- `I would like a refund`, which gets a question"""
_ONCALL_HELP = """This model is scripted, so it knows only a few phrases. Try one of these:

- `Why is checkout slow?`, which goes to a sub-agent
- `Deploy the service`, which loops until headway stops it
- `I have set the secret` or `Use staging`, to resume that turn with
- `Watch the rollout`, which sleeps for an hour
- `Drop the table`, which is escalated"""


@tool(effect="poll")
def look_up_order(number: int) -> dict[str, object]:
    """Find an order."""
    if number not in _ORDERS:
        raise Refused(f"There is no order {number}.")
    item, total = _ORDERS[number]
    return {"number": number, "item": item, "total": total}


@tool(approval="always")
def refund(order: int, dollars: int) -> str:
    """Refund an order."""
    if order not in _ORDERS or not 0 < dollars <= _ORDERS[order][1]:
        raise Refused(f"Order {order} does not have ${dollars} to refund.")
    return f"I have refunded ${dollars} on order {order}."


@tool
def deploy(environment: str, reload_secrets: bool = False) -> str:
    """Deploy the service."""
    if environment == "production" and not reload_secrets:
        raise LookupError("the secret db-url is not set in production")
    return f"It runs on {environment}."


@tool(effect="read")
def read_logs(service: str) -> str:
    """Read a service's latest logs."""
    return "\n".join(f"{service}: GET /cart/{n} took {1900 + 7 * n} ms, waiting for a connection" for n in range(120))


_investigator = Agent(name="investigator", description="Reads logs, and reports.", tools=[read_logs])
AGENTS = [
    Agent(
        name="support",
        description="Answers customers, and refunds their orders.",
        models=["scripted/large"],
        tools=[look_up_order, refund, "ask_user"],
    ),
    Agent(
        name="oncall",
        description="Looks after the services.",
        models=["scripted/throttled", "scripted/small"],
        tools=[deploy, "sleep"],
        subagents=[_investigator],
        control_tools="always",
    ),
]


class Script:
    def __init__(self) -> None:
        self.is_in_a_hurry = True  # While the demo sets its turns up, no one is watching them stream.

    def __call__(self, request: Request) -> Response:
        if request.model == "throttled":
            return throttled(retry_after=3600)
        last = request.messages[-1]
        result = request.results[-1] if last["role"] == "tool" else None
        if "read_logs" in request.tools:
            said = "Each request waits for a database connection." if result else call("read_logs", service="checkout")
        elif "refund" in request.tools:
            said = _as_support(request, result)
        else:
            said = _as_oncall(request.last_message.lower(), result)
        response = reply(said) if isinstance(said, str) else said
        return replace(response, pause=0 if self.is_in_a_hurry else _SECONDS_A_WORD)


def _as_support(request: Request, result: str | None) -> Response | str:
    message = request.last_message.lower()
    if result is None:
        if "policy" in message:
            return reply(_POLICY, reasoning="They ask about returns. The steps and the two cases will do.")
        if found := re.search(r"order (\d{1,9})", message):
            return call("look_up_order", number=int(found[1]))
        return call("ask_user", question="Which order is it?") if "refund" in message else _SUPPORT_HELP
    match request.messages[-2]["tool_calls"][0]["function"]["name"]:
        case "ask_user":
            found = re.search(r"\d{1,9}", result)
            return call("look_up_order", number=int(found[0])) if found else "I need the order's number for that."
        case "look_up_order" if result.startswith("{"):
            order, _ = json.JSONDecoder().raw_decode(result)
            if "refund" in message:
                return call("refund", order=order["number"], dollars=order["total"])
            return "Order {number} is {item}, for ${total}.".format(**order)
    return "A colleague has declined that refund." if "denied" in result else result.splitlines()[0]


def _as_oncall(message: str, result: str | None) -> Response | str:
    if "staging" in message:
        return result or call("deploy", environment="staging")
    if "secret" in message:
        return result or call("deploy", environment="production", reload_secrets=True)
    if "deploy" in message:
        return call("deploy", environment="production")
    if "slow" in message:
        if result is None:
            return call("investigator", task="Find out why checkout is slow.")
        return "Checkout has **run out of database connections**. Raising `pool_size` should cure it."
    if "rollout" in message:
        return "The rollout is done." if result else call("sleep", seconds=3600, reason="the rollout to finish")
    if "drop" in message:
        return call("escalate", reason="The table has 2 million rows and no backup. Someone should confirm this.")
    return _ONCALL_HELP
