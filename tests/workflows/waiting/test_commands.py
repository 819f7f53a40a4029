"""Waiting as an operator meets it: through commands, with real workers that die."""

import asyncio
import os
import pty

import pytest

from headway.testing import call, fast_forward, until_waiting
from tests.rig import eventually, reaches
from tests.workflows.waiting.jobs import starts

pytestmark = pytest.mark.slow

TOOLS = """
@headway.tool(effect="{effect}")
def run_ci(call: headway.Call) -> headway.Deferred:
    with open("tokens", "a") as tokens:
        print(call.token, file=tokens)
    while not os.path.exists("go"):
        time.sleep(0.05)
    return headway.Deferred("CI has started.")
"""


async def test_commands_show_a_wait_and_complete_it_with_no_worker_up(scripted, site, store_url):
    site.environment["HEADWAY_STORE"] = store_url
    site.configure(scripted(starts()), 'tools = ["mytools:run_ci"]', tools=TOOLS.format(effect="write"))
    site.write("go", "")
    worker = site.worker()
    async with site.connect() as client:
        turn = await until_waiting(await client.start("default", "Go"))
    worker.kill()
    (token,) = site.lines("tokens")
    said = f"waiting until {turn.waiting.until}: CI has started."
    await eventually(lambda: said in site.run("list", "--status", "WAITING").stdout)
    assert said in site.run("show", turn.turn_id).stdout
    assert site.json("complete", token, "-", "--failed", input="2 failed") == {"took_effect": True}
    assert site.json("complete", token, "again", status=1) == {"took_effect": False}
    assert site.run("complete", "hwt_0", "passed").returncode == 2
    replacement = site.worker()
    assert site.json("wait", turn.turn_id)["output"] == "2 failed"
    assert token not in worker.log.read_text() + replacement.log.read_text()


@pytest.mark.parametrize("effect", ["write", "idempotent"])
@pytest.mark.parametrize("result_comes", ["before the crash", "after it"])
async def test_a_worker_that_dies_while_it_starts_a_job_loses_no_result(scripted, site, effect, result_comes):
    site.configure(scripted(starts()), 'tools = ["mytools:run_ci"]', tools=TOOLS.format(effect=effect))
    worker = site.worker()
    async with site.connect() as client:
        handle = await client.start("default", "Go")
        (token,) = await eventually(lambda: site.lines("tokens"))
        if result_comes == "before the crash":
            assert await client.complete(token, "passed")
        worker.kill()
        site.write("go", "")
        await asyncio.to_thread(site.worker)
        if result_comes == "after it":
            await reaches(handle, "BLOCKED" if effect == "write" else "WAITING")
            assert await client.complete(token, "passed")
        assert (await reaches(handle, "COMPLETED")).output == "passed"
    assert site.lines("tokens") == [token] * (2 if (effect, result_comes) == ("idempotent", "after it") else 1)


def test_on_the_embedded_server_each_command_says_what_comes_next(scripted, laptop):
    laptop.configure(scripted(starts()), 'tools = ["mytools:run_ci"]', tools=TOOLS.format(effect="write"))
    laptop.write("go", "")
    laptop.run("start", "Go", "--conversation", "c")
    news = laptop.run("run", "Any news?", "--conversation", "c")
    assert news.stdout.startswith("Still pending") and "The conversation still waits, until 20" in news.stderr
    assert "waits until 20" in laptop.run("conversations").stdout
    advice = laptop.run("complete", laptop.lines("tokens")[0], "passed").stderr
    assert laptop.run(*advice.split("`")[1].split()[1:]).stdout == "passed\n"


async def test_chat_takes_a_message_during_a_wait_and_shows_the_wake_up_with_nothing_typed_lost(scripted, site):
    model = scripted(
        call("sleep", seconds=3600, reason="the restart"), "Not yet.", "Awake now.", lambda r: r.last_message
    )
    site.configure(model, 'tools = ["sleep"]')
    site.worker()
    keyboard, terminal = pty.openpty()
    chat = site.spawn("chat", stdin=terminal, stdout=terminal, stderr=terminal)

    def type_after(shown, keys, prompt=b">"):
        screen = b""
        while prompt not in screen.partition(shown)[2]:
            screen += os.read(keyboard, 4096)
        os.write(keyboard, keys)

    type_after(b"/help", b"Restart it\r")
    type_after(b"You can write meanwhile", b"Any news?\r")
    type_after(b"Not yet.", b"half")
    type_after(b"ha", b"", prompt=b"f")
    async with site.connect() as client:
        await fast_forward(client, 3600)
    type_after(b"Awake now.", b" typed\r")
    await eventually(lambda: len(model.requests) == 4)
    type_after(b"step 1", b"\x04")
    assert model.requests[-1].last_message == "half typed" and await asyncio.to_thread(chat.wait, 60) == 0
