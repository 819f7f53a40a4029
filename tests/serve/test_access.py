"""Who reaches what, and what a user is never shown."""

import base64

import httpx
import pytest
from fastapi import FastAPI

import headway
from headway.serve import User, create_app
from headway.testing import call, error
from tests.driving import picture
from tests.rig import agent
from tests.serve.serving import Shop, authenticate, events_in, running

PUBLIC = {"/healthz", "/api/results/{token}"}
OWNERS = (200, 404, 200)  # The statuses for the owner, another user and an operator.
EVERYONES = (200, 200, 200)
OPERATORS = (403, 403, 200)
CHAT = {"id": "c", "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}]}
RUN = {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Hi"}]}
ROUTES = {
    "GET /api/me": (None, EVERYONES),
    "GET /api/turns": (None, EVERYONES),
    "GET /api/inbox": (None, EVERYONES),
    "GET /api/conversations": (None, EVERYONES),
    "POST /api/markdown": ({"texts": ["*a*"]}, EVERYONES),
    "GET /api/usage": (None, OPERATORS),
    "GET /api/labels": (None, OPERATORS),
    "GET /api/budgets": (None, OPERATORS),
    "GET /api/providers": (None, OPERATORS),
    "GET /api/turns/{turn_id}": (None, OWNERS),
    "GET /api/turns/{turn_id}/account": (None, (403, 404, 200)),
    "POST /api/turns/{turn_id}/approve": ({}, OWNERS),
    "POST /api/turns/{turn_id}/deny": ({}, OWNERS),
    "POST /api/turns/{turn_id}/answer": ({"text": "7"}, OWNERS),
    "POST /api/turns/{turn_id}/resume": ({}, OWNERS),
    "POST /api/turns/{turn_id}/escalate": ({}, OWNERS),
    "POST /api/turns/{turn_id}/cancel": ({}, OWNERS),
    "POST /api/turns/{turn_id}/steer": ({"message": "More"}, OWNERS),
    "GET /api/conversations/{conversation_id}/messages": (None, OWNERS),
    "GET /api/conversations/{conversation_id}/events": (None, OWNERS),
    "GET /api/conversations/{conversation_id}/files/{digest}": (None, OWNERS),
    "POST /api/turns": ({"message": "Hi", "conversation_id": "{conversation_id}"}, OWNERS),
    "POST /api/conversations/{conversation_id}/rewind": ({"message_id": "first"}, OWNERS),
    "POST /agents/{agent}/ai-sdk": (CHAT, EVERYONES),
    "GET /agents/{agent}/ai-sdk/{chat_id}/messages": (None, EVERYONES),
    "GET /agents/{agent}/ai-sdk/{chat_id}/stream": (None, (204, 204, 204)),
    "POST /agents/{agent}/ai-sdk/{chat_id}/cancel": (None, (204, 204, 204)),
    "POST /agents/{agent}/ag-ui": (RUN, EVERYONES),
}


@pytest.mark.slow
async def test_every_route_as_no_one_another_user_the_owner_and_an_operator(serve):
    async with serve("Hello.") as web:
        paths = (await web.nobody.get("/openapi.json")).json()["paths"]
        described = {f"{method.upper()} {path}" for path in paths.keys() - PUBLIC for method in paths[path]}
        assert described == ROUTES.keys()

        turn = await web.say("Hi", message_id="first", files=[{"data": base64.b64encode(picture(1).data).decode()}])
        history = await web.client.history(turn["conversation_id"])
        names = {**turn, "digest": history.turns[0].items[0].files[0].digest, "chat_id": "other"}
        for route, (body, (owners, strangers, operators)) in ROUTES.items():
            method, path = route.format(**names).split()
            if body and "conversation_id" in body:
                body = {**body, "conversation_id": turn["conversation_id"]}
            for http, wanted in ((web.nobody, 401), (web.bob, strangers), (web.ann, owners), (web.root, operators)):
                async with http.stream(method, path, json=body) as response:
                    assert response.status_code == wanted, (route, http.headers.get("authorization"))
        for method in ("GET", "POST", "DELETE"):
            assert (await web.nobody.request(method, "/mcp")).status_code == 401
        assert (await web.nobody.post("/api/turns", content="{not json")).status_code == 401
        assert [(await web.nobody.get(path)).status_code for path in ("/", "/healthz")] == [200, 200]


async def test_lists_hold_only_ones_own_and_anothers_looks_like_none(serve, users):
    async with serve() as web:
        anns = await web.say("refund A")
        bobs = await web.say("ask", "bob")
        ownerless = await web.client.run("default", "Hi")
        for path, field in (("turns", "turn_id"), ("inbox", "turn_id"), ("conversations", "id")):
            listed = await web.bob.get(f"/api/{path}", params={"owner": users["ann"].id})
            assert [each[field] for each in listed.json()] == [bobs.get(field, bobs["conversation_id"])]
        assert [each["turn_id"] for each in (await web.root.get("/api/inbox")).json()] == [
            anns["turn_id"],
            bobs["turn_id"],
        ]
        answers = [await web.bob.get(f"/api/turns/{each}") for each in (anns["turn_id"], ownerless.turn_id, "none")]
    assert {(each.status_code, each.text) for each in answers} == {(404, answers[-1].text)}


async def test_approving_takes_permission_and_nothing_of_the_users_comes_from_the_request(serve, shop, users):
    forged = {"context": {"tenant": "zeta"}, "labels": {"team": "z"}, "budget": "none", "owner": "root"}
    async with serve() as web:
        bobs = await web.say("refund B", "bob")
        assert (await web.bob.post(f"/api/turns/{bobs['turn_id']}/approve")).status_code == 403
        assert (
            await web.bob.post(f"/api/turns/{bobs['turn_id']}/resume", json={"limits": {"max_steps": 999}})
        ).status_code == 403
        assert (await web.bob.post("/api/turns", json={"message": "Hi", "models": ["a/dear"]})).status_code == 422

        anns = await web.say("refund A", **forged)
        await web.ann.post(f"/api/turns/{anns['turn_id']}/approve", json={"by": "the boss"})
        assert (await web.settled(anns))["labels"] == {"team": "a"}
    assert shop.refunds == [("A", users["ann"].id, {"tenant": "acme"})]


async def test_no_user_can_take_the_conversation_of_anothers_chat_before_it_begins(serve):
    async with serve("Hello.") as web:
        async with web.ann.stream("POST", "/agents/default/ai-sdk", json=CHAT) as response:
            conversation = [each async for each in events_in(response)][-1]["messageMetadata"]["conversationId"]
        await web.client.delete(conversation)
        taken = await web.bob.post("/api/turns", json={"message": "Mine", "conversation_id": conversation})
    assert taken.status_code == 404


@pytest.mark.slow
async def test_a_user_sees_no_error_of_a_provider_a_tool_or_a_subagent(serve):
    def model(request):
        if "refund" not in request.tools or len(request.results) == 2:
            return error(400, "secret-provider")
        return call("helper", task="Help") if request.results else call("refund", order="broken")

    helper = headway.Agent(name="helper")
    async with serve(model, tools=Shop("never").tools, fields={"subagents": [helper]}) as web:
        async with web.ann.stream("POST", "/agents/default/ai-sdk", json=CHAT) as response:
            streamed = (await response.aread()).decode()
        (turn,) = await web.client.inbox()
        conversation = f"/api/conversations/{turn.conversation_id}"

        async def all_that_is_shown(http):
            paths = ["/api/turns", "/api/inbox", "/api/conversations", f"{conversation}/messages"]
            texts = [(await http.get(path)).text for path in (*paths, f"/api/turns/{turn.turn_id}")]
            async with http.stream("GET", f"{conversation}/events") as events:
                async for event in events_in(events):
                    texts.append(str(event))
                    if event["data"].get("status") == "BLOCKED":
                        break
            return "".join(texts)

        shown = await all_that_is_shown(web.ann) + streamed
        shown += (await web.ann.get("/agents/default/ai-sdk/c/messages")).text
        shown += (await web.ann.post("/agents/default/ag-ui", json={**RUN, "threadId": "c"})).text
        to_an_operator = await all_that_is_shown(web.root)
    assert "secret" not in shown and "data-stop" in streamed and "PROVIDERS_EXHAUSTED" in shown
    assert "secret-trace" in to_an_operator and "secret-provider" in to_an_operator


async def test_a_fault_in_the_settings_is_explained_only_to_an_operator(serve, users, monkeypatch):
    for name in ("bob", "root"):
        monkeypatch.setitem(users, name, User(name, budget="missing-budget", operator=name == "root"))
    async with serve() as web:
        answers = [await http.post("/api/turns", json={"message": "Hi"}) for http in (web.bob, web.root)]
    assert [(each.status_code, "missing-budget" in each.text) for each in answers] == [(503, False), (503, True)]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"sec-fetch-site": "cross-site", "origin": "https://evil.example"}, 403),
        ({"sec-fetch-site": "same-site", "origin": "http://127.0.0.1:9"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://evil.example"}, 403),
        ({"sec-fetch-site": "same-origin", "origin": "https://behind.a.proxy"}, 204),
        ({"sec-fetch-site": "cross-site", "origin": "https://app.example"}, 204),
        ({}, 204),
    ],
)
async def test_another_sites_page_cannot_use_the_users_cookie(serve, headers, status):
    async with serve(origins=["https://app.example"]) as web:
        response = await web.nobody.post("/agents/default/ai-sdk/c/cancel", headers={"cookie": "user=ann", **headers})
    is_listed = headers.get("origin") == "https://app.example"
    assert (response.status_code, "access-control-allow-origin" in response.headers) == (status, is_listed)


async def test_it_can_be_mounted_and_serves_no_subagent(scripted, connect):
    async def sign_in(request):
        return True if "odd" in request.query_params else authenticate(request)

    async with connect(agent(subagents=[headway.Agent(name="helper")]), a=scripted("Hello.")) as client:
        outer = FastAPI()
        outer.mount("/agent", create_app(client, authenticate=sign_in))
        async with running(outer) as url, httpx.AsyncClient(base_url=f"{url}/agent", cookies={"user": "ann"}) as http:
            assert [each["name"] for each in (await http.get("/api/me")).json()["agents"]] == ["default"]
            assert (await http.post("/api/turns", json={"agent": "helper", "message": "Hi"})).status_code == 404
            assert "Hello." in (await http.post("/agents/default/ai-sdk", json=CHAT)).text
            assert (await http.get("/static/main.js")).status_code == 200
            odd = await http.get("/api/me?odd")
            assert (odd.status_code, odd.text) == (500, '{"detail":"The server has met an error of its own."}')
        for wrong in ({"authenticate": None}, {"agents": ["other"]}, {"agents": []}, {"origins": ["*"]}):
            with pytest.raises(headway.InvalidInput):
                create_app(client, **{"authenticate": sign_in, **wrong})


@pytest.mark.parametrize("user_id", [None, "", " ", 17])
def test_a_user_with_no_usable_id_is_refused_since_no_owner_means_every_owner(user_id):
    with pytest.raises(ValueError, match="User"):
        User(user_id)
