"""Events and history, as a page would use them."""

import asyncio
import json
from contextlib import aclosing

import pytest
from pydantic import TypeAdapter

import headway
from headway.events import DATA
from headway.testing import call, calls, cut_stream, fast_forward, reply, stall, until_waiting
from tests.driving import picture
from tests.rig import agent, eventually, is_well_formed, reaches


@headway.tool(approval="always")
def pay(order: str, note: str = "") -> str:
    return "paid"


@headway.tool(effect="read")
def look(call: headway.Call) -> headway.File:
    call.progress("looking")
    return picture(1)


async def events_until(client, is_last, conversation="c", **options):
    found = []
    async with aclosing(client.events(conversation, **options)) as events:
        async for event in events:
            found.append(event)
            if is_last(event):
                break
    return found


def completes(event):
    return event.kind == "status" and event.data["status"] == "COMPLETED"


def drawn_text(events, kind="text"):
    """What a page shows if it adds each piece, and removes what is retracted."""
    retracted = {event.data["request"] for event in events if event.kind == "retracted"}
    return "".join(each.data["text"] for each in events if each.kind == kind and each.data["request"] not in retracted)


@pytest.mark.slow
async def test_every_kind_of_event_has_exactly_its_declared_fields(scripted, connect, store_url):
    script = [
        cut_stream(),
        reply("Let me see.", reasoning="Hmm."),
        calls(call("look"), call("pay", order="A"), call("nonsense")),
        call("ask_user", question="Which?"),
        call("mark_blocked", reason="Stuck."),
        call("sleep", seconds=600, reason="x"),
        "Done.",
    ]
    tools = agent(look, pay, "ask_user", "sleep", control_tools="always")
    async with connect(tools, a=scripted(*script), store=store_url) as client:
        following = asyncio.create_task(events_until(client, lambda event: event.kind == "summary"))
        await client.run("default", "Hi", conversation="c", files=[picture(2)])
        handle = await client.start("default", "Go", conversation="c")
        for decide in (handle.deny, lambda: handle.answer("A"), lambda: handle.resume("Go on.")):
            await handle.wait()
            await decide()
        await until_waiting(handle)
        await client.run("default", "News?", conversation="c")
        await fast_forward(client, 600)
        await events_until(client, lambda event: event.kind == "late_result")
        await client.clear("default", "c")
        events = await following
    assert {event.kind for event in events} == set(DATA)
    for event in events:
        TypeAdapter(DATA[event.kind]).validate_json(json.dumps(event.data), strict=True, extra="forbid")
    asked = [each["call_id"] for event in events if event.kind == "reply" for each in event.data["calls"]]
    assert asked == [event.data["call_id"] for event in events if event.kind == "result"] and len(asked) == 6
    assert [event.number for event in events] == sorted({event.number for event in events})
    assert len({event.turn_id for event in events if event.kind == "answer"}) == 3


@pytest.mark.parametrize("dialect", ["openai", "anthropic", "responses", "gemini", "converse"])
async def test_reasoning_streams_before_the_text_and_is_masked(scripted, connect, monkeypatch, dialect):
    monkeypatch.setenv("A_KEY", "sk-very-secret-12345")
    model = scripted(reply("Four.", reasoning="The key is sk-very-secret-12345 and 2 + 2 is 4"), dialect=dialect)
    async with connect(agent(), a=model, config={"providers": {"a": {"api_key_env": "A_KEY"}}}) as client:
        events = [event async for event in (await client.start("default", "2 + 2?", conversation="c")).events()]
        (_, answer) = (await client.history("c")).turns[0].items
    assert drawn_text(events, "reasoning") == answer.reasoning == "The key is [redacted] and 2 + 2 is 4"
    assert next(event.kind for event in events if event.kind in ("text", "reasoning")) == "reasoning"
    assert {event.data["request"] for event in events if event.kind == "text"} == {answer.message_id}


async def test_with_on_answer_no_unchecked_word_is_in_any_event_or_in_the_history(scripted, connect):
    class Check(headway.Hooks):
        def on_answer(self, run, text):
            if "rude" in text:
                raise headway.Refused("Be polite.")
            return text

    model = scripted(
        reply("A rude aside.", calls=call("look").calls), reply("A rude one.", reasoning="A rude thought."), "Polite."
    )
    async with connect(agent(look, hooks=[Check]), a=model) as client:
        events = [event async for event in (await client.start("default", "Hi", conversation="c")).events()]
        history = await client.history("c")
    assert drawn_text(events) == "Polite." and "rude" not in repr(events) + history.model_dump_json()


async def test_a_call_has_its_whole_arguments_as_they_ran_wherever_the_reader_begins(scripted, connect):
    long_note = "x" * 5000
    async with connect(
        agent(pay), a=scripted(call("pay", order="A", note=long_note), call("pay", order="B"), "Done.")
    ) as client:
        handle = await client.start("default", "Go", conversation="c")
        await handle.wait()
        after = (await client.history("c")).last_event
        await handle.approve()
        await handle.wait()
        await handle.approve(arguments={"order": "C"})
        events = await events_until(client, completes, after=after)
    arguments = [event.data["arguments"] for event in events if event.kind == "call"]
    assert arguments == [{"order": "A", "note": long_note}, {"order": "C", "note": ""}]


@pytest.mark.parametrize(
    "first", [cut_stream(), '{"name": "pay", "arguments": {"order": "A"}}'], ids=["cut", "invalid"]
)
@pytest.mark.slow
async def test_text_that_is_no_part_of_the_answer_is_retracted(scripted, connect, first):
    async with connect(agent(pay), a=scripted(first, "The answer.")) as client:
        events = [event async for event in (await client.start("default", "Hi", conversation="c")).events()]
        items = (await client.history("c")).turns[0].items
    assert [event.kind for event in events].count("retracted") == 1 and drawn_text(events) == "The answer."
    assert [item.text for item in items] == ["Hi", "The answer."]


async def test_text_that_an_escalation_cut_is_retracted_when_the_turn_goes_on(scripted, connect):
    async with connect(agent(), a=scripted(stall("Half an ans"), "The answer.")) as client:
        handle = await client.start("default", "Hi", conversation="c")
        await events_until(client, lambda event: event.kind == "text")
        await handle.escalate()
        await reaches(handle, "ESCALATED")
        await handle.resume()
        assert drawn_text(await events_until(client, completes)) == "The answer."


@pytest.mark.parametrize("way", ["cancel", "interrupt", "terminate"])
async def test_a_stop_keeps_what_the_user_has_read(scripted, connect, store_url, way):
    model = scripted(stall("Half an ans"), "Sorry.")
    async with connect(agent(), a=model, store=store_url) as client:
        handle = await client.start("default", "Hi", conversation="c")

        async def has_streamed():
            history = await client.history("c")
            return history.turns[0].items[1:] and history.turns[0].items[1].text == "Half an ans"

        await eventually(has_streamed)
        if way == "cancel":
            await handle.cancel()
        elif way == "terminate":
            await client.temporal.get_workflow_handle(handle.turn_id).terminate()
        await client.run("default", "Go on", conversation="c", if_busy="interrupt" if way == "interrupt" else "queue")
        kept = (await client.history("c")).turns[0].items[1]
        messages = await client.messages("c")
        events = await events_until(client, completes)
    assert (kept.text, kept.state, drawn_text(events)) == ("Half an ans", "cut_short", "Half an ansSorry.")
    assert (messages[1]["content"], messages[1]["cut_short"]) == ("Half an ans", True)
    request = model.requests[-1]
    assert {"role": "assistant", "content": "Half an ans"} in request.messages and is_well_formed(request)
    assert "was cut short" in "".join(request.user_messages)


@pytest.mark.slow
async def test_history_and_the_events_after_it_have_no_gap_and_no_repeat(scripted, connect, store_url):
    words = " ".join(f"word{number}" for number in range(40))
    async with connect(agent(), a=scripted(reply(words, pause=0.03)), store=store_url) as client:
        handle = await client.start("default", "Hi", conversation="c")
        ending = asyncio.create_task(handle.wait())
        snapshots = []
        while not ending.done():
            snapshots.append(await client.history("c"))
            await asyncio.sleep(0.05)
        events = await events_until(client, completes)
    for history in snapshots:
        so_far = "".join(item.text for item in history.turns[0].items if item.kind == "assistant")
        assert so_far + drawn_text([event for event in events if event.number > history.last_event]) == words
    assert any(
        item.kind == "assistant" and item.state == "streaming" for each in snapshots for item in each.turns[0].items
    )


@pytest.mark.slow
async def test_history_has_what_a_page_must_draw(scripted, connect):
    def fails() -> str:
        raise ValueError("no")

    script = [calls(call("look"), call("fails"), call("pay", order="A")), "Done.", call("pay", order="x" * 3000)]
    async with connect(agent(look, fails, pay), a=scripted(*script)) as client:
        first = await client.start("default", "One", conversation="c", message_id="m1")
        await first.wait()
        await first.deny(reason="Too much.", by="eve")
        await first.wait()
        assert await client.file("c", picture(1)._ref.digest) == picture(1).data
        with pytest.raises(headway.NotFound):
            await client.file("other", picture(1)._ref.digest)
        second = await client.run("default", "Two", conversation="c")
        await reaches(await client.start("default", "Three", conversation="c", message_id="m3"), "QUEUED")
        latest = await client.history("c", limit=2)
        earlier = await client.history("c", before=second.turn_id)
    (message, step, answer) = earlier.turns[0].items
    assert (latest.has_earlier, earlier.has_earlier, message.message_id, answer.text) == (True, False, "m1", "Done.")
    assert [each.state for each in step.calls] == ["ok", "failed", "denied"] and step.calls[0].files
    assert (step.calls[2].decision.by, step.calls[2].decision.reason) == ("eve", "Too much.")
    awaiting, queued = latest.turns
    assert (
        awaiting.pending[0].arguments["order"] == "x" * 3000 and awaiting.items[1].calls[0].state == "awaiting_approval"
    )
    assert (queued.items, queued.queued_message.message_id, queued.queued_message.text) == ((), "m3", "Three")


async def test_a_conversations_stream_has_its_subagents_events_only_if_asked(scripted, connect):
    helper = headway.Agent(name="helper", models=["b/m"])
    async with connect(
        agent(subagents=[helper]), a=scripted(call("helper", task="x"), "Top."), b=scripted("Below.")
    ) as client:
        turn = await client.run("default", "Hi", conversation="c")

        def is_last(event):
            return completes(event) and event.turn_id == turn.turn_id

        assert drawn_text(await events_until(client, is_last)) == "Top."
        assert drawn_text(await events_until(client, is_last, subagents=True)) == "Below.Top."


@pytest.mark.parametrize("how", [headway.Blocked, headway.Refused])
async def test_an_answer_that_a_hook_stopped_is_in_no_later_turn(scripted, connect, how):
    class Check(headway.Hooks):
        def on_answer(self, run, text):
            if "forbidden" in text:
                raise how("Not that.")
            return text

    model = scripted("The forbidden words.", "Fine.")
    async with connect(agent(hooks=[Check], limits={"keep_recent": 0}), a=model) as client:
        await client.run("default", "One", conversation="c")
        asked_in_the_first_turn = len(model.requests)
        assert (await client.run("default", "Two", conversation="c")).output == "Fine."
        await client.compact("default", "c")
    later = model.requests[asked_in_the_first_turn:]
    assert len(later) == 2 and "forbidden" not in json.dumps([request.body for request in later])


async def test_a_tools_picture_survives_an_export_and_an_import(scripted, connect):
    model = scripted(call("look"), "Seen.")
    async with connect(agent(look), a=model) as client:
        await client.run("default", "Look", conversation="c")
        await client.import_messages("default", "copy", json.dumps(await client.messages("c")))
        await client.delete("c")
        await client.run("default", "Again", conversation="copy")
    assert "data:image/png" in json.dumps(model.requests[-1].body)


@pytest.mark.parametrize(("error", "code"), [(headway.Blocked, "HOOK_BLOCKED"), (ValueError, "INTERNAL_ERROR")])
async def test_a_turn_that_stops_as_it_opens_is_shown_as_stopped(scripted, connect, error, code):
    class Check(headway.Hooks):
        is_strict = True

        def on_message(self, run, text):
            if self.is_strict:
                raise error("No.")
            return text

    async with connect(agent(hooks=[Check]), a=scripted("Hello.")) as client:
        handle = await client.start("default", "Unchecked words", conversation="c")
        await handle.wait()
        history = await client.history("c")
        (listed,) = await client.conversations()
        events = await events_until(client, lambda event: event.kind == "status")
        Check.is_strict = False
        await handle.resume()
        assert (await handle.wait()).output == (await client.history("c")).turns[0].output == "Hello."
    assert history.turns[0].stop.code == listed.open_turn.stop.code == events[-1].data["stop"]["code"] == code
    assert "Unchecked" not in history.model_dump_json()


@pytest.mark.slow
async def test_a_queued_message_is_in_the_stream_and_outlives_its_cancelled_turn(scripted, connect):
    async with connect(agent(pay), a=scripted(call("pay", order="A"))) as client:
        await client.run("default", "One", conversation="c")
        queued = await client.start("default", "Two", conversation="c")
        events = await events_until(client, lambda event: event.turn_id == queued.turn_id)
        await queued.cancel()
        await queued.wait()
        cancelled = (await client.history("c")).turns[-1]
    assert events[-1].data["queued_message"]["text"] == cancelled.queued_message.text == "Two"
