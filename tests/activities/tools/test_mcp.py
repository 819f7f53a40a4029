"""MCP follows its specification, and one odd tool never disables an agent."""

import sys
from pathlib import Path

import pytest

import headway
from headway.testing import call, error
from tests.activities.tools.tenant_server import SIGN_IN
from tests.rig import agent


def odd_server(fillers=1, **more):
    return {
        "mcp": {
            "odd": {
                "command": [sys.executable, str(Path(__file__).with_name("odd_mcp_server.py")), str(fillers)],
                **more,
            }
        }
    }


@pytest.mark.slow
async def test_odd_tools_are_adapted_and_can_all_be_called(scripted, connect):
    def dotted(request):
        return call(next(name for name in request.tools if name.startswith("a_b_")))

    asked = [
        call("bare"),
        call("either", b="2"),
        call("letters", word="λέξη"),
        call("letters", word="1"),
        call("broken", x=1),
    ]
    asked += [call("typeless"), call("a_b"), dotted, call("_3d"), call("filler_0"), call("structured"), call("unlock")]
    a = scripted(*asked, call("unlocked"), call("picture"), "Done.")
    async with connect(agent("mcp:odd"), a=a, config=odd_server()) as client:
        assert (await client.run("default", "Go")).output == "Done."
    results = [result.split("\n\n")[0] for result in a.requests[-1].results]
    assert "does not match" in results.pop(3) and results[:-1] == [
        *(
            "bare {}",
            "either {'b': 2}",
            "letters {'word': 'λέξη'}",
            "broken {'x': 1}",
            "typeless {}",
            "a_b {}",
            "a.b {}",
        ),
        *("3d {}", "filler_0 {}", 'Found one.\n{"id": 7}', "unlock {}", "unlocked {}"),
    ]
    assert (
        "data:image/png" in str(a.requests[-1].messages) and "Ids are numbers." in a.requests[0].messages[0]["content"]
    )
    assert "unlocked" in a.requests[-2].tools and "unlocked" not in a.requests[0].tools


@pytest.mark.slow
async def test_tools_past_a_providers_limit_are_left_out_and_can_be_chosen(scripted, connect, caplog):
    a = scripted()
    for config in (odd_server(200), odd_server(200, include=["filler_19*", "bare"], exclude=["filler_19?"])):
        async with connect(agent("read_file", "mcp:odd", control_tools="always"), a=a, config=config) as client:
            assert (await client.run("default", "Go")).output == "ok"
    assert len(a.requests[0].tools) == 128 and "left out" in caplog.text
    assert a.requests[1].tools[:4] == ["read_file", "bare", "filler_19", "explain_retry"]


async def test_a_server_that_refuses_the_credentials_says_so(scripted, connect):
    gate = scripted(error(401, "No."), strict=False)
    async with connect(agent("mcp:x"), a=scripted(), config={"mcp": {"x": {"url": gate.url}}}) as client:
        assert "HTTP 401" in (reason := (await client.run("default", "Go")).stop.reason) and "headers" in reason


async def test_an_answer_that_breaks_the_specification_is_still_an_answer(scripted, connect):
    a = scripted(call("no_content"), "Done.")
    async with connect(agent("mcp:odd"), a=a, config=odd_server()) as client:
        assert (await client.run("default", "Go")).output == "Done."
    assert '{"id": 8}' in a.requests[1].results[0]


async def test_tools_are_not_listed_again_for_a_call(scripted, connect, server):
    a = scripted(*(call("whoami", n=n) for n in range(3)), "Done.")
    async with connect(agent("mcp:x"), a=a, config={"mcp": {"x": {"url": server.url}}}) as client:
        assert (await client.run("default", "Go")).output == "Done."
    methods = [method for _, _, method in server.asked]
    assert (methods.count("tools/list"), methods.count("tools/call")) == (1, 3)


@pytest.mark.slow
async def test_a_change_that_the_newest_protocol_announces_is_heard(scripted, connect):
    a = scripted(call("lists"), call("unlock"), call("lists", n=1), call("unlocked"), call("lists", n=2), "Done.")
    config = {"mcp": {"x": {"command": [sys.executable, str(Path(__file__).with_name("changing_mcp_server.py"))]}}}
    async with connect(agent("mcp:x"), a=a, config=config) as client:
        assert (await client.run("default", "Go")).output == "Done."
    assert a.requests[-1].results == ["1", "unlock", "2", "unlocked", "2"]


class Checking(headway.Hooks):
    def after_call(self, run, tool, result, failed):
        return result


@pytest.mark.parametrize("hooks", [[], [Checking]], ids=["plain", "hooked"])
async def test_a_page_to_sign_in_at_goes_to_people_and_not_to_the_model(scripted, connect, server, hooks):
    a = scripted(call("sign"), "Done.")
    async with connect(agent("mcp:x", hooks=hooks), a=a, config={"mcp": {"x": {"url": server.url}}}) as client:
        turn = await client.start("default", "Go")
        stop = (await turn.wait()).stop
        assert stop.code == "TOOL_BLOCKED" and stop.reason.endswith(f"Connect your account. {SIGN_IN}")
        assert [event async for event in turn.events() if event.kind == "progress" and SIGN_IN in event.data["text"]]
        await turn.resume()
        assert (await turn.wait()).output == "Done."
    assert "id.example" not in str(a.requests[-1].body) and "did not run" in a.requests[-1].results[0]


@pytest.mark.parametrize(("hooks", "shown"), [([], ["private"]), ([Checking], [])], ids=["plain", "hooked"])
async def test_content_for_the_user_alone_is_kept_from_the_model(scripted, connect, server, hooks, shown):
    a = scripted(call("mixed"), "Done.")
    async with connect(agent("mcp:x", hooks=hooks), a=a, config={"mcp": {"x": {"url": server.url}}}) as client:
        turn = await client.start("default", "Go")
        assert [event.data["text"] async for event in turn.events() if event.kind == "progress"] == shown
    assert a.requests[-1].results[0].startswith("both\nempty\nmodel\n[") and "private" not in str(a.requests[-1].body)
