"""The commands, run as processes against a worker in another process."""

import codecs
import json
import os
import pty
import re
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import httpx
import pytest

from headway._setup import project
from headway._types.errors import UsageError
from headway.testing import bad_key, call, cut_stream, reply, throttled
from headway.workers.embedded import free_ports
from tests.rig import until

ASK = """
import asyncio
import headway

async def main():
    async with headway.connect() as client:
        print((await client.run("default", "Go")).output)

asyncio.run(main())
"""

TOOLS = """
def deploy(env: str) -> str:
    raise LookupError("secret db-url not found")
"""


@pytest.mark.slow
def test_a_loop_is_blocked_looked_at_diagnosed_and_moved_on(scripted, site):
    a = scripted(lambda request: "I cannot." if request.model == "strong" else call("deploy", env="prod"))
    site.configure(a, 'tools = ["mytools:deploy"]', tools=TOOLS)
    site.worker()
    conversation = f'it\'s "odd" \\ {uuid.uuid4().hex}'
    ran = site.run("run", "Ship it", "--conversation", conversation)
    turn_id = ran.stderr.split()[0]
    assert (ran.returncode, ran.stdout) == (3, "") and f"Next: headway resume {turn_id}" in ran.stderr

    assert [turn["turn_id"] for turn in site.json("list", "--status", "blocked", "--conversation", conversation)] == [
        turn_id
    ]
    drawn = site.run("show", turn_id).stdout
    assert "LOOP_DETECTED" in drawn and "█" in drawn and "request held step 5's result" in drawn
    assert site.json("diagnose", turn_id, "--model", "a/strong")["points_to"].startswith("the model:")
    same, fresh, _ = a.requests[-3:]
    assert same.results == a.requests[5].results and fresh.user_messages == ["Ship it"] and not fresh.results
    report = site.run("report", turn_id).stdout
    assert all(
        part in report for part in ("**model:** `m`", "`cli`", "`tool_calls`", "`assistant`", "points to", turn_id)
    )
    assert "`stuck`" in report and "`not stuck`" in report
    assert [pattern["action_type"] for pattern in site.json("patterns")] == ["tool_use"]
    assert site.json("patterns", "--forget") == []

    assert site.json("escalate", turn_id, "Look at this", status=3)["status"] == "ESCALATED"
    ended = site.json("resume", turn_id, "Give up", "--model", "a/strong", "--limit", "max_steps=99")
    assert (ended["output"], ended["usage"]["tool_runs"]) == ("I cannot.", 3)
    assert site.json("delete", "--older-than", "0") == {"deleted": [conversation]}


@pytest.mark.slow
def test_output_streams_from_another_process_and_stays_text(scripted, site):
    answer = "[bold]Plain[/] \x1b]0;title\x07 \x1b[2J \u202eend"
    a = scripted(throttled(600), cut_stream("A fragment"), reply(answer, pause=0.3))
    site.configure(a)
    site.worker()
    screen, terminal = pty.openpty()
    run = site.spawn("run", "Go", "--model", "a/first", "--model", "a/m", stdout=terminal, stderr=terminal)
    said = ""
    while "Plain" not in said:
        said += os.read(screen, 4096).decode()
    assert "end" not in said.partition("Plain")[2] and "discarded" in said
    while "end" not in said.partition("Plain")[2]:
        said += os.read(screen, 4096).decode()
    assert run.wait(60) == 0 and "[bold]Plain[/] \\x1b]0;title\\x07 \\x1b[2J \\u202eend" in said
    assert "\x1b]" not in said and "\x1b[2J" not in said

    states = {
        row["model"]: (row["state"], row["last_error_class"], bool(row["retry_at"])) for row in site.json("providers")
    }
    assert states == {"m": ("closed", None, False), "first": ("open", "rate_limit", True)}
    assert [row["state"] for row in site.json("providers", "--reset")] == ["closed"]


@pytest.mark.slow
def test_approval_on_a_terminal_with_yes_and_by_command(scripted, site):
    a = scripted(lambda request: request.results[0] if request.results else call("shell", command="echo ran"))
    site.configure(a, 'tools = ["shell"]')
    site.worker()
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")  # Typed ahead, and so no answer.
    run = site.spawn("run", "Go", stdin=terminal, stderr=terminal)
    screen = b""
    while b"[y/N]" not in screen:
        screen += os.read(keyboard, 4096)
    os.write(keyboard, b"y\n")
    assert b'{"command": "echo ran"}' in screen and run.communicate(timeout=60)[0].strip() == "ran"

    assert site.json("run", "Go", "--yes")["output"] == "ran\n"
    denied, cancelled = (site.json("start", "Go")["turn_id"] for _ in range(2))
    site.json("wait", denied, status=3)
    assert "changes nothing: the turn is AWAITING_APPROVAL" in site.run("resume", denied, "Go on").stderr
    assert "denied" in site.json("deny", denied)["output"]
    assert site.json("cancel", cancelled, status=4)["status"] == "CANCELLED"


@pytest.mark.slow
def test_chat_keeps_a_conversation_and_obeys_its_commands(scripted, site):
    a = scripted(lambda request: f"{request.model} has {len(request.user_messages)}")
    site.configure(a, rest="[agents.default.limits]\nkeep_recent = 1")
    site.worker()
    lines = ["one", "/model a/big", "two", "/context", "/compact", "/clear", "three", "/new", "/nwe", "four"]
    chat = site.run("chat", input="\n".join(lines))
    assert chat.stdout.splitlines() == ["m has 1", "big has 2", "big has 1", "big has 1"]
    assert re.search(r"About \d+ tokens", chat.stderr) and "did you mean '/new'" in chat.stderr
    assert "Summarise" in str(a.requests[2].messages[0])


@pytest.mark.slow
def test_a_script_with_no_logging_is_told_that_no_worker_is_up(scripted, site):
    site.configure(scripted("ok"))
    site.write("ask.py", ASK)
    asking = subprocess.Popen(
        [sys.executable, "ask.py"],
        cwd=site.folder,
        env=os.environ | site.environment,
        text=True,
        stdout=PIPE,
        stderr=PIPE,
    )
    with ThreadPoolExecutor() as pool, asking:
        try:
            assert "no worker is serving" in pool.submit(asking.stderr.readline).result(timeout=60)
            site.worker()
            assert asking.communicate(timeout=60)[0] == "ok\n"
        finally:
            asking.kill()


@pytest.mark.slow
def test_a_command_warns_of_no_worker_and_of_another_store(scripted, site):
    site.configure(scripted("ok"))
    run = site.spawn("run", "Go")
    turn_id = run.stderr.readline().strip()
    until(lambda: "no worker is serving" in run.stderr.readline())
    assert not (site.folder / ".headway").exists()
    site.worker()
    assert run.communicate(timeout=60)[0] == "ok\n"
    elsewhere = {"HEADWAY_STORE": f"sqlite:///{site.folder / 'other.db'}"}
    assert "uses another store" in site.worker(env=elsewhere).log.read_text()
    for command in (["show", turn_id], ["providers"]):
        refused = site.run(*command, env=elsewhere)
        assert refused.returncode == 2 and "HEADWAY_STORE" in refused.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "agent", "named"),
    [
        (["run", "Hi", "--agent", "defualt"], "", "did you mean 'default'"),
        (["run", "Hi"], "instrutions = 'x'", "did you mean 'instructions'"),
        (["run", "Hi", "--model", "openai/gpt-5"], "", "OPENAI_API_KEY is not set"),
        (["run", "Hi"], "tools = ['broken:tool']", "cannot import broken:tool: ZeroDivisionError"),
        (["run", "Hi"], "tools = ['broken.py:tool']", "name the module without its .py"),
        (["run", "Hi", "--limit", "max_step=3"], "", "limits: unknown field 'max_step'; did you mean 'max_steps'"),
        (["run", " "], "", "the message is empty"),
        (["run", "-"], "", "1 MiB"),
        (["show", "turn-0"], "", "there is no turn"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else value[0],
)
def test_bad_input_gets_a_clear_message_and_starts_nothing(scripted, laptop, arguments, agent, named):
    laptop.configure(a := scripted(bad_key()), agent)
    laptop.write("broken.py", "1 / 0")
    refused = laptop.run(*arguments, input="x" * (1 << 20) + "y")
    assert (refused.returncode, refused.stdout, a.requests) == (2, "", []) and named in refused.stderr


@pytest.mark.slow
def test_a_folder_with_no_configuration_is_told_so(laptop):
    refused = laptop.run("run", "Hi")
    assert refused.returncode == 2 and "in the folder of a headway.toml" in refused.stderr


@pytest.mark.slow
@pytest.mark.parametrize("command", [["list"], ["approve", "turn-0"]], ids=" ".join)
def test_a_command_that_finds_nothing_asks_about_the_folder_only_if_it_defines_no_agent(scripted, laptop, command):
    assert f"{laptop.folder} defines no agent" in laptop.run(*command).stderr
    laptop.configure(scripted())
    assert "defines no agent" not in laptop.run(*command).stderr


@pytest.mark.slow
async def test_a_schedules_mistyped_input_is_logged_and_shown_without_blanks(scripted, site):
    site.configure(scripted())
    worker = site.worker()
    mistakes = {"'default'": {"agent": "defualt", "message": "Hi"}, "'message'": {"mesage": "Hi"}}
    async with site.connect() as client:
        for meant, request in mistakes.items():
            turn_id = uuid.uuid4().hex
            await client.temporal.start_workflow("AgentTurn", request, id=turn_id, task_queue=client.task_queue)
            await client.turn(turn_id).wait()
            shown = site.run("show", turn_id).stdout
            assert f"did you mean {meant}" in shown and f"did you mean {meant}" in worker.log.read_text()
            assert "was asked" not in shown and "\n, in conversation" not in shown


def test_an_unreachable_server_is_named(site):
    address = f"127.0.0.1:{free_ports(0)[0]}"
    refused = site.run("run", "Hi", env={"TEMPORAL_ADDRESS": address})
    assert refused.returncode == 2 and f"cannot reach Temporal at {address}" in refused.stderr


@pytest.mark.slow
def test_temporals_own_profiles_name_the_server(scripted, laptop, headway_server):
    laptop.write("temporal.toml", f'[profile.work]\naddress = "{headway_server}"\nnamespace = "elsewhere"\n')
    refused = laptop.run("list", env={"TEMPORAL_CONFIG_FILE": "temporal.toml", "TEMPORAL_PROFILE": "work"})
    assert "elsewhere" in refused.stderr and not (laptop.folder / ".headway").exists()


CONFIG = '[agents.default]\n\ninstructions = """Καλημέρα\n你好"""\nmodels = ["openai/gpt-5"]\n'


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CONFIG.encode(),
        CONFIG.replace("\n", "\r\n").encode(),
        CONFIG.replace("\n", "\r").encode(),
        CONFIG.replace("\n", "\r\n").encode("utf-16"),
        CONFIG.encode("utf-16-be"),
    ],
    ids=["bom", "crlf", "cr", "utf-16", "utf-16-unmarked"],
)
def test_a_configuration_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "headway.toml").write_bytes(saved)
    assert project.load().agents["default"].instructions == "Καλημέρα\n你好"


@pytest.mark.parametrize(
    ("saved", "named"),
    [
        ("x = 'café'".encode("cp1252"), "save it as UTF-8"),
        (b"[agents.default", "not valid TOML"),
        (b"[Agents.default]", "did you mean 'agents'"),
        (b"[agents.default.limits]\nmax_step = 1", "did you mean 'max_steps'"),
        (b"[agents.default]\nmax_steps = 1", "unknown field 'max_steps'; it belongs under 'limits'"),
        (b"[agents.default]\nmodels = 'openai/gpt-5'", "toml: agents.default: models: give a list"),
        (b"[agents.default]\nmodels = ['gpt-5']", "provider/model"),
        (b"[agents.default]\nsubagents = ['nobody']", "unknown agent 'nobody'"),
        (b"[providers.x]\nbase_url = 'localhost:1'", "http://"),
        (b"[providers.openai]\napi_key_env = 'sk-a-real-key'", "must name an environment variable"),
        (b"[mcp.x]", "either command or url"),
    ],
)
def test_a_faulty_configuration_names_its_fault(tmp_path, saved, named):
    (tmp_path / "headway.toml").write_bytes(saved)
    with pytest.raises(UsageError, match=named) as refused:
        project.load()
    assert "sk-a-real-key" not in str(refused.value)


def test_help_imports_nothing_heavy(site):
    imported = site.run("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "typer" in imported and not re.search(r"\| +(temporalio|pydantic|sqlalchemy|httpx|rich)$", imported, re.M)


@pytest.mark.slow
def test_a_limit_that_cannot_take_effect_is_not_passed_over(scripted, site):
    site.configure(scripted("Done."))
    site.worker()
    lifted = site.run("run", "Hi", "--limit", "max_steps=none")
    assert lifted.returncode == 2 and "only tighten" in lifted.stderr
    assert "max_steps stays at 50" in site.run("run", "Hi", "--limit", "max_steps=100").stderr
    tighter = site.run("run", "Hi", "--limit", "max_steps=50", "--limit", "max_seconds=60", "--json")
    assert tighter.returncode == 0 and "stays at" not in tighter.stderr
    resumed = site.run("resume", json.loads(tighter.stdout)["turn_id"], "--limit", "max_steps=none")
    assert resumed.returncode == 2 and "give a number" in resumed.stderr


@pytest.mark.slow
def test_a_worker_names_each_variable_that_its_configuration_lacks(scripted, laptop):
    a = scripted("Done.")
    rest = f"""
        [escalation]
        webhook_url = "{a.url}/hook"
        webhook_secret_env = "HOOK_SECRET"
        [models."a/m"]
        headers = {{x-team = "${{TEAM}}"}}
    """
    laptop.configure(a, rest=rest)
    lacking = laptop.run("run", "Hi").stderr
    assert lacking.count("HOOK_SECRET") == lacking.count("TEAM") == 1 and "unsigned" in lacking
    assert "not set" not in laptop.run("run", "Hi", env={"HOOK_SECRET": "a-shared-secret", "TEAM": "red"}).stderr


@pytest.mark.slow
def test_a_bad_key_is_shown_as_the_reason_for_all_its_models(scripted, site):
    site.configure(scripted(bad_key()))
    site.worker()
    site.json("run", "Hi", "--model", "a/other", status=3)
    assert {row["model"]: row["last_error_class"] for row in site.json("providers")} == {"m": "auth", "*": "auth"}


@pytest.mark.slow
def test_the_demo_tells_its_three_stories(laptop):
    told = laptop.run("demo").stdout
    assert all(part in told for part in ("scripted", "throttled model: 1", "Invoices sent: 1", "LOOP_DETECTED"))
    assert told.count("is COMPLETED") == 4


@pytest.mark.slow
def test_json_logs_carry_the_ids_and_metrics_are_served(scripted, site):
    site.configure(scripted(throttled(600), call("deploy", env="x")), 'tools = ["mytools:deploy"]', tools=TOOLS)
    address = f"127.0.0.1:{free_ports(0)[0]}"
    worker = site.worker(env={"HEADWAY_LOG_FORMAT": "json", "HEADWAY_METRICS_ADDRESS": address})
    turn = site.json("run", "Go", "--model", "a/first", "--model", "a/m", status=3)
    served = httpx.get(f"http://{address}/metrics", trust_env=False).text
    for name in ("requests", "fallbacks", "open_breakers", "verdicts", "stops", "tokens"):
        assert re.search(rf"^headway_{name}\S*{{.*}} [1-9]", served, re.M), name
    assert 'outcome="rate_limit"' in served and 'verdict="deny"' in served
    first = next(line for line in map(json.loads, site.lines(worker.log)) if line["event"] == "call")
    assert (first["turn_id"], first["conversation_id"], first["step"]) == (turn["turn_id"], turn["conversation_id"], 1)
    assert len(first["call_id"]) == 9
