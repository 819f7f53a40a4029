"""The embedded server, and the commands that bring it up."""

import asyncio
import json
import os
import re
import signal
import socket
import sys

import httpx
import psutil
import pytest

from headway.testing import call, stall
from headway.workers import server_program
from tests.rig import eventually, until

pytestmark = pytest.mark.slow


def leftovers(site):
    found = (process for process in psutil.process_iter(["cmdline"]))
    return [process for process in found if str(site.folder / ".headway") in " ".join(process.info["cmdline"] or ())]


def test_state_outlives_a_command_and_no_server_is_left_behind(scripted, laptop):
    a = scripted(call("shell", command="echo hello"), "It said hello.")
    laptop.configure(a, 'tools = ["shell"]')
    started = laptop.run("start", "Go", "--message-id", "m-1")
    turn_id = started.stdout.strip()
    assert "headway wait" in started.stderr and not a.requests
    assert laptop.json("wait", turn_id, status=3)["pending"][0]["arguments"] == {"command": "echo hello"}

    # Neither a taken port nor an edited configuration is an obstacle.
    port = json.loads((laptop.folder / ".headway/temporal/server.json").read_text())["port"]
    laptop.configure(a, 'tools = ["shell"]\ninstructions = "Edited."')
    with socket.create_server(("127.0.0.1", port)):
        assert laptop.run("approve", turn_id).stdout == "It said hello.\n"
    assert laptop.json("run", "Go", "--message-id", "m-1")["turn_id"] == turn_id and len(a.requests) == 2
    until(lambda: not leftovers(laptop), seconds=10)


@pytest.mark.parametrize("opens_it_by", ["writing", "following"])
async def test_a_turn_that_an_earlier_configuration_left_goes_on_with_its_conversation(scripted, laptop, opens_it_by):
    a = scripted("Answered.")
    laptop.configure(a)
    async with laptop.connect() as client:
        a.play(stall("Half"))
        await client.start("default", "Go", conversation="chat")
        await eventually(lambda: a.requests)
        client._connection.workers.hurry()
    a.play("Answered.")
    laptop.configure(a, 'instructions = "Edited."')
    async with laptop.connect() as client, asyncio.timeout(60):
        if opens_it_by == "writing":
            await client.start("default", "And?", conversation="chat")
        else:
            await anext(client.events("chat"))

        async def has_ended():
            return all(turn.status == "COMPLETED" for turn in (await client.history("chat")).turns)

        await eventually(has_ended)


def test_commands_share_one_server_and_outlive_the_one_that_started_it(scripted, laptop):
    a = scripted("ok")
    laptop.configure(a)
    dev = laptop.spawn("dev")
    ui = re.search(r"http://\S+", dev.stdout.readline())[0]
    assert httpx.get(ui, trust_env=False).is_success

    a.play(lambda _: until(lambda: dev.poll() is not None) and "Still here.")
    laptop.write("other.toml", (laptop.folder / "headway.toml").read_text() + 'instructions = "Another agent."')
    run = laptop.spawn("run", "Go", "--config", "other.toml")
    until(lambda: a.requests)
    assert sum("start-dev" in process.info["cmdline"] for process in leftovers(laptop)) == 1
    dev.send_signal(signal.SIGINT)
    assert run.communicate(timeout=60)[0] == "Still here.\n" and dev.returncode == 0
    assert len(a.requests) == 1 and "Another agent." in str(a.requests[0].body)


@pytest.mark.parametrize("how", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow), signal.SIGKILL])
def test_an_interrupted_command_leaves_no_server_and_its_turn_can_go_on(scripted, laptop, how):
    a = scripted(stall("Hm"), "Done.")
    laptop.configure(a)
    run = laptop.spawn("run", "Go")
    until(lambda: a.requests)
    run.send_signal(how)
    said = run.communicate(timeout=60)[1]
    until(lambda: not leftovers(laptop), seconds=20)
    turn_id = said.split()[0]
    assert how == signal.SIGKILL or (f"headway wait {turn_id}" in said and "Traceback" not in said)
    assert laptop.json("wait", turn_id)["output"] == "Done."


def test_a_turn_that_temporal_has_forgotten_is_read_from_the_store(scripted, laptop):
    a = scripted("Once.")
    laptop.configure(a)
    first = laptop.json("run", "Go", "--message-id", "m-1")
    for file in (laptop.folder / ".headway/temporal").glob("temporal.db*"):
        file.unlink()
    assert laptop.json("show", first["turn_id"])["output"] == "Once."
    assert [turn["turn_id"] for turn in laptop.json("list")] == [first["turn_id"]]
    assert laptop.json("run", "Go", "--message-id", "m-1") == first and len(a.requests) == 1


def test_a_server_program_that_is_missing_or_broken_is_named(scripted, laptop):
    laptop.configure(scripted())
    assert "HEADWAY_TEMPORAL_BIN" in laptop.run("list", env={"HEADWAY_TEMPORAL_BIN": "no-such-program"}).stderr
    assert "did not start" in laptop.run("list", env={"HEADWAY_TEMPORAL_BIN": sys.executable}).stderr


def test_the_server_program_is_fetched_once_when_there_is_none(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(server_program, "user_cache_path", lambda *_, **__: tmp_path)
    found = [server_program.find(None) for _ in range(2)]
    assert found == [str(tmp_path / "temporal")] * 2 and os.access(found[0], os.X_OK)
    assert capsys.readouterr().err.count("fetching") == 1
