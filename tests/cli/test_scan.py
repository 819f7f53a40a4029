"""`headway scan`, on files as people really save them."""

import codecs
import gzip
import json
import subprocess
import sys

import pytest

from headway._cli.scan import scan
from headway._setup import project
from tests.rig import ROOT, SHARED

TRACES = SHARED / "traces"


def openai_run(name, results):
    messages = [{"role": "user", "content": "Καλημέρα\u2028你好"}]
    for result in results:
        call = {"id": "call_0", "type": "function", "function": {"name": "deploy", "arguments": '{"env": "prod"}'}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": "call_0", "content": result, "is_error": result == "no"})
    return {"id": name, "messages": messages}


def anthropic_run(name, results):
    messages = [{"role": "user", "content": [{"type": "text", "text": "Go"}]}]
    for result in results:
        answer = {
            "type": "tool_result",
            "tool_use_id": "t",
            "content": [{"type": "text", "text": result}],
            "is_error": True,
        }
        messages.append(
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "t", "name": "deploy", "input": {"env": "prod"}}],
            }
        )
        messages.append({"role": "user", "content": [answer]})
    return {"id": name, "messages": messages}


RUNS = [openai_run("loop", ["no"] * 6), openai_run("fine", "abcdef"), anthropic_run("other", ["no"] * 6)]
LINES = "".join(json.dumps(run, ensure_ascii=False) + "\n" for run in RUNS)
STOPPED = {
    "warn_after": 1,
    "stop_after": 2,
    "code": "LOOP_DETECTED",
    "reason": "deploy(env='prod') failed 3 times with: no",
}
EXPECTED = [{"id": "loop", **STOPPED}, {"id": "fine", **dict.fromkeys(STOPPED)}, {"id": "other", **STOPPED}]


@pytest.fixture
def scanned(tmp_path, capsys):
    def scanned(saved, as_json=True, polls=None):
        (tmp_path / "runs").write_bytes(saved)
        status = scan(project.load(), ["runs"], polls, None, as_json)
        out, err = capsys.readouterr()
        return status, [json.loads(line) for line in out.splitlines()] if as_json else out, err

    return scanned


@pytest.mark.parametrize(
    "saved",
    [
        LINES.encode(),
        gzip.compress(LINES.encode()),
        codecs.BOM_UTF8 + LINES.replace("\n", "\r\n\r\n").encode(),
        gzip.compress(LINES.encode("utf-16")),
        LINES.replace('"assistant"', '"Assistant"').rstrip().encode(),
        json.dumps(RUNS).encode(),
        json.dumps(RUNS, indent=2).encode("utf-16-le"),
    ],
    ids=["lines", "gzip", "bom and crlf", "utf-16", "letter case", "array", "indented"],
)
def test_every_way_of_saving_gives_the_same_findings(scanned, saved):
    assert scanned(saved) == (0, EXPECTED, "")


def test_a_bad_line_is_named_and_the_scan_goes_on(scanned):
    _, found, err = scanned(("{oops\n[[\n" + LINES + '{"messages": [7]}\n3\n').encode())
    assert found == EXPECTED and [line.split(": ")[0] for line in err.splitlines()] == [
        "runs:1",
        "runs:2",
        "runs:6",
        "runs:7",
    ]


def test_a_run_in_another_format_is_not_taken_for_a_healthy_one(scanned):
    _, found, err = scanned(LINES.replace('"assistant"', '"ai"').encode())
    assert found == [] and "unknown role 'ai'" in err


def test_a_file_that_is_cut_short_or_empty_says_so(scanned):
    assert "cannot read runs" in scanned(gzip.compress(LINES.encode())[:-20])[2]
    assert scanned(b"") == (2, [], "headway: found no run to scan\n")


def test_people_get_the_repeat_table_and_a_poll_can_be_named(scanned):
    waiting = json.dumps(openai_run("job", ["still running"] * 9)).encode()
    assert scanned(waiting, polls=["deploy"])[1][0]["stop_after"] is None
    told = scanned(waiting, as_json=False)[1]
    assert "1 of 1 runs" in told
    assert "job: stopped after 3 of 9 calls" in told and "deploy 9 9 8 8" in " ".join(told.split())


def atif(count, **fields):
    step = {
        "source": "agent",
        "tool_calls": [{"tool_call_id": "c", "function_name": "deploy", "arguments": {"env": "prod"}}],
        "observation": {"results": [{"content": "no", "extra": {"tool_result_is_error": True}}]},
        "metrics": {"prompt_tokens": 90, "completion_tokens": 10},
    }
    copied = [{"source": "user", "is_copied_context": True}, step | {"is_copied_context": True}]
    return {"schema_version": "ATIF-v1.6", "steps": [*copied, *[step] * count], **fields}


def test_a_folder_is_read_with_each_trajectorys_continuation_and_sub_agents(tmp_path, capsys):
    first = atif(2, session_id="top", continued_trajectory_ref="run.cont-1.json", subagent_trajectories=[atif(1)])
    (tmp_path / "runs" / "deep").mkdir(parents=True)
    for name, saved in {"run.json": first, "run.cont-1.json": atif(3), "config.json": {"model": "m"}}.items():
        (tmp_path / "runs" / "deep" / name).write_text(json.dumps(saved, indent=1))
    assert scan(project.load(), ["runs"], None, None, True) == 0
    top, below = map(json.loads, capsys.readouterr().out.splitlines())
    assert top == {"id": "top", **STOPPED, "tokens": 500, "repeat_tokens": 400} and below["repeat_tokens"] == 0
    scan(project.load(), ["runs"], None, None, False)
    assert "Repeats cost 400 of 600 tokens (66.7%)." in capsys.readouterr().out


def test_a_session_log_that_is_cut_short_or_odd_keeps_its_findings(scanned):
    lines = [{"type": "summary", "leafUuid": "x"}, {"type": "user", "uuid": "odd", "message": 7}]
    lines += [
        {"type": message["role"], "uuid": number, "message": message}
        for number, message in enumerate(anthropic_run("", ["no"] * 6)["messages"])
    ]
    _, found, err = scanned("\n".join(map(json.dumps, lines)).encode()[:-9])
    assert found == [{"id": "runs", **STOPPED}] and [line.split(": ")[0] for line in err.splitlines()] == [
        "runs:2",
        "runs:15",
    ]


@pytest.mark.slow
@pytest.mark.skipif(not TRACES.exists(), reason="the recorded runs are kept outside the project")
def test_on_real_runs_it_saves_thirteen_percent_and_spares_solved_ones():
    def score(folder):
        command = [sys.executable, ROOT / "benchmarks/detector.py", TRACES / folder]
        last = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()[-1]
        _, denied, _, _, saved = (cell.strip() for cell in last.strip("|").split("|"))
        return int(denied.split()[0]), float(saved.rstrip("%"))

    denied, saved = score("dev")
    assert denied == 0 and saved >= 13 and score("recent")[0] <= 1
    denied, saved = score("fresh")
    assert denied <= 3 and saved >= 3.4


def test_a_continuation_whose_name_no_file_could_have_is_only_missing(scanned):
    status, (found,), _ = scanned(json.dumps(atif(6, continued_trajectory_ref="x" * 300)).encode())
    assert (status, found["code"]) == (0, "LOOP_DETECTED")
