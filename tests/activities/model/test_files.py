"""Pictures and PDFs, and text files as they really come."""

import base64
import json
import random
import sqlite3
import struct
from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import headway
from headway.activities.tools.builtin.text_file import TextFile
from headway.testing import call, error, reply
from tests.rig import account, agent, histories

PDF = b"%PDF-1.4\n1 0 obj <</Type /Page>> endobj\n%%EOF"


def picture(seed, size=1000):
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 1024, 768)
    return headway.File(header + random.Random(seed).randbytes(size), "image/png")


def holds(request, file):
    return base64.b64encode(file.data).decode() in json.dumps(request.body)


def stored_files(folder):
    with closing(sqlite3.connect(folder / ".headway/store.db")) as store:
        return store.execute("SELECT count(*) FROM headway_files").fetchone()[0]


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["openai", "anthropic", "responses"])
async def test_files_reach_the_model_from_a_message_and_from_read_file(scripted, connect, tmp_path, dialect, store_url):
    (tmp_path / "paper.pdf").write_bytes(PDF)
    large, a = picture(1, 3_000_000), scripted(call("read_file", path="paper.pdf"), "Seen.", dialect=dialect)
    async with connect(agent("read_file"), a=a, store=store_url) as client:
        turn = await client.run("default", "", files=[large])
        assert sum(event.ByteSize() for event in (await histories(client, turn.turn_id))[0].events) < 50_000
    assert turn.output == "Seen." and holds(a.requests[0], large) and holds(a.requests[1], headway.File(PDF))


async def test_bytes_are_kept_once_and_go_with_their_last_conversation(scripted, connect, tmp_path):
    async with connect(agent(), a=scripted()) as client:
        turns = [await client.run("default", "Look", files=[picture(1)]) for _ in range(2)]
        borrowed = {"message": "Look", "files": [{"media_type": "image/png", "digest": picture(1)._ref.digest}]}
        await client.temporal.start_workflow("AgentTurn", borrowed, id=client.task_queue, task_queue=client.task_queue)
        assert (await client.turn(client.task_queue).wait()).stop.code == "INVALID_INPUT"
        counts = []
        for turn in turns:
            counts.append(stored_files(tmp_path))
            await client._connection.store.delete_conversation(turn.conversation_id)
    assert [*counts, stored_files(tmp_path)] == [1, 1, 0]


async def test_small_files_can_come_through_temporal(scripted, connect, headway_server, tmp_path):
    a = scripted()
    async with connect(agent(), a=a) as client:
        options = {"address": headway_server, "task_queue": client.task_queue, "home": tmp_path / "none"}
        async with headway.connect(**options) as storeless:
            await storeless.run("default", "Look", files=[picture(1)], message_id=client.task_queue)
            with pytest.raises(headway.Conflict):
                await storeless.run("default", "Look", files=[picture(2)], message_id=client.task_queue)
            with pytest.raises(headway.InvalidInput, match="HEADWAY_STORE"):
                await storeless.run("default", "Look", files=[picture(1, 3_000_000)])
    assert holds(a.requests[0], picture(1))


@pytest.mark.slow
def test_a_file_that_cannot_be_sent_is_refused_by_name(tmp_path, site, scripted):
    (tmp_path / "sheet.xlsx").write_bytes(b"PK\x03\x04")
    (tmp_path / "huge.png").write_bytes(picture(1).data + bytes(11 << 20))
    site.configure(scripted())
    for name in ("sheet.xlsx", "huge.png", "missing.png"):
        refused = site.run("run", "Look", "--file", name)
        assert refused.returncode == 2 and name in refused.stderr
    assert headway.File(picture(1).data, "image/jpeg").media_type == "image/png"


@pytest.mark.parametrize("known", [True, False])
async def test_a_model_that_cannot_take_a_file_gets_a_line_of_text(scripted, connect, known):
    a = scripted(lambda r: error(500, "image input is not supported") if holds(r, picture(1)) else "I cannot see it.")
    async with connect(agent(), a=a, config={"models": {"a/m": {"accepts": ["text"]} if known else {}}}) as client:
        assert (await client.run("default", "Look", files=[picture(1)])).output == "I cannot see it."
    assert len(a.requests) == 2 - known and "The picture file.png is not shown" in a.requests[-1].last_message


@pytest.mark.parametrize(("changes", "outcome"), [(True, "COMPLETED"), (False, "BLOCKED")])
async def test_the_detector_tells_pictures_apart_and_compaction_drops_them_first(scripted, connect, changes, outcome):
    shots = []

    def screenshot() -> headway.File:
        shots.append(picture(len(shots) * changes, 200_000))
        return shots[-1]

    a = scripted(lambda r: replace(call("screenshot") if len(r.results) < 9 else reply("Done."), input_tokens=1))
    async with connect(agent(screenshot, limits={"context_tokens": 6000}), a=a) as client:
        turn = await client.run("default", "Watch")
        hows = {row.how for row in (await account(client, turn)).compactions}
    assert turn.status == outcome and all(request.tools for request in a.requests)
    if changes:
        assert hows == {"dropped"} and holds(a.requests[-1], shots[-1]) and not holds(a.requests[-1], shots[0])


TEXTS = {
    "mixed": b"one\r\ntwo\nthree\n",
    "cp1252": "one caf\xe9\ntwo \u20ac\nthree\n".encode("cp1252"),
    "utf-16": "one\r\ntwo\r\nthree\r\n".encode("utf-16"),
    "utf-16-be": "\ufeffone\ntwo\nthree".encode("utf-16-be"),
    "marked": b"\xef\xbb\xbfone\rtwo\rthree",
    "a NUL": b"one and a\0\ntwo\nthree\n",
}


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["edit_file", "write_file"])
@pytest.mark.parametrize("name", list(TEXTS))
async def test_what_is_shown_can_be_edited_and_the_other_bytes_stay(scripted, connect, tmp_path, name, tool):
    (file := tmp_path / "f.txt").write_bytes(TEXTS[name])

    def change(request):
        old, new = request.results[1], request.results[1].replace("two", "2")
        return call(tool, path="f.txt", **({"old": old, "new": new} if tool == "edit_file" else {"content": new}))

    a = scripted(call("search_files", pattern="two"), call("read_file", path="f.txt"), change, "Done.")
    async with connect(agent("search_files", "read_file", tool), a=a) as client:
        await client.run("default", "Go")
    two, digit = (word.encode({"utf-16": "utf-16-le", "utf-16-be": name}.get(name, "ascii")) for word in ("two", "2"))
    assert a.requests[1].results[0].startswith("f.txt:2:") and file.read_bytes() == TEXTS[name].replace(two, digit)


@given(st.lists(st.sampled_from([b"a", b"b ", b"\n", b"\r\n", b"\r", b"\xe9", b"\xc3\xa9"])), st.data())
def test_replacing_any_part_by_itself_changes_no_byte(parts, data):
    file = TextFile.of(content := b"".join(parts))
    start, end = sorted(data.draw(st.integers(0, len(file.shown))) for _ in range(2))
    assert file.replacing(start, end, file.shown[start:end]) == content


async def test_a_range_of_lines_can_be_read(scripted, connect, tmp_path):
    (tmp_path / "f.txt").write_text("a\nb\nc\nd\n")
    a = scripted(*(call("read_file", path="f.txt", start_line=start, end_line=9) for start in (3, 5)), "Done.")
    async with connect(agent("read_file"), a=a) as client:
        await client.run("default", "Go")
    assert a.requests[2].results[0] == "c\nd\n[Lines 3 to 4 of 4.]" and "has 4 lines" in a.requests[2].results[1]


@pytest.mark.parametrize("words", ["Error while provisioning a worker", "Timed out while processing the image"])
@pytest.mark.slow
async def test_a_passing_error_takes_no_file_away(scripted, connect, words):
    a = scripted(error(500, words), "Seen.")
    async with connect(agent(), a=a) as client:
        assert (await client.run("default", "Look", files=[picture(1)])).output == "Seen."
    assert holds(a.requests[1], picture(1))


async def test_a_result_may_hold_files_anywhere_and_one_too_long_for_the_window_is_named(scripted, connect):
    def scan() -> dict:
        return {"pages": [picture(1)], "manual": headway.File(PDF * 80, name="manual.pdf")}

    a = scripted(call("scan"), "Done.")
    async with connect(agent(scan, limits={"context_tokens": 128_000}), a=a) as client:
        assert (await client.run("default", "Go")).output == "Done."
    (result,) = a.requests[1].results
    assert holds(a.requests[1], picture(1)) and len(result) < 500 and "too long for this model's window" in result


async def test_the_end_of_a_large_file_can_be_read_and_searched(scripted, connect, tmp_path):
    (tmp_path / "f.txt").write_text("GIF89a is a format.\n" + f"{'x' * 999}\n" * 20_000 + "The end")
    a = scripted(call("read_file", path="f.txt", start_line=20_002), call("search_files", pattern="the END"), "Done.")
    async with connect(agent("read_file", "search_files"), a=a) as client:
        await client.run("default", "Go")
    assert a.requests[2].results == ["The end\n[Lines 20002 to 20002 of 20002.]", "f.txt:20002: The end"]


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"caf\xe9\nna\xefve\n", "caf\ufffd\nna\ufffdve", "na\ufffdve!\ncaf\ufffd!", b"na\xefve!\ncaf\xe9!\n"),
        (b"caf\xe9 tea\n", "tea", "th\xe9", None),
        (b"caf\xe9\n", "caf\ufffd", "th\ufffd", None),
        (b"#!/bin/sh\r\nls\r\n", "sh\r\nls\r\n", "sh\nls\n", b"#!/bin/sh\nls\n"),
        (b"a\0bcd", "cd", "x", b"a\0bx"),
        (b"aaa", "aa", "b", None),
    ],
)
async def test_an_edit_does_what_it_says_or_is_refused(scripted, connect, tmp_path, before, old, new, after):
    (file := tmp_path / "f.txt").write_bytes(before)
    a = scripted(call("edit_file", path="f.txt", old=old, new=new), "Done.")
    async with connect(agent("edit_file"), a=a) as client:
        await client.run("default", "Go")
    assert file.read_bytes() == (after or before) and a.requests[1].results[0].startswith("Edited") == bool(after)
