"""A conversation's turns run in the order that they were sent."""

import json
import sqlite3
import uuid
from contextlib import closing
from datetime import timedelta

import pytest

import headway
from headway.activities.turn import order
from tests.rig import Cable, agent, eventually, histories


def echo(request):
    return " ".join(request.user_messages)


@pytest.mark.parametrize("sender", ["one client", "plain Temporal"])
@pytest.mark.slow
async def test_a_backlog_keeps_every_conversations_order(scripted, site, sender):
    site.configure(scripted(echo))
    async with site.connect() as client:

        async def send(conversation, text):
            if sender == "one client":
                return await client.start("default", text, conversation=conversation)
            request = {"message": text, "conversation_id": conversation}
            started = await client.temporal.start_workflow(
                "AgentTurn", request, id=uuid.uuid4().hex, task_queue=client.task_queue
            )
            return client.turn(started.id)

        async def send_three(conversation):
            return [await send(conversation, text) for text in "123"][-1]

        last = [await send_three(uuid.uuid4().hex) for _ in range(100)]
        site.worker()
        site.worker()
        assert [(await turn.wait()).output for turn in last] == ["1 2 3"] * len(last)


@pytest.mark.slow
async def test_a_message_sent_in_a_store_outage_stays_ahead_of_one_sent_after(scripted, connect, postgres):
    conversation = uuid.uuid4().hex
    with Cable(postgres.port) as cable:
        async with connect(agent(), a=scripted(echo), store=cable.through(postgres.new_database())) as client:
            cable.pull()
            first = await client.start("default", "first", conversation=conversation)

            async def waits_long():
                (history,) = await histories(client, first.turn_id)
                return any(e.timer_started_event_attributes.start_to_fire_timeout.seconds >= 8 for e in history.events)

            await eventually(waits_long)
            cable.plug()
            request = {"message": "second", "conversation_id": conversation}
            second = await client.temporal.start_workflow(
                "AgentTurn", request, id=conversation, task_queue=client.task_queue
            )
            assert (await client.run("default", "other", conversation=f"{conversation}-2")).output == "other"
            assert (await second.result())["output"] == "first second"


async def test_an_earlier_message_that_is_refused_or_put_off_holds_no_one_up(scripted, connect):
    conversation = uuid.uuid4().hex
    async with connect(agent(), a=scripted(echo)) as client:
        for request, delay in (
            ({"agent": "nobody", "message": "x"}, None),
            ({"message": "tomorrow"}, timedelta(days=1)),
        ):
            request |= {"conversation_id": conversation}
            options = {"id": uuid.uuid4().hex, "task_queue": client.task_queue, "start_delay": delay}
            await client.temporal.start_workflow("AgentTurn", request, **options)
        assert (await client.run("default", "now", conversation=conversation)).output == "now"


def stored(folder, turn_id):
    with closing(sqlite3.connect(folder / ".headway/store.db")) as store:
        row = store.execute("SELECT phase, view FROM headway_turns WHERE id = ?", [turn_id]).fetchone()
    return row and (row[0], json.loads(row[1])["status"])


class Picky(headway.Hooks):
    def on_message(self, turn, text):
        if text == "rude":
            raise headway.Blocked("against policy")
        return text


@pytest.mark.parametrize("end", ["cancel", "Temporal's cancel", "on_stuck", "a newer message"])
async def test_a_turn_that_ends_before_it_is_admitted_gives_up_its_place(scripted, connect, tmp_path, end):
    on_stuck, status = ("fail", "FAILED") if end == "on_stuck" else ("block", "CANCELLED")
    async with connect(agent(hooks=[Picky()], on_stuck=on_stuck), a=scripted(echo)) as client:
        refused = await client.run("default", "rude")
        turn = client.turn(refused.turn_id)
        if end == "cancel":
            await turn.cancel()
        elif end == "Temporal's cancel":
            await client.temporal.get_workflow_handle(turn.turn_id).cancel()
        elif end == "a newer message":
            assert (await client.run("default", "kind", conversation=refused.conversation_id)).output == "kind"
        await eventually(lambda: stored(tmp_path, turn.turn_id) == ("ended", status), 20)
        assert (ended := await turn.wait()).status == status
        assert ended.stop.code == ("SUPERSEDED" if end == "a newer message" else "HOOK_BLOCKED")


async def test_a_turn_that_is_cancelled_half_opened_ends_in_the_store_too(scripted, connect, tmp_path, monkeypatch):
    async def times_out(*_):
        raise headway.Unavailable("Temporal does not answer")

    monkeypatch.setattr(order, "_ahead_of", times_out)
    async with connect(agent(), a=scripted()) as client:
        turn = await client.start("default", "Go", conversation=(conversation := uuid.uuid4().hex))
        await turn.cancel()
        ended = await turn.wait()
    assert (ended.status, ended.agent, ended.conversation_id) == ("CANCELLED", "default", conversation)
    assert stored(tmp_path, turn.turn_id) == ("ended", "CANCELLED")


async def test_a_refused_reuse_of_a_workflow_id_leaves_the_first_turn_as_it_ended(scripted, connect, tmp_path):
    async with connect(agent(), a=scripted(echo)) as client:
        first = await client.run("default", "first")
        await client.temporal.get_workflow_handle(first.turn_id).result()
        await client.temporal.start_workflow(
            "AgentTurn", {"message": "other"}, id=first.turn_id, task_queue=client.task_queue
        )
        assert (await client.turn(first.turn_id).wait()).stop.code == "INVALID_INPUT"
    assert stored(tmp_path, first.turn_id) == ("ended", "COMPLETED")
