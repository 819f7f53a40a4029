"""The MCP server, as the MCP SDK's client drives it."""

import threading
from contextlib import asynccontextmanager

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client


@asynccontextmanager
async def session(url, user="ann", **options):
    async with (
        httpx2.AsyncClient(headers={"authorization": f"Bearer {user}"}, timeout=90) as http,
        mcp.Client(streamable_http_client(f"{url}/mcp", http_client=http), **options) as client,
    ):
        yield client


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_agent_is_a_tool_that_answers_and_can_ask(serve, mode):
    async with serve(fields={"description": "Helps customers."}) as web, session(web.url, mode=mode) as other:
        tools = {tool.name: tool for tool in (await other.list_tools()).tools}
        assert list(tools) == ["default", "check_turn"] and "Helps customers." in tools["default"].description
        answers = [await other.call_tool("default", {"message": "Hi", "message_id": "m"}) for _ in range(2)]
        assert [each.content[0].text for each in answers] == ["Answer 1 to Hi"] * 2 and len(serve.model.requests) == 1

        conversation = {"conversation_id": answers[0].structured_content["conversation_id"]}
        asked = await other.call_tool("default", {"message": "ask", **conversation})
        assert "Which order?" in asked.content[0].text and conversation["conversation_id"] in asked.content[0].text
        assert (
            (await other.call_tool("default", {"message": "7", **conversation})).content[0].text.startswith("Done: 7")
        )
        for name, arguments in (("default", {}), ("default", {"message": " "}), ("other", {"message": "Hi"})):
            assert (await other.call_tool(name, arguments)).is_error


@pytest.mark.slow
async def test_a_long_turn_and_an_approval_are_come_back_for_by_their_owner_alone(serve, shop):
    go = threading.Event()
    async with serve(lambda request: go.wait(60) and shop.model(request)) as web, session(web.url) as other:
        started = await other.call_tool("default", {"message": "refund A", "wait_seconds": 0})
        turn = {"turn_id": started.structured_content["turn_id"]}
        assert not started.is_error and f'check_turn with turn_id="{turn["turn_id"]}"' in started.content[0].text
        go.set()
        assert "A person has to approve" in (await other.call_tool("check_turn", turn)).content[0].text
        async with session(web.url, "bob") as stranger:
            refused = await stranger.call_tool("check_turn", turn)
        assert refused.is_error and refused.structured_content is None
        await web.root.post(f"/api/turns/{turn['turn_id']}/approve")
        assert (await other.call_tool("check_turn", turn)).content[0].text == "Done: Refunded A"


@pytest.mark.slow
async def test_two_users_who_make_up_the_same_conversation_id_get_one_each(serve):
    task = {"message": "Hi", "conversation_id": "same"}
    async with serve() as web, session(web.url) as ann, session(web.url, "bob") as bob:
        answers = [(await user.call_tool("default", task)).content[0].text for user in (ann, bob, ann)]
        assert answers == ["Answer 1 to Hi", "Answer 1 to Hi", "Answer 2 to Hi"]
        assert "agent" in (await ann.call_tool("unknown", {})).content[0].text
