"""A person's decision applies to the stop that they saw, and to no later one."""

import asyncio
import signal

import pytest
from temporalio.client import WorkflowUpdateFailedError

import headway
from headway.testing import call
from tests.driving import output_of, settled, stop
from tests.rig import agent, eventually


def pay_until_sure(request):
    """The turn stops at `check`, and again at its first payment. If that stop is cleared, it pays a second time."""
    steps = [call("check"), call("pay", attempt=1), call("pay", attempt=2), "Paid."]
    return steps[len(request.results)]


@pytest.fixture
def payments():
    return []


@pytest.fixture
async def client(scripted, connect, payments):
    def check() -> str:
        raise headway.Blocked("the account is frozen")

    def pay(attempt: int) -> str:
        payments.append(attempt)
        if attempt == 1:
            raise headway.OutcomeUnknown("the bank did not answer")
        return "paid"

    async with connect(agent(check, pay), a=scripted(pay_until_sure)) as connected:
        yield connected


async def move_to_the_next_stop(turn):
    """Another person resumes the turn, and its payment's outcome is then unknown."""
    assert (await settled(turn)).stop.code == "TOOL_BLOCKED"
    await turn.resume()
    stopped = await settled(turn)
    assert stopped.stop.code == "OUTCOME_UNKNOWN"
    return stopped


async def look(turn, how):
    if how == "events":
        assert [event async for event in turn.events()]
    else:
        await getattr(turn, how)()


@pytest.mark.parametrize("how", ["wait", "status", "events"])
@pytest.mark.slow
async def test_resume_does_not_clear_a_stop_that_its_handle_has_not_shown(client, payments, how):
    turn = await client.start("default", "Pay")
    await settled(turn)
    stale = client.turn(turn.turn_id)
    await look(stale, how)
    await move_to_the_next_stop(turn)
    with pytest.raises(headway.Conflict):
        await stale.resume("The account is open again.")
    assert (await settled(turn)).stop.code == "OUTCOME_UNKNOWN"
    assert payments == [1]

    await look(stale, how)
    await stale.resume("I checked, and the payment did not happen.")
    assert await output_of(stale) == "Paid."
    assert payments == [1, 2]


async def test_a_handle_that_has_shown_nothing_resumes_the_present_stop(client):
    turn = await client.start("default", "Pay")
    await move_to_the_next_stop(turn)
    await client.turn(turn.turn_id).resume()
    assert await output_of(turn) == "Paid."


@pytest.mark.slow
async def test_resuming_a_turn_that_is_no_longer_stopped_does_nothing(client, payments):
    turn = await client.start("default", "Pay")
    await move_to_the_next_stop(turn)
    late = client.turn(turn.turn_id)
    await late.status()
    await turn.resume()
    await output_of(turn)
    await late.resume()
    assert await output_of(late) == "Paid."
    assert payments == [1, 2]


@pytest.mark.slow
async def test_a_resume_signal_counts_only_if_it_names_the_present_revision(client, payments):
    turn = await client.start("default", "Pay")
    workflow = client.temporal.get_workflow_handle(turn.turn_id)
    first = await settled(turn)
    second = await move_to_the_next_stop(turn)
    await workflow.signal("resume", {"revision": first.revision})
    after = await settled(turn)
    assert (after.status, after.stop.code, payments) == ("BLOCKED", "OUTCOME_UNKNOWN", [1])

    await workflow.signal("resume", {"revision": second.revision})
    assert await output_of(turn) == "Paid."


async def test_a_resume_update_that_names_an_old_revision_is_refused(client, payments):
    turn = await client.start("default", "Pay")
    workflow = client.temporal.get_workflow_handle(turn.turn_id)
    first = await settled(turn)
    second = await move_to_the_next_stop(turn)
    with pytest.raises(WorkflowUpdateFailedError) as refused:
        await workflow.execute_update("resume", {"revision": first.revision})
    assert refused.value.cause.type == "Conflict"
    assert payments == [1]

    assert await workflow.execute_update("resume", {"revision": second.revision}) is True
    assert await output_of(turn) == "Paid."


TOOLS = """
def check() -> str:
    raise headway.Blocked("the account is frozen")

def pay(call: headway.Call, attempt: int) -> str:
    with open(f"payments-{call.turn_id}", "a") as payments:
        print(attempt, file=payments)
    if attempt == 1:
        raise headway.OutcomeUnknown("the bank did not answer")
    return "paid"
"""


@pytest.mark.slow
@pytest.mark.parametrize("command", ["resume", "cancel"])
async def test_a_sweep_leaves_alone_a_turn_that_changed_after_it_was_listed(scripted, own_server, command):
    site = own_server()
    site.configure(scripted(pay_until_sure), 'tools = ["mytools:check", "mytools:pay"]', tools=TOOLS)
    worker = site.worker()
    async with site.connect() as client:
        turns = [await client.start("default", "Pay") for _ in range(3)]
        for turn in turns:
            await settled(turn)

        async def signalled():
            found = []
            for turn in turns:
                history = await client.temporal.get_workflow_handle(turn.turn_id).fetch_history()
                names = [event.workflow_execution_signaled_event_attributes.signal_name for event in history.events]
                if command in names:
                    found.append(turn)
            return found

        # A sweep begins with one turn and waits for it. With no worker up, that leaves time to freeze the sweep.
        await stop(worker)
        sweep = site.spawn(command, "--all", "--code", "TOOL_BLOCKED")
        (first,) = await eventually(signalled)
        sweep.send_signal(signal.SIGSTOP)
        site.worker()
        changed, unchanged = [turn for turn in turns if turn is not first]
        await move_to_the_next_stop(changed)
        sweep.send_signal(signal.SIGCONT)
        _, errors = await asyncio.to_thread(sweep.communicate, timeout=60)

        left = await settled(changed)
        assert (left.status, site.lines(f"payments-{changed.turn_id}")) == ("BLOCKED", ["1"])
        for turn in (first, unchanged):
            swept = await settled(turn)
            if command == "cancel":
                assert swept.status == "CANCELLED"
            else:
                assert swept.stop.code == "OUTCOME_UNKNOWN"
    assert sweep.returncode == 0, errors
