"""What operators do from outside: terminate, reset, restore a backup, and put a pooler in front of the store."""

import asyncio
import sqlite3
import uuid
from contextlib import AsyncExitStack, closing

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

import headway
from headway.testing import call
from tests.conftest import missing
from tests.rig import PgBouncer, agent, histories, reaches


@headway.tool(approval="always")
def ship(n: int = 0) -> str:
    return f"shipped {n}"


async def reset(client, turn_id, task):
    """To the end of one of its workflow tasks."""
    (history,) = await histories(client, turn_id)
    tasks = [event.event_id for event in history.events if event.HasField("workflow_task_completed_event_attributes")]
    request = ResetWorkflowExecutionRequest(
        namespace="default",
        workflow_execution=WorkflowExecution(workflow_id=turn_id),
        workflow_task_finish_event_id=tasks[task],
        request_id=uuid.uuid4().hex,
        reset_reapply_exclude_types=["RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL", "RESET_REAPPLY_EXCLUDE_TYPE_CANCEL_REQUEST"],
    )
    await client.temporal.workflow_service.reset_workflow_execution(request)


@pytest.mark.parametrize("which", [["c"], ["--older-than", "0"]])
@pytest.mark.slow
async def test_a_terminated_turn_does_not_keep_its_conversation_from_being_deleted(scripted, site, which):
    site.configure(scripted(call("mark_blocked", reason="?")), 'tools = ["read_file"]')
    site.worker()
    conversation, spared = uuid.uuid4().hex, uuid.uuid4().hex
    async with site.connect() as client:
        turn, _ = [await client.run("default", "Go", conversation=name) for name in (conversation, spared)]
        await client.temporal.get_workflow_handle(turn.turn_id).terminate()
    assert site.json("delete", *([conversation] if which == ["c"] else which)) == {"deleted": [conversation]}
    assert site.json("delete", spared, status=1) == {"deleted": []}


async def test_a_reset_cannot_revive_an_ended_turn(scripted, connect):
    a, conversation = scripted(call("ship"), "The later answer."), uuid.uuid4().hex
    async with connect(agent(ship), a=a) as client:
        first = await client.start("default", "one", conversation=conversation)
        await first.wait()
        await first.cancel()
        await client.run("default", "two", conversation=conversation)
        await reset(client, first.turn_id, 1)
        again = await first.wait()
    assert (again.status, again.output, len(a.requests)) == ("CANCELLED", None, 2)
    assert "had already ended" in again.stop.reason


async def test_an_open_turn_can_be_reset_and_repeats_nothing(scripted, connect):
    a = scripted(call("ship", n=1), call("mark_blocked", reason="?"), "Done.")
    async with connect(agent(ship), a=a) as client:
        turn = await client.start("default", "Go")
        await turn.wait()
        await turn.approve()
        await reaches(turn, "BLOCKED")
        await reset(client, turn.turn_id, 1)
        await turn.wait()
        await turn.approve()
        await reaches(turn, "BLOCKED")
        await turn.resume()
        assert (await turn.wait()).output == "Done." and len(a.requests) == 3


async def test_guidance_after_a_reset_is_not_taken_for_what_came_before(scripted, connect):
    a = scripted(call("mark_blocked", reason="?"), call("mark_blocked", reason="??"), "Done.")
    async with connect(agent(ship), a=a) as client:
        turn = await client.start("default", "Go")
        await turn.wait()
        tasks = len(
            [
                e
                for e in (await histories(client, turn.turn_id))[0].events
                if e.HasField("workflow_task_completed_event_attributes")
            ]
        )
        await turn.resume("Ship to A.")
        await turn.wait()
        await reset(client, turn.turn_id, tasks)
        for guidance in ("No, ship to B.", None):
            await turn.wait()
            await turn.resume(guidance)
        await turn.wait()
    assert "No, ship to B." in a.requests[-1].user_messages


async def test_a_write_that_a_restored_store_has_forgotten_is_not_said_never_to_have_run(scripted, connect, tmp_path):
    a, store = scripted(call("ship"), "Shipped.", "Hm."), tmp_path / ".headway/store.db"
    async with connect(agent(ship), a=a) as client:
        turn = await client.start("default", "Ship", conversation=client.task_queue)
        await turn.wait()
        copy(store, tmp_path / "old.db")
        await turn.approve()
        await turn.wait()
        copy(tmp_path / "old.db", store)
        await client.run("default", "And?", conversation=client.task_queue)
    assert "may or may not" in a.requests[2].results[0]


@pytest.mark.slow
async def test_a_turn_that_a_restored_store_lacks_says_that_the_store_is_behind(scripted, connect, tmp_path):
    async with connect(agent(ship), a=scripted(call("ship"))) as client:
        copy(store := tmp_path / ".headway/store.db", tmp_path / "old.db")
        turn = await client.start("default", "Go")
        await turn.wait()
        copy(tmp_path / "old.db", store)
        await turn.approve()
        assert "the store is behind" in (await reaches(turn, "BLOCKED")).stop.reason


def copy(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


@pytest.mark.slow
@pytest.mark.parametrize("restart", [False, True])
async def test_a_store_that_is_behind_stops_the_turn_and_says_so(scripted, connect, tmp_path, restart):
    a, store = (
        scripted(call("ship", n=1), call("ship", n=2), call("ship", n=3), "Done."),
        tmp_path / ".headway/store.db",
    )
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(connect(agent(ship), a=a))
        turn = await client.start("default", "Go")
        await turn.wait()
        copy(store, tmp_path / "old.db")
        for _ in range(2):
            await turn.approve()
            await turn.wait()
        copy(store, tmp_path / "new.db")
        if restart:
            await stack.aclose()
            turn = (await stack.enter_async_context(connect(agent(ship), a=a))).turn(turn.turn_id)
        copy(tmp_path / "old.db", store)
        await turn.approve()
        blocked = await turn.wait()
        assert blocked.status == "BLOCKED" and "the store is behind" in blocked.stop.reason
        copy(tmp_path / "new.db", store)
        await turn.resume()
        assert (await turn.wait()).output == "Done." and len(a.requests) == 4


@pytest.mark.parametrize("store", ["an older backup", "another store"])
@pytest.mark.slow
async def test_a_turn_that_the_store_lacks_can_be_cancelled(scripted, connect, tmp_path, store):
    a, own = scripted(call("ship")), tmp_path / ".headway/store.db"
    async with connect(agent(ship), a=a) as client:
        copy(own, tmp_path / "an older backup")
        turn_id = (await client.run("default", "Go")).turn_id
    async with connect(agent(ship), a=a, store=f"sqlite:///{tmp_path / store}") as client:
        await client.turn(turn_id).cancel()
        assert (await asyncio.wait_for(client.turn(turn_id).wait(), 40)).status == "CANCELLED"


@pytest.mark.slow
async def test_a_pooler_in_transaction_mode_will_do(scripted, connect, postgres):
    if not PgBouncer.program():
        missing("PgBouncer")

    def note(n: int) -> str:
        return f"noted {n}"

    a = scripted(lambda request: call("note", n=len(request.results)) if len(request.results) < 6 else "Done.")
    with PgBouncer(postgres) as pooler:
        async with connect(agent(note), a=a, store=pooler.through(postgres.new_database())) as client:
            turns = await asyncio.gather(*(client.run("default", "Go") for _ in range(6)))
    assert [(turn.output, turn.usage.model_requests) for turn in turns] == [("Done.", 7)] * 6
