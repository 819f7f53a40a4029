"""`headway hook`, as a process. tests/other_agents runs it in the real programs."""

import codecs
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

DEPLOY = {"tool_name": "Bash", "tool_input": {"command": "deploy --token=hunter2222"}}


@pytest.fixture
def hook(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADWAY_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)

    def run(*arguments, given=b""):
        command = [sys.executable, "-m", "headway", "hook", "claude-code", *arguments]
        return subprocess.run(command, input=given, capture_output=True)

    def event(name, **fields):
        fields = {"session_id": "s", "prompt_id": "p", "cwd": str(tmp_path), "hook_event_name": name, **fields}
        done = run(given=json.dumps(fields).encode())
        assert (done.returncode, done.stderr) == (0, b"")
        return json.loads(done.stdout or "{}")

    event.run = run
    return event


def attempt(hook, number, **fields):
    answer = hook("PreToolUse", tool_use_id=f"t{number}", **DEPLOY, **fields)
    if not (denied := answer.get("hookSpecificOutput", {}).get("permissionDecision")):
        hook("PostToolUseFailure", tool_use_id=f"t{number}", error="Exit code 1\nno", **DEPLOY, **fields)
    return "stop" if answer.get("continue") is False and denied else denied or ("warn" if answer else "")


@pytest.mark.slow
def test_a_loop_is_stopped_and_only_what_was_learned_reaches_others_in_the_project(hook, tmp_path):
    assert [attempt(hook, n) for n in range(6)] == ["", "", "warn", "deny", "deny", "stop"]
    assert attempt(hook, 6, cwd=str(tmp_path.parent)) == ""
    for other in ({"session_id": "../t"}, {"agent_id": "sub"}, {"prompt_id": "q"}):
        assert "In earlier turns" in hook("PreToolUse", **DEPLOY, **other)["hookSpecificOutput"]["additionalContext"]
    assert not any("hunter" in path.read_text() for path in (tmp_path / "home").rglob("*.json*"))


@pytest.mark.slow
def test_parallel_events_lose_no_state(hook, tmp_path):
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda n: hook("PostToolUse", tool_name="Read", tool_input={"n": n}, tool_response=n), range(12)))
    (session,) = (tmp_path / "home").rglob("session-*")
    assert json.loads(session.read_text())["detector"]["memory"]["count"] == 12


@pytest.mark.parametrize(
    "given", [b"", b"\xff{", b"[]", b'{"hook_event_name": "PreToolUse"}', b"[" * 100_000], ids=range(5)
)
def test_it_stays_out_of_the_way_if_it_fails(hook, given):
    done = hook.run(given=given)
    assert (done.returncode, done.stdout) == (0, b"") and done.stderr.count(b"\n") == 1


@pytest.mark.slow
def test_damaged_state_starts_afresh(hook, tmp_path):
    attempt(hook, 0)
    for path in (tmp_path / "home").rglob("*.json"):
        path.write_bytes(b"\xff")
    assert [attempt(hook, n) for n in range(4)] == ["", "", "warn", "deny"]


@pytest.mark.slow
def test_installing_keeps_what_is_there_and_can_be_repeated(hook, tmp_path):
    theirs = {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint ü"}]}
    (path := tmp_path / ".claude" / "settings.json").parent.mkdir()
    path.write_bytes(codecs.BOM_UTF8 + json.dumps({"model": "m", "hooks": {"PreToolUse": [theirs]}}).encode())
    for flags in (("--shadow",), (), ()):
        assert hook.run("--install", *flags).returncode == 0
        settings = json.loads(path.read_text())
        kept, ours = settings["hooks"]["PreToolUse"]
        assert (settings["model"], kept) == ("m", theirs)
        assert ours["hooks"][0]["command"].endswith(" ".join(["headway hook claude-code", *flags]))


@pytest.mark.parametrize("saved", ['{"model": "m",}', "[]", '{"hooks": {"PreToolUse": "lint"}}'])
def test_settings_that_cannot_be_read_are_left_alone(hook, tmp_path, saved):
    (path := tmp_path / ".claude" / "settings.json").parent.mkdir()
    path.write_text(saved)
    done = hook.run("--install")
    assert done.returncode == 2 and b"settings.json" in done.stderr and path.read_text() == saved
