"""A conversation's turns run in the order that they were sent."""

import uuid
from datetime import timedelta

import pytest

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
