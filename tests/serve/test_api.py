"""The JSON API, its streams and its limits."""

import asyncio
import json
import socket

import pytest

import headway
from headway.serve import _protection, _streams
from headway.testing import call, reply, until_waiting
from tests.rig import eventually
from tests.serve.serving import events_in


@pytest.mark.slow
async def test_a_message_that_is_sent_twice_is_one_turn_and_the_conversation_goes_on(serve):
    async with serve() as web:
        first, again = await asyncio.gather(*(web.say("Hi", message_id="m1") for _ in range(2)))
        other = await web.say("Hi", "bob", message_id="m1")
        changed = await web.ann.post("/api/turns", json={"message": "Other", "message_id": "m1"})
        second = await web.say("More", conversation_id=first["conversation_id"])
        odd = await web.say("Hi", conversation_id=f"a/b?{first['turn_id']}")
        drawn = await web.ann.get(f"/api/conversations/a%2Fb%3F{first['turn_id']}/messages")
    assert first == again and other["conversation_id"] != first["conversation_id"] and changed.status_code == 409
    assert second["output"] == "Answer 2 to More" and drawn.json()["turns"][0]["turn_id"] == odd["turn_id"]


@pytest.mark.slow
async def test_each_signal_says_whether_it_took_effect(serve, shop):
    async with serve() as web:

        async def signal(turn, name, **payload):
            return await web.root.post(f"/api/turns/{turn['turn_id']}/{name}", json=payload)

        turn = await web.say("refund A")
        call_id = turn["pending"][0]["id"]
        unfit = await signal(turn, "approve", call_id=call_id, arguments={"order": ["A"]})
        assert unfit.status_code == 422 and "order" in unfit.json()["detail"]
        assert (await signal(turn, "approve", call_id=call_id, arguments={"order": "B"})).json()["took_effect"]
        assert not (await signal(turn, "deny", call_id=call_id)).json()["took_effect"]
        assert (await web.settled(turn))["output"].startswith("Done: ") and shop.refunds[0][0] == "B"

        turn = await web.say("ask")
        assert (await signal(turn, "answer", text="7")).json()["took_effect"]
        assert "7" in (await web.settled(turn))["output"]

        turn = await web.say("refund C")
        await signal(turn, "escalate", reason="unsure")
        stopped = await web.settled(turn)
        assert (await signal(turn, "resume", revision=stopped["revision"] - 1)).status_code == 409
        assert (await signal(turn, "resume", guidance="Leave it", revision=stopped["revision"])).json()["took_effect"]
        assert (await web.settled(turn))["status"] == "COMPLETED"
        assert not (await signal(turn, "cancel")).json()["took_effect"]


async def test_events_resume_with_no_gap_and_no_repeat_and_follow_later_turns(serve):
    async with serve() as web:
        turn = await web.say("Hi")
        path = f"/api/conversations/{turn['conversation_id']}/events"
        seen = []
        for kind in ("request", "reply", "message", "answer"):
            if kind == "message":
                await web.say("More", conversation_id=turn["conversation_id"])
            headers = {"last-event-id": str(seen[-1]["number"])} if seen else {}
            async with web.ann.stream("GET", path, headers=headers, params={"after": 0}) as response:
                async for event in events_in(response):
                    seen.append(event)
                    if event["kind"] == kind:
                        break
        stored = []
        async for event in web.client.events(turn["conversation_id"]):
            stored.append(event.number)
            if event.number == seen[-1]["number"]:
                break
    assert [event["number"] for event in seen] == stored and seen[-1]["data"] == {"output": "Answer 2 to More"}


@pytest.mark.slow
async def test_an_edit_and_a_regenerate_are_safe_to_send_twice(serve):
    async with serve() as web:
        first = await web.say("one", message_id="m1")
        await web.say("two", message_id="m2", conversation_id=first["conversation_id"])

        async def twice(conversation, **body):
            path = f"/api/conversations/{conversation}/rewind"
            both = await asyncio.gather(*(web.ann.post(path, json=body) for _ in range(2)))
            turns = [await web.settled(each.json()) for each in (*both, await web.ann.post(path, json=body))]
            assert turns[0] == turns[1] == turns[2]
            return turns[0]

        again = await twice(first["conversation_id"], message_id="m2")
        edited = await twice(again["conversation_id"], message_id="m1", message="uno")
        later = await web.say("dos", conversation_id=first["conversation_id"])
        listed = (await web.ann.get("/api/conversations")).json()
    assert (again["output"], edited["output"], later["output"]) == (
        "Answer 2 to two",
        "Answer 1 to uno",
        "Answer 2 to dos",
    )
    assert [each["title"] for each in listed] == ["uno"] and len(serve.model.requests) == 5


@pytest.mark.parametrize(
    ("sent", "result"),
    [
        ({"json": {"passed": 412}}, '"passed"'),
        ({"content": "\ufeffAll passed ✓".encode()}, "Done: All passed ✓"),
        ({"json": "It broke", "params": {"failed": "true"}}, "It broke"),
    ],
)
async def test_a_token_alone_completes_a_call_once(serve, shop, sent, result):
    tokens = []

    def locate(call: headway.Call) -> headway.Deferred:
        tokens.append(call.token)
        return headway.Deferred("CI")

    async with serve(tools=[locate]) as web:
        turn = await web.client.start("default", "locate")
        await until_waiting(turn)
        wrong = await web.nobody.post(f"/api/results/{tokens[0][:-4]}AAAA", **sent)
        answers = [(await web.nobody.post(f"/api/results/{tokens[0]}", **sent)).json() for _ in range(2)]
        assert result in (await turn.wait()).output
    assert answers == [{"took_effect": True}, {"took_effect": False}]
    assert wrong.status_code == 404 and "store" not in wrong.text


async def test_bad_input_gets_its_cause(serve):
    def check_message(user, text):
        if "rude" in text:
            raise headway.Refused("Please be kind.")
        return text.replace("4242", "[card]")

    as_json = {"content-type": "application/json"}
    async with serve(check_message=check_message) as web:
        for sent, status, cause in [
            ({"json": {"message": " "}}, 422, "empty"),
            ({"json": {"message": "x" * 100_001}}, 422, "100,000"),
            ({"json": {"message": "Hi", "mesage_id": "m"}}, 422, "mesage_id"),
            ({"json": {"message": "Hi", "message_id": "a\nb"}}, 422, "control codes"),
            ({"json": {"message": "Hi", "agent": "other"}}, 404, "default"),
            ({"json": {"files": [{"data": "aGk=", "name": "notes.txt"}]}}, 422, "notes.txt"),
            ({"json": {"files": [{"data": "!"}]}}, 422, "base64"),
            ({"json": {"message": "rude"}}, 422, "Please be kind."),
            ({"content": '{"message": "\\ud83d"}', "headers": as_json}, 400, "not JSON"),
            ({"content": "[" * 100_000, "headers": as_json}, 400, "not JSON"),
            ({"content": '{"message": "Hi"}'}, 422, "Content-Type"),
            ({"content": bytes(33 << 20), "headers": as_json}, 413, "Large"),
        ]:
            response = await web.ann.post("/api/turns", **sent)
            assert (response.status_code, cause in response.text) == (status, True), response.text
        with_a_mark = await web.ann.post("/api/turns", content='\ufeff{"message": "4242"}'.encode(), headers=as_json)
        turn = await web.settled(with_a_mark.json())
        recorded = await web.client.temporal.get_workflow_handle(turn["turn_id"]).fetch_history()
    assert turn["output"] == "Answer 1 to [card]" and b'"4242"' not in recorded.events[0].SerializeToString()


async def test_markdown_has_no_raw_html_no_picture_and_no_script_link(serve):
    texts = ["**a** <img src=x onerror=alert(1)>", "![p](https://evil.example/p.png)", "[x](javascript:alert(1))"]
    async with serve() as web:
        bold, picture, link = (await web.bob.post("/api/markdown", json={"texts": texts})).json()
    assert "<strong>a</strong> &lt;img" in bold and "<img" not in picture and "<a" not in link


async def test_open_streams_are_limited_and_a_closed_one_frees_its_place(serve):
    async with serve(max_streams=3, max_streams_per_user=2) as web:
        path = f"/api/conversations/{(await web.say('Hi'))['conversation_id']}/events"

        async def status_of_one_more(http):
            async with http.stream("GET", path) as response:
                return response.status_code

        async with web.ann.stream("GET", path), web.ann.stream("GET", path):
            assert await status_of_one_more(web.ann) == 429
            async with web.root.stream("GET", path):
                assert await status_of_one_more(web.root) == 503

        async def is_free():
            return await status_of_one_more(web.ann) == 200

        await eventually(is_free)


@pytest.mark.slow
async def test_a_reader_who_stops_reading_and_a_sender_who_stops_sending_are_dropped(serve, monkeypatch):
    monkeypatch.setattr(_streams, "READER_SECONDS", 0.3)
    monkeypatch.setattr(_protection, "BODY_SECONDS", 0.3)
    async with serve(max_streams_per_user=1) as web:
        turn = await web.say("Hi")
        path = f"/api/conversations/{turn['conversation_id']}/events"

        async def endless(*_, **__):
            for number in range(1, 10_000):
                yield headway.Event(number=number, kind="text", data={"text": "x" * 100_000})

        monkeypatch.setattr(web.client, "events", endless)
        address = ("127.0.0.1", int(web.url.rpartition(":")[2]))
        head = "HTTP/1.1\r\nhost: x\r\nauthorization: Bearer ann\r\n"
        with socket.create_connection(address) as stalled:
            stalled.sendall(f"GET {path} {head}\r\n".encode())
            assert b"200" in await asyncio.to_thread(stalled.recv, 20)

            async def is_dropped():
                async with web.ann.stream("GET", path) as response:
                    return response.status_code == 200

            await eventually(is_dropped)
        with socket.create_connection(address) as unfinished:
            unfinished.sendall(f"POST /api/turns {head}content-length: 9\r\n\r\n{{".encode())
            assert b"408" in await asyncio.to_thread(unfinished.recv, 20)


@pytest.mark.slow
async def test_a_stream_that_reaches_its_time_limit_says_that_it_was_cut(serve, monkeypatch):
    monkeypatch.setattr(_streams, "MAX_SECONDS", 1)
    chat = {"id": "c", "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}]}
    async with serve(call("sleep", seconds=600, reason="a build"), reply("Done."), tools=["sleep"]) as web:
        response = await web.ann.post("/agents/default/ai-sdk", json=chat)
        await web.ann.post("/agents/default/ai-sdk/c/cancel")
    assert json.loads(response.text.splitlines()[-2].removeprefix("data: "))["type"] == "error"


async def test_a_fault_in_the_applications_own_code_is_answered_as_json_that_tells_nothing(serve):
    async with serve(check_message=lambda user, text: {}["secret"]) as web:
        answer = await web.ann.post("/api/turns", json={"message": "Hi"})
    assert answer.status_code == 500 and "secret" not in answer.json()["detail"]
