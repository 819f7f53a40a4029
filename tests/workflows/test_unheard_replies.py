"""A reply that is stored just as its turn is stopped does not outrank the guidance that follows."""

import asyncio

import pytest

from headway.activities.model import request
from headway.testing import call
from tests.rig import agent, is_well_formed


@pytest.mark.parametrize("first", ["I will pay.", call("pay")], ids=["an answer", "a call"])
async def test_the_model_reads_the_guidance_before_an_unheard_reply_counts(scripted, connect, monkeypatch, first):
    paid = []
    stored = asyncio.Event()
    report = request._with_other_turns_outcomes

    async def lose_the_first_report(*arguments):
        if not stored.is_set():
            stored.set()
            await asyncio.Event().wait()
        return await report(*arguments)

    def pay() -> None:
        paid.append(1)

    monkeypatch.setattr(request, "_with_other_turns_outcomes", lose_the_first_report)
    a = scripted(first, "I have not paid.")
    async with connect(agent(pay), a=a) as client:
        turn = await client.start("default", "Pay")
        await stored.wait()
        await turn.escalate("Wait")
        assert (await turn.wait()).status == "ESCALATED"
        await turn.resume("Do not pay")
        assert (await turn.wait()).output == "I have not paid."
    assert not paid and "Do not pay" in a.requests[-1].last_message and is_well_formed(a.requests[-1])
