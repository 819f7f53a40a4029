"""Streamed text is stored together, read together and merged, and a reader can tell none of that."""

import asyncio
import itertools
import threading

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import create_engine, text

import headway
from headway._store import database
from headway._types.records import Fragment, Record
from headway.policies.context import fragments
from headway.testing import reply, stall
from tests.rig import agent, eventually

WORDS = " ".join(f"w{n}é" for n in range(40))


def count(url, query):
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.connect() as connection:
        found = connection.scalar(text(f"SELECT count(*) FROM {query}"))
    engine.dispose()
    return found


async def all_of(events):
    return [event async for event in events]


@given(st.lists(st.tuples(st.sampled_from(["text", "reasoning", "other"]), st.text(min_size=1), st.integers(1, 9))))
def test_any_page_size_and_any_cursor_give_the_same_after_a_merge(written):
    ids = itertools.accumulate(gap for _, _, gap in written)
    log = [
        Record(number, "t", Fragment(kind="text" if kind == "other" else kind, request=kind[0], text=said))
        for number, (kind, said, _) in zip(ids, written, strict=True)
    ]
    stored = {record.id: record for record in log}
    for run in fragments.runs([record for record in log if record.body.request != "o"], list(stored)):
        for record in run:
            del stored[record.id]
        stored[run[-1].id] = Record(run[-1].id, "t", fragments.merged(run))
    for start, size in itertools.product([0, *(record.id for record in log)], (1, 3)):
        read = []
        cursor = start
        while page := [stored[number] for number in sorted(stored) if number > cursor][:size]:
            read += fragments.split(page, cursor)
            cursor = read[-1].id
        assert read == [record for record in log if record.id > start]


@pytest.mark.slow
async def test_a_reader_who_comes_back_after_a_merge_goes_on_where_it_was(scripted, connect, store_url):
    model = scripted(reply(WORDS, reasoning=WORDS, pause=0.03))
    async with connect(agent(), a=model, store=store_url) as client:
        turn = await client.start("default", "Go", conversation=client.task_queue)
        live = await all_of(turn.events())
        assert sum(event.kind == "text" for event in live) > 3
        await eventually(lambda: count(store_url, "headway_records WHERE kind IN ('text', 'reasoning')") == 2)
        for place, event in enumerate(live):
            assert await all_of(turn.events(event.number)) == live[place + 1 :]

        fork = await client.fork(client.task_queue)
        (copy,) = (await client.history(fork)).turns
        copied = await all_of(client.turn(copy.turn_id).events())
        assert "".join(event.data["text"] for event in copied if event.kind == "text") == WORDS
        assert [event.number for event in copied] == sorted({event.number for event in copied})
        assert copy.items[-1].reasoning == WORDS


@pytest.mark.slow
async def test_followers_who_read_together_each_get_their_own_text(scripted, connect, store_url):
    everyone = threading.Barrier(6)

    def model(request):
        everyone.wait(60)
        return reply(f"{request.last_message} {WORDS}", pause=0.02)

    async def follow(name):
        conversation = f'{client.task_queue} "{name}" \\ é'
        turn = await client.start("default", name, conversation=conversation, owner=name)
        said = ""
        async for event in turn.events() if name < "d" else client.events(conversation, owner=name):
            said += event.data["text"] if event.kind == "text" else ""
            if event.kind == "reply":
                break
        return said

    async with connect(agent(), a=scripted(model), store=store_url) as client:
        assert await asyncio.gather(*map(follow, "abcdef")) == [f"{name} {WORDS}" for name in "abcdef"]


@pytest.mark.slow
async def test_a_conversation_can_be_deleted_before_its_fragments_are_merged(scripted, connect, tmp_path):
    url = f"sqlite:///{tmp_path}/store.db"
    async with connect(agent(), a=scripted(reply(WORDS, pause=0.02)), store=url) as client:
        await client.delete((await client.run("default", "Go")).conversation_id)
        await client.run("default", "Go")
    assert count(url, "headway_records WHERE kind = 'text'") == 1


async def test_a_locked_conversation_holds_up_no_other_stream(scripted, connect, postgres):
    url = postgres.new_database()
    go = threading.Event()

    async def text_of(turn):
        return await anext(event.data["text"] async for event in turn.events() if event.kind == "text")

    async with connect(agent(), a=(model := scripted(lambda _: go.wait(60) and stall("Half"))), store=url) as client:
        held, free = [await client.start("default", "Go", conversation=client.task_queue + name) for name in "ab"]
        await eventually(lambda: len(model.requests) == 2)
        with psycopg.connect(url) as other:
            other.execute("SELECT pg_advisory_xact_lock(%s)", [database._number_of(client.task_queue + "a")])
            go.set()
            assert await asyncio.wait_for(text_of(free), 30) == "Half"
        assert await asyncio.wait_for(text_of(held), 30) == "Half"
        for turn in (held, free):
            await turn.cancel()


@pytest.mark.slow
async def test_instructions_are_stored_once_and_go_with_their_last_conversation(scripted, connect, store_url):
    def instructions(run: headway.Run) -> str:
        return f"Serve {run.context}."

    async with connect(agent(instructions=instructions), a=(model := scripted("Done.")), store=store_url) as client:
        turns = [await client.run("default", "Go", context=name) for name in ("ann", "ann", "bob")]
        fork = await client.fork(turns[2].conversation_id)
        assert [request.messages[0]["content"] for request in model.requests] == [
            f"Serve {name}." for name in ("ann", "ann", "bob")
        ]
        assert count(store_url, "headway_turns WHERE brief LIKE '%Serve ann%'") == 0
        left = []
        for conversation in [*(turn.conversation_id for turn in turns), fork]:
            left.append(count(store_url, "headway_definitions"))
            await client.delete(conversation)
        assert [*left, count(store_url, "headway_definitions")] == [2, 2, 1, 1, 0]
