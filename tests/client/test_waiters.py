"""A client that waits for many turns learns from the store which of them to look at."""

import headway
from headway.testing import call
from tests.rig import agent


@headway.tool(approval="always")
def refund(order: int) -> str:
    """Refund an order."""
    return "Refunded."


async def test_the_store_tells_a_second_approval_from_the_first(scripted, connect, store_url):
    model = scripted(call("refund", order=1), call("refund", order=2), "Done.")
    async with connect(agent(refund), a=model, store=store_url) as client:
        store = client._connection.store
        turn = await client.start("default", "Go", labels={"status": "FAILED", "revision": "1"})
        seen = []
        while (await turn.wait()).pending:
            seen.append((await store.statuses([turn.turn_id, "no-such-turn"]))[turn.turn_id])
            await turn.approve()
        assert await store.statuses([turn.turn_id]) == {}
    first, second = seen
    assert first != second and first[0] is second[0] is headway.Status.AWAITING_APPROVAL
