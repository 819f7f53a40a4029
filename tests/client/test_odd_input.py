"""Odd input either works or is refused plainly. It never gives a raw error, a terminated workflow or INTERNAL_ERROR."""

import asyncio
import json
import math
import uuid
from functools import partial

import pytest
from temporalio.client import WorkflowExecutionStatus

import headway
from headway.testing import call
from tests.driving import picture, settled
from tests.rig import agent

HALF_AN_EMOJI = "\ud83d"


def nested(depth):
    value = "bottom"
    for _ in range(depth):
        value = {"a": value}
    return value


ODD_VALUES = {
    "None": None,
    "True": True,
    "-1": -1,
    "1.5": 1.5,
    "10**30": 10**30,
    "10**400": 10**400,
    "nan": math.nan,
    "inf": math.inf,
    "''": "",
    "'3'": "3",
    "bytes": b"\xff",
    "[1]": [1],
    "{1: 2}": {1: 2},
    "an object": object(),
    "NUL": "a\0b",
    "half an emoji": HALF_AN_EMOJI,
    "255 emoji": "😀" * 255,
    "3 MB of text": "x" * 3_000_000,
    "300 deep": nested(300),
}


async def problem_with(client, attempt, refusals=headway.InvalidInput):
    """What went wrong with an attempt, or None if it worked or was refused plainly."""
    try:
        async with asyncio.timeout(15):
            result = await attempt()
            if isinstance(result, headway.TurnHandle):
                result = await result.wait()
    except refusals:
        return None
    except Exception as error:
        return ascii(f"{type(error).__name__}: {error}")[:200]
    if isinstance(result, headway.Turn) and result.stop:
        described = await client.temporal.get_workflow_handle(result.turn_id).describe()
        if result.stop.code == "INTERNAL_ERROR" or described.status is WorkflowExecutionStatus.TERMINATED:
            return ascii(f"{result.status} with {result.stop.code}: {result.stop.reason}")[:200]
    return None


async def problems_with_odd_values(client, attempt, names):
    """Calls `attempt` with one odd keyword argument at a time, and gives a line for each argument that goes wrong."""
    refusals = (headway.InvalidInput, headway.NotFound, headway.Conflict)  # An odd name may be unknown, or taken.
    lines = []
    for name in names:
        problems = {}
        for label, value in ODD_VALUES.items():
            if (name, label) == ("since", "3 MB of text"):
                continue  # Code that multiplies it by the seconds in a day would ask for 260 GB.
            problem = await problem_with(client, partial(attempt, **{name: value}), refusals)
            if problem:
                problems[label] = problem
        if problems:
            lines.append(f"{name} as {', '.join(problems)}. The last gave {list(problems.values())[-1]}")
    return lines


async def all_events(turn, **options):
    return [event async for event in turn.events(**options)]


@pytest.fixture
async def client(scripted, connect):
    async with connect(agent(), a=scripted("Done.")) as connected:
        yield connected


async def test_an_event_number_given_as_text_works_or_is_refused(scripted, connect, store_url):
    """A web framework gives `Last-Event-ID` as text."""
    async with connect(agent(), a=scripted("Done."), store=store_url) as client:
        turn = await client.start("default", "Go")
        assert await problem_with(client, lambda: all_events(turn, after="3")) is None
        assert {event.number for event in await all_events(turn, after=3)} == {
            event.number for event in await all_events(turn) if event.number > 3
        }


def test_a_file_whose_name_begins_with_a_tilde_is_read_or_refused(tmp_path):
    data = picture(1).data
    (tmp_path / "~scan.png").write_bytes(data)
    try:
        assert headway.File.from_path("~scan.png").data == data
    except headway.InvalidInput as refusal:
        assert "~scan.png" in str(refusal)


def test_a_tilde_alone_still_means_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "scan.png").write_bytes(picture(1).data)
    assert headway.File.from_path("~/scan.png").name == "scan.png"


@pytest.mark.parametrize("written_as", ["escaped JSON", "an object"])
async def test_imported_arguments_with_half_an_emoji_work_or_are_refused(client, written_as):
    arguments = {"text": HALF_AN_EMOJI}
    function = {"name": "note", "arguments": json.dumps(arguments) if written_as == "escaped JSON" else arguments}
    messages = [
        {"role": "user", "content": "Take a note"},
        {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "1", "content": "noted"},
    ]

    async def import_and_go_on():
        await client.import_messages("default", client.task_queue, messages)
        await client.messages(client.task_queue)
        return await client.run("default", "Go on", conversation=client.task_queue)

    assert await problem_with(client, import_and_go_on) is None


@pytest.mark.parametrize("argument", ["conversation", "message_id"])
async def test_an_id_of_255_emoji_works_or_is_refused(client, argument):
    assert await problem_with(client, lambda: client.run("default", "Go", **{argument: "😀" * 255})) is None


async def test_a_context_300_deep_works_or_is_refused(client):
    assert await problem_with(client, lambda: client.run("default", "Go", context=nested(300))) is None


async def test_usage_since_nan_works_or_is_refused(client):
    assert await problem_with(client, lambda: client.usage(since=math.nan)) is None


async def test_unusual_but_reasonable_input_works(client):
    conversation = f"{uuid.uuid4().hex} 注文 😀"
    turn = await client.run("default", "Go 😀", conversation=conversation, context=nested(20))
    assert (turn.output, turn.conversation_id) == ("Done.", conversation)
    assert [row.model_requests for row in await client.usage(since=0.5)] == [1]


@pytest.mark.slow
async def test_start_takes_odd_arguments(client):
    def start(agent="default", message="Go", label="ops", max_steps=5, file_name="scan.png", **options):
        usual = {"labels": {"team": label}, "limits": {"max_steps": max_steps}, "files": [picture(1, name=file_name)]}
        return client.start(agent, message, **(usual | options))

    names = ["agent", "message", "conversation", "message_id", "context", "models", "files", "file_name"]
    names += ["labels", "label", "budget", "limits", "max_steps", "if_busy"]
    problems = await problems_with_odd_values(client, start, names)
    assert not problems, "\n".join(problems)


def usual_calls(client, turn):
    """The methods that need no open turn, each with arguments that work."""
    conversation = turn.conversation_id
    said = [{"role": "user", "content": "Hello"}]

    async def events(turn_id, **options):
        return await all_events(client.turn(turn_id), **options)

    async def from_path(path):
        return headway.File.from_path(path)

    return {
        "events": (events, {"turn_id": turn.turn_id, "after": 0}),
        "show": (client.show, {"turn_id": turn.turn_id}),
        "turns": (client.turns, {"status": None, "agent": None, "conversation": conversation, "limit": 5, "offset": 0}),
        "messages": (client.messages, {"conversation": conversation, "limit": 5, "offset": 0}),
        "usage": (client.usage, {"by": "agent", "since": 1}),
        "set_budget": (client.set_budget, {"name": "ops", "max_cost_usd": 1, "max_total_tokens": 1000}),
        "budget": (client.budget, {"name": "ops"}),
        "import_messages": (client.import_messages, {"agent": "default", "conversation": "new", "messages": said}),
        "delete": (client.delete, {"conversation": "new"}),
        "File.from_path": (from_path, {"path": "scan.png"}),
    }


@pytest.mark.slow
async def test_the_methods_that_use_the_store_take_odd_arguments(scripted, connect, store_url):
    problems = []
    async with connect(agent(), a=scripted("Done."), store=store_url) as client:
        turn = await client.run("default", "Go")
        for name, (method, usual) in usual_calls(client, turn).items():
            found = await problems_with_odd_values(client, partial(method, **usual), usual)
            problems += [f"{name}: {line}" for line in found]
    assert not problems, "\n".join(problems)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "tool", "usual"),
    [
        ("resume", "check", {"guidance": "Go on", "model": None, "limits": None}),
        ("escalate", "check", {"reason": "Help"}),
        ("cancel", "check", {"reason": "Stop"}),
        ("steer", "ship", {"message": "Wait", "message_id": None}),
        ("approve", "ship", {"call_id": None, "arguments": None, "by": "ann", "reason": "Fine"}),
        ("deny", "ship", {"call_id": None, "reason": "No"}),
        ("answer", "ask_user", {"text": "Blue", "question_id": None}),
    ],
)
async def test_decisions_take_odd_arguments(scripted, connect, method, tool, usual):
    def check(question: str) -> str:
        raise headway.Blocked("the account is frozen")

    @headway.tool(approval="always")
    def ship(question: str) -> str:
        return "shipped"

    provider = scripted(lambda request: "Done." if request.results else call(tool, question="Which colour?"))
    async with connect(agent(check, ship, "ask_user"), a=provider) as client:
        waiting = []

        async def decide(**odd):
            """A turn is used again for as long as its decisions are refused, which saves most of the test's time."""
            if not waiting:
                waiting.append(await client.start("default", "Go"))
                await settled(waiting[0])
            await getattr(waiting[0], method)(**(usual | odd))
            return waiting.pop()

        problems = []
        for name in usual:
            problems += await problems_with_odd_values(client, decide, [name])
            problem = await problem_with(client, decide, refusals=())
            if problem:
                problems.append(f"after odd values of {name} were refused, the usual decision gave {problem}")
            waiting.clear()
    assert not problems, "\n".join(problems)
