"""Tools: their schemas, their order, their failures, and the built-in ones."""

import asyncio
import threading
import time
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

import psutil
import pytest
from pydantic import BaseModel, Field

import headway
from headway.testing import Response, call, calls
from tests.rig import agent, eventually, is_well_formed


async def results_of(scripted, connect, tools, *script, config=None, **fields):
    a = scripted(*script, "Done.")
    config = {**(config or {}), "tools": {"shell": {"approval": "never", **fields.pop("shell", {})}}}
    async with connect(agent(*tools, **fields), a=a, config=config) as client:
        turn = await client.run("default", "Go")
    assert turn.status == "COMPLETED", turn.stop
    assert is_well_formed(a.requests[-1])
    return a.requests[-1].results


class Address(BaseModel):
    town: str


async def test_a_schema_comes_from_hints_and_the_docstring_and_values_arrive_typed(scripted, connect, tmp_path):
    got = []

    @headway.tool
    async def ship(
        call: headway.Call,
        to: Address,
        on: date,
        label: Path,
        json: Annotated[int, Field(gt=0)] = 1,
        speed: Literal["slow", "fast"] = "slow",
    ) -> dict:
        """Ship a parcel.

        Args:
            on: The day that it leaves.
        """
        got.extend([to, on, label, json, speed, call.context])
        return {"on": on}

    a = scripted(call("ship", to={"town": "Bath"}, on="2030-01-02", label="a/../label.txt"), "Done.")
    async with connect(agent(ship), a=a) as client:
        await client.run("default", "Go", context={"tenant": "hidden-tenant"})
    described = a.requests[0].body["tools"][0]["function"]
    assert described["description"] == "Ship a parcel." and described["parameters"]["required"] == ["to", "on", "label"]
    assert described["parameters"]["properties"]["on"]["description"] == "The day that it leaves."
    assert got == [
        Address(town="Bath"),
        date(2030, 1, 2),
        tmp_path / "label.txt",
        1,
        "slow",
        {"tenant": "hidden-tenant"},
    ]
    assert a.requests[1].results == ['{"on": "2030-01-02"}'] and "hidden-tenant" not in str(a.requests[1].body)


async def test_reads_run_side_by_side_and_writes_in_order(scripted, connect):
    together, order = threading.Barrier(3, timeout=30), []

    @headway.tool(effect="read")
    def look(n: int) -> int:
        together.wait()
        return n

    async def send(n: int) -> None:
        order.append(f"begin {n}")
        await asyncio.sleep(0.1 / n)
        order.append(f"end {n}")

    step = calls(*(call("look", n=n) for n in (1, 2, 3)), call("send", n=1), call("send", n=2))
    assert (await results_of(scripted, connect, [look, send], step))[:3] == ["1", "2", "3"]
    assert order == ["begin 1", "end 1", "begin 2", "end 2"]


async def test_what_goes_wrong_with_a_call_goes_back_to_the_model(scripted, connect):
    runs = []

    @headway.tool(effect="idempotent")
    def fetch(n: int) -> str:
        runs.append(n)
        raise [LookupError("not found"), SystemExit(3), StopIteration(), TimeoutError("its own")][n]

    @headway.tool(normalize=lambda arguments: 1 / 0)
    def hooked() -> str:
        return "never"

    script = [call("fetch", n="one"), call("fetch", m=1), call("fecth", n=1), Response(calls=(("fetch", '{"n": '),))]
    script += [Response(calls=(("fetch", '{"n": ' + "[" * 100 + "]" * 100 + "}"),)), call("hooked")]
    results = await results_of(scripted, connect, [fetch, hooked], *script, *(call("fetch", n=n) for n in range(4)))
    expected = ["n: Input should be a valid integer", "unknown field 'm'", "did you mean 'fetch'", "not valid JSON"]
    expected += ["nested", "ZeroDivisionError", "LookupError: not found", "SystemExit", "StopIteration", "its own"]
    assert [part in result for part, result in zip(expected, results, strict=True)] == [True] * 10, results
    assert runs == [0, 1, 2, 3]


async def test_a_read_that_times_out_is_reported_and_a_write_that_does_is_unknown(scripted, connect):
    told = []

    def wait(call: headway.Call) -> None:
        told.append(call.cancelled.wait(30))

    tools = [headway.tool(effect="read", timeout=0.2, name="look")(wait), headway.tool(timeout=0.2, name="send")(wait)]
    a = scripted(call("look"), call("send"))
    async with connect(agent(*tools), a=a) as client:
        turn = await client.run("default", "Go")
    assert "timed out after 0.2 s" in a.requests[1].results[0] and turn.stop.code == "OUTCOME_UNKNOWN"
    await eventually(lambda: told == [True, True])


@pytest.mark.slow
@pytest.mark.parametrize(("effect", "seconds"), [("read", 2), pytest.param("write", 16, marks=pytest.mark.slow)])
async def test_a_slow_tool_runs_once(scripted, connect, effect, seconds):
    """The write outlasts the heartbeat time-out three times over. The read outlasts its local activity."""
    runs = []

    @headway.tool(effect=effect)
    def slow() -> str:
        runs.append(1)
        time.sleep(seconds)
        return "finished"

    assert await results_of(scripted, connect, [slow], call("slow")) == ["finished"] and runs == [1]


async def test_binary_output_and_bad_text_do_no_harm(scripted, connect, store_url):
    def emit(n: int) -> object:
        return [b"\x89PNG\0\0", b"caf\xe9", "a\0b \ud800", {"deep": "\udfff"}, object][n]

    a = scripted(*(call("emit", n=n) for n in range(5)), "Done \0 \ud83d.")
    async with connect(agent(emit), a=a, store=store_url) as client:
        assert (await client.run("default", "Go\0")).output == "Done \0 \ufffd."
    assert a.requests[-1].results[:3] == ["[binary data, 6 bytes]", "caf\ufffd", "a\0b \ufffd"]
    assert not any(result.startswith("Error") for result in a.requests[-1].results)


async def test_the_file_tools_write_read_edit_list_and_search(scripted, connect, tmp_path):
    (tmp_path / "crlf.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    (tmp_path / "wide.txt").write_text("Two wide", encoding="utf-16")
    script = [
        call("write_file", path="sub/a.txt", content="two two"),
        call("edit_file", path="sub/a.txt", old="two", new="2"),
    ]
    script += [call("edit_file", path="crlf.txt", old="one\ntwo", new="1\ntwo"), call("read_file", path="crlf.txt")]
    script += [call("list_files"), call("search_files", pattern="TWO"), call("read_file", path="none.txt")]
    tools = ["read_file", "write_file", "edit_file", "list_files", "search_files"]
    results = await results_of(scripted, connect, tools, *script)
    assert "occurs 2 times" in results[1] and (tmp_path / "crlf.txt").read_bytes() == b"\xef\xbb\xbf1\r\ntwo\r\n"
    assert results[3:6] == [
        "1\ntwo\n",
        "crlf.txt\nsub/\nwide.txt",
        "crlf.txt:2: two\nwide.txt:1: Two wide\nsub/a.txt:1: two two",
    ]
    assert "does not exist" in results[6]


@pytest.mark.slow
async def test_the_file_tools_stay_inside_the_workspace(scripted, connect, tmp_path):
    (inside := tmp_path / "inside").mkdir()
    (secret := tmp_path / "secret.txt").write_text("hush")
    (inside / "link.txt").symlink_to(secret)
    (inside / "out").symlink_to(tmp_path)
    (inside / "dangling").symlink_to(tmp_path / "new.txt")
    script = [call("read_file", path=path) for path in ("../secret.txt", str(secret), "link.txt", "out/secret.txt")]
    script += [call("write_file", path=path, content="x") for path in ("dangling", "out/new.txt")]
    script += [call("edit_file", path="link.txt", old="hush", new="x"), call("list_files", path="..")]
    tools = ["read_file", "write_file", "edit_file", "list_files", "search_files"]
    lenient = dict.fromkeys(["stale_calls", "repeated_calls", "failures"], 20)
    script.append(call("search_files", pattern="hush"))
    *refused, found = await results_of(scripted, connect, tools, *script, workspace=inside, detector=lenient)
    assert all("outside the workspace" in result for result in refused) and found.startswith("No matches")
    assert secret.read_text() == "hush" and not (tmp_path / "new.txt").exists()


async def test_shell_gets_no_provider_key_and_reports_its_exit_status(scripted, connect, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "short")
    monkeypatch.setenv("OWN", "also")
    config = {"providers": {"a": {"api_key_env": "OWN"}}}
    script = [call("shell", command='echo "[$OPENAI_API_KEY$OWN]"; pwd'), call("shell", command="echo no >&2; exit 3")]
    results = await results_of(scripted, connect, ["shell"], *script, config=config)
    assert results == [f"[]\n{tmp_path}\n", "Error: exit status 3\nno\n"]


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "said"), [("wait", "timed out"), ("echo left", "left")])
async def test_shell_ends_its_whole_process_group(scripted, connect, tmp_path, ending, said):
    script = call("shell", command=f"sleep 600 & echo $! > pid; {ending}")
    (result,) = await results_of(scripted, connect, ["shell"], script, shell={"timeout": 3})
    pid = int((tmp_path / "pid").read_text())
    assert said in result
    await eventually(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie")


def test_a_bad_definition_is_refused_with_the_near_name():
    with pytest.raises(headway.HeadwayError, match="did you mean 'read'"):
        headway.tool(effect="raed")
    with pytest.raises(headway.HeadwayError, match="did you mean 'max_steps'"):
        headway.Agent(limits={"max_step": 3})
    with pytest.raises(headway.HeadwayError, match="cannot be passed by name"):
        headway.Plugin([headway.Agent(tools=[headway.tool(name="odd")(lambda *words: "")])])
