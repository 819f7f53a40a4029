"""A tool can find out for itself that its call needs approval."""

import time

import pytest

import headway
from headway.testing import call
from tests.rig import agent


def refunding(journal, effect="write", seconds=0):
    @headway.tool(effect=effect)
    def refund(call: headway.Call, amount: int) -> str:
        journal.append((amount, call.approved))
        if amount > 100 and not call.approved:
            time.sleep(seconds)
            raise headway.ApprovalRequired("It is over 100.")
        return f"Refunded {amount}."

    return refund


@pytest.mark.parametrize(
    ("effect", "seconds"), [("write", 0), ("read", 0), pytest.param("write", 3, marks=pytest.mark.slow)]
)
async def test_the_call_waits_for_a_person_and_can_be_edited_on_another_worker(
    scripted, connect, store_url, effect, seconds
):
    journal = []
    defined = agent(refunding(journal, effect, seconds))
    a = scripted(call("refund", amount=5), call("refund", amount=500), "Done.")
    async with connect(defined, a=a, store=store_url) as client:
        waiting = await client.run("default", "Go")
        assert (waiting.pending[0].arguments, waiting.pending[0].reason) == ({"amount": 500}, "It is over 100.")
    async with connect(defined, a=a, store=store_url) as client:
        turn = client.turn(waiting.turn_id)
        await turn.approve(arguments={"amount": 300})
        assert (await turn.wait()).output == "Done."
    assert journal == [(5, False), (500, False), (300, True)] and a.requests[-1].results[1].startswith("Refunded 300.")


async def test_a_call_that_is_denied_or_cancelled_is_known_not_to_have_happened(scripted, connect):
    journal = []
    a = scripted(call("refund", amount=500), call("refund", amount=500), call("refund", amount=600))
    async with connect(agent(refunding(journal)), a=a) as client:
        turn = await client.start("default", "Go")
        await turn.wait()
        await turn.deny(reason="Too much")
        assert (await turn.wait()).pending[0].arguments == {"amount": 600}
        await turn.cancel()
        ended = await turn.wait()
    assert (ended.status, ended.stop) == ("CANCELLED", None) and not any(approved for _, approved in journal)
    assert all("Too much" in result for result in a.requests[-1].results)


async def test_a_tool_that_asks_again_after_an_approval_fails(scripted, connect):
    def insist():
        raise headway.ApprovalRequired

    a = scripted(call("insist"), "Done.")
    async with connect(agent(insist), a=a) as client:
        turn = await client.start("default", "Go")
        await turn.wait()
        await turn.approve()
        assert (await turn.wait()).output == "Done."
    assert "asked for approval again" in a.requests[-1].results[0]
