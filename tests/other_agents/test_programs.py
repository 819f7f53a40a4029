"""The hook, in the real coding agents. Each gets an empty environment, a scratch home and a made-up key."""

import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import claude_agent_sdk
import pytest

from headway.testing import call, calls


@pytest.fixture
def place(tmp_path):
    return Place(tmp_path)


class Place:
    def __init__(self, folder):
        self.home, self.project = folder / "home", folder / "project"
        self.home.mkdir(), self.project.mkdir()
        self.run("git", "init", "-q")

    def run(self, *command, **variables):
        path = f"{Path(shutil.which('node')).parent}:/usr/bin:/bin"
        environment = {"HOME": str(self.home), "PATH": path, "DO_NOT_TRACK": "1", **variables}
        options = {"cwd": self.project, "env": environment, "stdin": subprocess.DEVNULL, "timeout": 100}
        return subprocess.run(command, capture_output=True, text=True, **options)

    def install(self, *arguments):
        assert self.run(sys.executable, "-m", "headway", "hook", *arguments, "--install").returncode == 0

    @property
    def runs(self):
        return len(path.read_text().split()) if (path := self.project / "runs").exists() else 0

    @property
    def verdicts(self):
        logs = self.home.glob(".local/state/headway/hooks/*/verdicts.jsonl")
        return [json.loads(line)["verdict"] for log in logs for line in log.read_text().splitlines()]


FAILS = "echo ran >> runs; echo no such secret; exit 3"


def steps(make, count):
    """So many steps, and then an answer. A side request, such as for a title, has no tools."""
    return lambda request: make(len(request.results)) if request.tools and len(request.results) < count else "Done."


def claude(place, provider, allowed="Bash,Edit,Read"):
    program = Path(claude_agent_sdk.__file__).parent / "_bundled" / "claude"
    done = place.run(
        *(program, "-p", "Go", "--output-format", "json", "--permission-mode", "default", "--allowedTools", allowed),
        ANTHROPIC_BASE_URL=provider.url.removesuffix("/v1"),
        ANTHROPIC_API_KEY="made-up",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
    )
    return json.loads(done.stdout or pytest.fail(done.stderr))


def failing_bash(n):
    return call("Bash", command=FAILS, description=f"Try number {n}")


def test_claude_code_is_stopped_and_a_later_session_is_warned(scripted, place):
    place.install("claude-code")
    a = scripted(steps(failing_bash, 20), strict=False)
    assert claude(place, a)["terminal_reason"] == "hook_stopped"
    assert place.runs == 3 and place.verdicts == ["warn", "deny", "deny", "stop"]
    assert "Do something else" in str(a.requests[-1].messages) and "Denied" in a.requests[-1].results[-1]
    a.play(steps(lambda _: call("Bash", command="echo fine"), 1))
    assert claude(place, a)["result"] == "Done." and "In earlier turns Bash calls failed" in str(
        a.requests[-1].messages
    )


def test_claude_code_is_stopped_at_an_edit_that_never_runs(scripted, place):
    place.install("claude-code")
    (file := place.project / "a.txt").write_text("text")
    edit = call("Edit", file_path=str(file), old_string="missing", new_string="x")
    a = scripted(steps(lambda n: edit if n else call("Read", file_path=str(file)), 20), strict=False)
    assert claude(place, a)["terminal_reason"] == "hook_stopped" and len(a.requests[-1].results) < 8


def test_claude_code_is_left_alone_in_healthy_work(scripted, place):
    place.install("claude-code")
    checks = [
        call("Bash", command=f"echo check {n} passed, as it did before and will again, whatever is edited")
        for n in range(4)
    ]
    searches = calls(*(call("Bash", command=f"grep -r word{n} .git/HEAD") for n in range(7)))
    script = [*checks, call("Bash", command="echo ran >> runs"), *checks, searches]
    a = scripted(lambda request: script.pop(0) if request.tools and script else "Done.", strict=False)
    assert claude(place, a)["result"] == "Done." and place.runs == 1 and not place.verdicts


def test_one_slip_in_claude_codes_first_calls_counts_once_in_the_hook_and_in_scan(scripted, place, scan):
    place.install("claude-code")
    script = [calls(*(call("Bash", command=f"touch {folder}/f{n}") for n in range(8))) for folder in ("wrong", ".")]
    a = scripted(lambda request: script.pop(0) if request.tools and script else "Done.", strict=False)
    assert claude(place, a)["result"] == "Done." and len([*place.project.glob("f?")]) == 8 and not place.verdicts
    assert scan(place.home / ".claude" / "projects")[0]["warn_after"] is None


def test_the_hook_grants_claude_code_nothing(scripted, place):
    place.install("claude-code")
    assert (
        claude(place, scripted(steps(failing_bash, 2), strict=False), "Read")["permission_denials"] and not place.runs
    )


def test_a_shadow_only_records_and_scan_reads_claude_codes_transcript(scripted, place, scan):
    place.install("claude-code", "--shadow")
    a = scripted(steps(failing_bash, 7), strict=False)
    assert claude(place, a)["result"] == "Done." and place.runs == 7 and "stop" in place.verdicts
    (found,) = scan(place.home / ".claude" / "projects")
    assert (
        found["stop_after"] == 2
        and "failed 3 times" in found["reason"]
        and 0 < found["repeat_tokens"] < found["tokens"]
    )


def codex(place, provider):
    (home := place.home / ".codex").mkdir(exist_ok=True)
    (home / "config.toml").write_text(
        f'model = "m"\nmodel_provider = "a"\n[model_providers.a]\nname = "a"\nbase_url = "{provider.url}"\n'
        f'[analytics]\nenabled = false\n[projects."{place.project}"]\ntrust_level = "trusted"\n'
    )
    flags = ("--dangerously-bypass-hook-trust", "--sandbox", "danger-full-access")
    done = place.run(shutil.which("codex"), "exec", *flags, "Go")
    assert "Done." in done.stdout, done.stderr


def test_codex_is_denied_and_scan_reads_its_transcript(scripted, place, scan):
    a = scripted(steps(lambda _: call("exec_command", cmd=FAILS), 7), strict=False)
    codex(place, a)
    (found,) = scan(place.home / ".codex" / "sessions")
    assert (
        found["stop_after"] == 2
        and "failed 3 times" in found["reason"]
        and 0 < found["repeat_tokens"] < found["tokens"]
    )
    place.install("codex")
    codex(place, a)
    assert place.runs == 7 + 3 and all("Denied" in result for result in a.requests[-1].results[3:])
    assert "Do something else" in str(a.requests[-1].messages)


def test_codex_is_left_alone_while_it_works(scripted, place):
    place.install("codex")
    codex(place, scripted(steps(lambda _: call("exec_command", cmd="echo ran >> runs; wc -l runs"), 8), strict=False))
    assert place.runs == 8 and not place.verdicts


def gemini(place, command, count):
    """Gives what the model was last sent."""
    sent = []

    class Model(BaseHTTPRequestHandler):
        def do_POST(self):
            sent.append(self.rfile.read(int(self.headers["content-length"])).decode())
            asked = {
                "functionCall": {
                    "name": "run_shell_command",
                    "args": {"command": command, "description": f"Try {len(sent)}"},
                }
            }
            part = asked if len(sent) <= count else {"text": "Done."}
            reply = {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write(f"data: {json.dumps(reply)}\n\n".encode())

    (place.home / ".gemini").mkdir()
    settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": False}}
    (place.home / ".gemini" / "settings.json").write_text(json.dumps(settings))
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        done = place.run(
            *(shutil.which("gemini"), "--prompt", "Go", "--yolo", "--model", "gemini-2.5-flash"),
            GOOGLE_GEMINI_BASE_URL=f"http://127.0.0.1:{server.server_port}",
            GEMINI_API_KEY="made-up",
            GEMINI_CLI_TRUST_WORKSPACE="true",
        )
        server.shutdown()
    assert sent, done.stderr
    return sent


def test_gemini_cli_is_stopped(place):
    place.install("gemini-cli")
    sent = gemini(place, FAILS, 20)
    assert place.runs == 3 and len(sent) == 6 and "Denied" in sent[-1] and "Do something else" in sent[-1]
    assert "failed 3 times" in sent[-1]


def test_gemini_cli_is_left_alone_while_it_works(place):
    place.install("gemini-cli")
    assert len(gemini(place, "echo ran >> runs; wc -l runs", 8)) == 9 and place.runs == 8 and not place.verdicts
