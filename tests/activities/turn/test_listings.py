"""Turns do not depend on Temporal's listings, which may be seconds behind, rationed or down."""

import itertools
from contextlib import AsyncExitStack

import pytest
from temporalio.api.workflowservice.v1 import CountWorkflowExecutionsRequest
from temporalio.service import RPCError, RPCStatusCode

from tests.driving import echo, output_of, start_plainly, stop
from tests.rig import eventually

pytestmark = pytest.mark.slow

SENDERS = ["headway's client", "headway's client without the store", "plain Temporal"]


def connect_as(site, sender):
    return site.connect() if sender == "headway's client" else site.connect(home=site.folder / "another-machine")


async def send(client, sender, text, conversation):
    if sender == "plain Temporal":
        return await start_plainly(client, text, conversation_id=conversation)
    return await client.start("default", text, conversation=conversation)


@pytest.mark.parametrize("sender", SENDERS)
async def test_a_healthy_chat_makes_no_visibility_call(scripted, own_server, sender):
    site = own_server()
    site.configure(scripted(echo))
    site.worker()
    async with connect_as(site, sender) as client:
        await output_of(await send(client, sender, "warm-up", "first"))
        before = await site.metrics.calls(client)
        for text in "123":
            output = await output_of(await send(client, sender, text, "second"))
        made = await site.metrics.calls(client) - before
    assert output == "1 2 3"
    assert made["StartWorkflowExecution"] == 3
    assert {name: count for name, count in made.items() if name.endswith("WorkflowExecutions")} == {}


@pytest.fixture
async def unlisted(scripted, own_server):
    """A project whose server refuses every visibility call."""
    site = own_server("frontend.namespaceRPS.visibility=0")
    site.configure(scripted(echo))
    async with site.connect() as client:

        async def is_refused():
            request = CountWorkflowExecutionsRequest(namespace="default")
            try:
                await client.temporal.workflow_service.count_workflow_executions(request, retry=False)
            except RPCError as error:
                return error.status is RPCStatusCode.RESOURCE_EXHAUSTED
            return False

        await eventually(is_refused)  # The limiter begins with a small allowance.
    return site


@pytest.mark.parametrize("sender", SENDERS)
async def test_a_backlog_and_new_messages_complete_while_listings_are_down(unlisted, sender):
    async with connect_as(unlisted, sender) as client:
        backlog = [await send(client, sender, text, "chat") for text in "123"]
        unlisted.worker()
        for turn in backlog:
            await output_of(turn)
        said = (await output_of(await send(client, sender, "4", "chat"))).split()
    if sender == "plain Temporal":
        said.sort()  # Only listings could tell the order of these messages.
    assert said == ["1", "2", "3", "4"]


async def test_a_backlog_from_several_clients_keeps_its_order_while_listings_are_down(unlisted):
    await stop(unlisted.worker())  # It makes the store.
    async with AsyncExitStack() as stack:
        clients = itertools.cycle([await stack.enter_async_context(unlisted.connect()) for _ in range(3)])
        last_turns = []
        for conversation in range(8):
            for text in "12345":
                turn = await next(clients).start("default", text, conversation=f"chat-{conversation}")
            last_turns.append(turn)
        unlisted.worker()
        unlisted.worker()
        assert [await output_of(turn, 45) for turn in last_turns] == ["1 2 3 4 5"] * len(last_turns)
