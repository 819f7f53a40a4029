"""One tool's failures, or one sub-agent's calls, are not held against another."""

import json

import pytest

from headway._hooks import events, programs
from headway.testing import call
from tests.policies.detector.test_detector import kinds
from tests.policies.test_policies import CLEAN
from tests.rig import agent


@pytest.mark.slow
async def test_a_warning_from_earlier_turns_goes_only_to_the_tool_that_failed(scripted, connect):
    def charge(n: int) -> str:
        raise LookupError(f"gateway {n} is down")

    def greet() -> str:
        return "Hello."

    a = scripted("Unused.")
    async with connect(agent(charge, greet), a=a) as client:
        for n in range(4):
            a.play(call("charge", n=n), "Sorry.")
            await client.run("default", "Pay")
        a.play(call("greet"), call("charge", n=9), "Done.")
        await client.run("default", "Go")
    greeted, charged = a.requests[-1].results
    assert greeted == "Hello." and "In earlier turns charge calls failed 4 times out of 4" in charged


@pytest.mark.parametrize("failures", [3, 5])
def test_within_a_turn_another_tool_is_neither_warned_nor_refused(failures):
    run = [("charge", {"n": n}, f"!gateway {n} is down", "write") for n in range(failures)]
    assert kinds([*run, ("greet", {}, "Hello.", "write")])[-1] == "allow"
    assert kinds([*run, ("charge", {"n": 9}, "Paid.", "write")])[-1] != "allow"


@pytest.fixture
def gemini(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADWAY_HOME", str(tmp_path / "home"))

    def send(name, tool, arguments, session="s", **fields):
        event = {"session_id": session, "hook_event_name": name, "tool_name": tool, "tool_input": arguments, **fields}
        return events._answer(programs.BY_NAME["gemini-cli"], event | {"cwd": str(tmp_path)}, shadow=False)

    return send


def read(gemini):
    """Gives whether the read was let through."""
    if gemini("BeforeTool", "read_file", {"file_path": "a"}):
        return False
    gemini("AfterTool", "read_file", {"file_path": "a"}, tool_response={"llmContent": CLEAN})
    return True


def test_each_of_gemini_clis_sub_agents_may_read_one_file_and_a_loop_among_them_is_still_denied(gemini):
    for n in range(6):
        gemini("BeforeTool", "invoke_agent", {"prompt": n})
    assert [read(gemini) for _ in range(19)] == [True] * 18 + [False]


def test_gemini_clis_main_agent_has_the_usual_tries_once_its_sub_agents_have_ended(gemini):
    for name in ("BeforeTool", "AfterTool"):
        for n in range(6):
            gemini(name, "invoke_agent", {"prompt": n}, tool_response={"llmContent": f"Report {n}"})
    assert [read(gemini) for _ in range(4)] == [True] * 3 + [False]


def test_the_hook_warns_only_the_tool_that_failed_in_other_sessions(gemini):
    for n in range(4):
        gemini("AfterTool", "charge", {}, session=str(n), tool_response={"error": "down"})
    said = {}
    for tool in ("greet", "charge"):
        gemini("BeforeTool", tool, {})
        said[tool] = json.dumps(gemini("AfterTool", tool, {}, tool_response={"llmContent": tool}))
    assert said["greet"] == "{}" and "charge calls failed 4 times" in said["charge"]
