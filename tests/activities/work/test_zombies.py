"""Workers that freeze, or lose Temporal, and come back. Real signals, and a real cut link."""

import asyncio
import signal
import threading

import pytest

import headway
from headway.testing import call, reply
from tests.rig import Cable, account, agent, eventually, is_well_formed, reaches

pytestmark = pytest.mark.slow

TOOLS = """
@headway.tool
def pay(order: str) -> str:
    with open("payments", "a") as payments:
        print(order, file=payments)
    while not os.path.exists("go"):
        time.sleep(0.05)
    return f"receipt for {order}"

@headway.tool(approval="always")
def ship() -> str:
    return "shipped"
"""
AGENT = 'tools = ["mytools:pay", "mytools:ship"]'


@pytest.fixture
def link(site):
    address = site.environment["TEMPORAL_ADDRESS"]
    with Cable(int(address.rpartition(":")[2])) as cable:
        cable.env = {"TEMPORAL_ADDRESS": cable.through(address)}
        yield cable


@pytest.fixture
def on_postgres(site, postgres):
    site.environment["HEADWAY_STORE"] = postgres.new_database()


async def timed_out(client, turn):
    history = await client.temporal.get_workflow_handle(turn.turn_id).fetch_history()
    return any(event.HasField("activity_task_timed_out_event_attributes") for event in history.events)


async def test_a_write_whose_worker_has_lost_temporal_is_waited_for(scripted, site, link, store_url):
    site.environment["HEADWAY_STORE"] = store_url
    a = scripted(call("pay", order="7"), lambda request: request.results[0])
    site.configure(a, AGENT, tools=TOOLS)
    site.worker(env=link.env)
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await eventually(lambda: site.lines("payments"))
        link.pull()
        site.worker()
        await eventually(lambda: timed_out(client, turn))
        await asyncio.sleep(3)
        assert (await turn.status()).status == "RUNNING"
        site.write("go", "")
        assert (await turn.wait()).output == "receipt for 7"
    assert site.lines("payments") == ["7"]


async def test_a_reply_whose_worker_has_lost_temporal_is_not_paid_for_twice(scripted, site, link):
    go = threading.Event()
    a = scripted(lambda _: go.wait(60) and "The answer.")
    site.configure(a)
    site.worker(env=link.env)
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await eventually(lambda: a.requests)
        link.pull()
        site.worker()
        await eventually(lambda: timed_out(client, turn))
        await asyncio.sleep(3)
        go.set()
        ended = await turn.wait()
    assert (ended.output, ended.usage.model_requests, len(a.requests)) == ("The answer.", 1, 1)


@pytest.mark.usefixtures("on_postgres")
@pytest.mark.parametrize("where", ["top", "sub-agent"])
async def test_a_frozen_workers_receipt_is_kept_and_the_turn_goes_on(scripted, site, where):
    first_steps = [call("payer", task="Pay")] * (where == "sub-agent")
    a = scripted(*first_steps, call("pay", order="7"), "Paid.")
    site.configure(a, f'{AGENT}\nsubagents = ["payer"]', f"[agents.payer]\n{AGENT}", tools=TOOLS)
    frozen = site.worker()
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await eventually(lambda: site.lines("payments"))
        frozen.send_signal(signal.SIGSTOP)
        site.worker()
        assert (await turn.wait()).stop.code == "OUTCOME_UNKNOWN"
        site.write("go", "")
        frozen.send_signal(signal.SIGCONT)
        await reaches(turn, "COMPLETED")
        events = [event async for event in turn.events()]
    assert "receipt for 7" in str(a.requests[-1].messages) and is_well_formed(a.requests[-1])
    assert [event.data["text"] for event in events if event.kind == "late_result"] == ["receipt for 7"]
    assert site.lines("payments") == ["7"]
    if where == "top":
        assert a.requests[-1].results == ["receipt for 7"] and "receipt for 7" in site.run("show", turn.turn_id).stdout


async def test_a_result_that_comes_after_its_turn_has_ended_is_told_in_the_next(scripted, connect):
    go, began = threading.Event(), threading.Event()

    @headway.tool(timeout=0.3)
    def pay() -> str:
        began.set()
        return go.wait(60) and "receipt 7"

    a = scripted(call("pay"), "I take it that it failed.", "Oh.")
    async with connect(agent(pay), a=a) as client:
        turn = await client.start("default", "Pay", conversation=client.task_queue)
        assert (await turn.wait()).stop.code == "OUTCOME_UNKNOWN"
        await turn.resume("It did not happen.")
        await turn.wait()
        go.set()

        async def shown():
            return (await account(client, turn)).calls[0].result == "receipt 7"

        await eventually(shown, 10)
        await client.run("default", "And now?", conversation=client.task_queue)
    assert "receipt 7" in a.requests[2].user_messages[-2] and is_well_formed(a.requests[2])


async def test_what_a_tool_returns_once_told_to_stop_is_not_taken_for_its_outcome(scripted, connect):
    returned = threading.Event()

    @headway.tool(timeout=0.3)
    def pay(call: headway.Call) -> None:
        call.cancelled.wait(60)
        returned.set()

    async with connect(agent(pay), a=scripted(call("pay"), "Paid.")) as client:
        turn = await client.start("default", "Pay")
        await turn.wait()
        await asyncio.sleep(1)
        assert returned.is_set() and (await turn.status()).stop.code == "OUTCOME_UNKNOWN"


DAWDLING_HOOK = """
class Dawdle(headway.Hooks):
    def before_request(self, run, model):
        if model == "a/m" and os.path.exists("asked"):
            raise headway.Refused("not this one")
        open("asked", "w").close()
        while model == "a/m" and not os.path.exists("go"):
            time.sleep(0.05)
"""


async def test_a_request_that_its_turn_has_gone_past_is_not_sent_late(scripted, site, link):
    go = threading.Event()
    a = scripted(lambda request: go.wait(60) and f"From {request.model}.")
    site.configure(a, 'hooks = ["mytools:Dawdle"]', tools=DAWDLING_HOOK)
    site.write("headway.toml", (site.folder / "headway.toml").read_text().replace('"a/m"', '"a/m", "a/next"'))
    site.worker(env=link.env)
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await eventually((site.folder / "asked").exists)
        link.pull()
        site.worker()
        await eventually(lambda: a.requests)
        site.write("go", "")
        await asyncio.sleep(3)
        go.set()
        ended = await turn.wait()
    assert (ended.output, [request.model for request in a.requests]) == ("From next.", ["next"])


@pytest.mark.usefixtures("on_postgres")
async def test_a_worker_that_thaws_cannot_reopen_a_finished_turn(scripted, site):
    site.configure(scripted(call("ship"), "Shipped."), AGENT, tools=TOOLS)
    frozen = site.worker()
    async with site.connect() as client:
        turn = await client.start("default", "Go", conversation=client.task_queue, message_id="m")
        (pending,) = (await turn.wait()).pending
        await asyncio.sleep(0.5)  # It polls again, and so is handed the approval while it is frozen.
        frozen.send_signal(signal.SIGSTOP)
        await client.temporal.get_workflow_handle(turn.turn_id).signal("approve", {"call_id": pending.id})
        site.worker()
        await reaches(turn, "COMPLETED")
        frozen.send_signal(signal.SIGCONT)
        await asyncio.sleep(3)
        statuses = [event.data["status"] async for event in turn.events() if event.kind == "status"]
        request = {"message": "Go", "conversation_id": client.task_queue, "message_id": "m"}
        again = await client.temporal.execute_workflow(
            "AgentTurn", request, id=f"{turn.turn_id}-2", task_queue=client.task_queue
        )
    assert (again["status"], again["output"], statuses[-1]) == ("COMPLETED", "Shipped.", "COMPLETED")


async def test_a_reply_to_a_cancelled_turn_never_enters_the_transcript(scripted, site, link):
    go, conversation = threading.Event(), site.environment["HEADWAY_TASK_QUEUE"]
    a = scripted(lambda _: go.wait(60) and reply("A stale answer."), "Second answer.", "Third answer.")
    site.configure(a)
    cut_off = site.worker(env=link.env)
    async with site.connect() as client:
        first = await client.start("default", "one", conversation=conversation)
        await eventually(lambda: a.requests)
        link.pull()
        site.worker()
        await first.cancel()
        assert (await first.wait()).status == "CANCELLED"
        await client.run("default", "two", conversation=conversation)
        go.set()
        await eventually(lambda: "request_id" in cut_off.log.read_text())
        await client.run("default", "three", conversation=conversation)
    assert "stale" not in str(a.requests[2].messages) and "Second answer." in str(a.requests[2].messages)


FREEZE_BEFORE_ENDING = """
import signal
from headway._store.ledger import Ledger

if os.environ.get("FREEZE"):
    close_turn = Ledger.close_turn

    async def freeze_first(*arguments):
        open("frozen", "w").close()
        os.kill(os.getpid(), signal.SIGSTOP)
        try:
            return await close_turn(*arguments)
        finally:
            open("tried", "w").close()

    Ledger.close_turn = freeze_first
"""


@pytest.mark.usefixtures("on_postgres")
async def test_a_worker_that_thaws_cannot_end_a_turn_that_has_taken_a_message_since(scripted, site):
    a = scripted("The old answer.", call("pay", order="7"), "Paid.")
    site.configure(a, AGENT, tools=TOOLS + FREEZE_BEFORE_ENDING)
    frozen = site.worker(env={"FREEZE": "1"})
    async with site.connect() as client:
        turn = await client.start("default", "Go")
        await eventually((site.folder / "frozen").exists)
        await turn.steer("Pay order 7 too.")
        site.worker()
        await eventually(lambda: site.lines("payments"))
        frozen.send_signal(signal.SIGCONT)
        await eventually((site.folder / "tried").exists)
        frozen.kill()
        site.write("go", "")
        ended = await turn.wait()
    assert (ended.status, ended.output, site.lines("payments")) == ("COMPLETED", "Paid.", ["7"])


@pytest.mark.usefixtures("on_postgres")
async def test_a_worker_that_thaws_cannot_cancel_a_turn_that_has_been_resumed_since(scripted, site):
    a = scripted(call("mark_blocked", reason="Stuck"), call("pay", order="7"), "Paid.")
    site.configure(a, AGENT, tools=TOOLS + FREEZE_BEFORE_ENDING)
    frozen = site.worker(env={"FREEZE": "1"})
    async with site.connect() as client:
        turn = await client.start("default", "Go", conversation=client.task_queue)
        await turn.wait()
        await client.start("default", "A newer message", conversation=client.task_queue)
        await eventually((site.folder / "frozen").exists)
        await turn.resume("Pay it.")
        site.worker()
        await eventually(lambda: site.lines("payments"))
        frozen.send_signal(signal.SIGCONT)
        await eventually((site.folder / "tried").exists)
        frozen.kill()
        site.write("go", "")
        ended = await turn.wait()
    assert (ended.status, ended.output, site.lines("payments")) == ("COMPLETED", "Paid.", ["7"])


DIE_AFTER_ENDING = """
from headway._store.ledger import Ledger

if os.environ.get("DIE"):
    close_turn = Ledger.close_turn

    async def die_afterwards(*arguments):
        await close_turn(*arguments)
        os._exit(1)

    Ledger.close_turn = die_afterwards
"""


async def test_a_conversation_is_not_deleted_until_temporal_has_its_last_answer(scripted, site):
    site.configure(scripted("The answer."), AGENT, tools=TOOLS + DIE_AFTER_ENDING)
    dying = site.worker(env={"DIE": "1"})
    async with site.connect() as client:
        turn = await client.start("default", "Go", conversation=client.task_queue)
        await asyncio.to_thread(dying.wait, 60)
        with pytest.raises(headway.Conflict):
            await client.delete(client.task_queue)
        assert site.json("delete", "--older-than", "0") == {"deleted": []}
        site.worker()
        assert (await turn.wait()).output == "The answer."
        await client.delete(client.task_queue)
