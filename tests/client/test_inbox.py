"""What an operator's screen needs of the client."""

import pytest

import headway
from headway.testing import bad_key, call
from tests.rig import agent, eventually, reaches


@headway.tool(approval="always")
def publish(text: str) -> str:
    return "published"


def as_told(request):
    return {"publish": call("publish", text="x" * 5000), "fail": bad_key()}.get(request.last_message, "Done.")


@pytest.mark.slow
async def test_the_inbox_has_the_longest_wait_first_with_whole_calls(scripted, connect, store_url):
    async with connect(agent(publish), a=scripted(as_told), store=store_url) as client:
        await client.set_budget("small", max_total_tokens=10**6)
        await client.run("default", "hello", owner="ann", labels={"team": "a"}, budget="small")
        asking = await client.run("default", "publish", owner="ann")
        stopped = await client.run("default", "fail", owner="bob")

        first, second = await client.inbox()
        assert (first.turn_id, first.message, first.pending) == (asking.turn_id, "publish", asking.pending)
        assert (second.owner, second.stop) == ("bob", stopped.stop) and first.since <= second.since
        assert await client.inbox(owner="bob") == await client.inbox(offset=1) == [second]
        assert [turn.status for turn in await client.turns(owner="ann")] == ["AWAITING_APPROVAL", "COMPLETED"]
        assert [budget.name for budget in await client.budgets()] == ["small"]
        assert await client.label_names() == ["team"]
        assert ("open", "auth") in [(each.state, each.last_error_class) for each in await client.breakers()]

        await client.temporal.get_workflow_handle(asking.turn_id).terminate()
        await client.turn(asking.turn_id).cancel()
        assert await client.inbox() == [second]


async def test_a_resume_that_names_an_older_revision_is_refused(scripted, connect):
    async with connect(agent(), a=scripted(bad_key())) as client:
        seen = await client.run("default", "Hi")
        await client.turn(seen.turn_id).resume(revision=seen.revision)

        async def has_stopped_again():
            return (await reaches(client.turn(seen.turn_id), "BLOCKED")).revision > seen.revision

        await eventually(has_stopped_again)
        with pytest.raises(headway.Conflict):
            await client.turn(seen.turn_id).resume(revision=seen.revision)
