"""MCP follows its specification, and one odd tool never disables an agent."""

import sys
from pathlib import Path

import pytest

from headway.testing import call, error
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
