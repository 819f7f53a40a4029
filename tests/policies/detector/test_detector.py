"""`headway.Detector`, and the rules that spare healthy work. Loops stand beside the work that looks like them."""

import json
import random
import subprocess
import sys
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

import headway
from headway.testing import call, calls
from tests.policies.test_policies import CLEAN, HEALTHY, LOOPS, steps
from tests.rig import account, agent

chance = random.Random(0)


def kinds(run, declared=True, **thresholds):
    """A step is a call, or a list of them: a tool, its arguments, its result (! for a failure) and its effect."""
    detector, said = headway.Detector(**thresholds), []
    for step in run:
        batch = step if isinstance(step, list) else [step]
        verdicts = [detector.check(tool, given, effect if declared else None) for tool, given, _, effect in batch]
        said += [verdict.kind for verdict in verdicts]
        for verdict, (tool, arguments, result, _) in zip(verdicts, batch, strict=True):
            if verdict.runs:
                detector.observe(tool, arguments, result.removeprefix("!"), failed=result.startswith("!"))
        if "stop" in said:
            break
        detector = headway.Detector(state=json.loads(json.dumps(detector.state)), **thresholds)
    return said


def sh(line, result, **more):
    return "bash", {"command": line, **more}, result, "write"


def checked_round(change):
    checks = [sh(f"check{n}", f"{n}: {CLEAN}") for n in range(5)]
    return [step for n in range(4) for step in (*checks, sh(change.format(n), ""))]


def hexes(length):
    return f"{chance.getrandbits(4 * length):0{length}x}"


SPARED = {
    **{
        change: checked_round(change)
        for change in ("sed -i s/a/{}/ f", "cat > f{} <<E", "python fix{}.py", "git apply {}")
    },
    "the same failures after a change": [
        step for n in range(2) for step in (*(sh(f"check{k}", f"!{k} is wrong") for k in range(2)), sh(f"fix {n}", ""))
    ],
    **{
        f"no match: {said}": [sh(f"cd src && {program} word{n} . | {program} -v test", said) for n in range(12)]
        for program, said in (
            ("grep -rn", "!exit status 1\n"),
            ("rg", "![exit_code=1]"),
            ("git grep", "!"),
            ("LC_ALL=C timeout 5 grep", "!"),
        )
    },
    "a search tool with no match": [("Grep", {"pattern": n}, "No matches found", "read") for n in range(12)],
    "a wordy search with no match": [("grep", {"for": n}, f"No matches found. {CLEAN}", "read") for n in range(12)],
    "edits with one acknowledgement": [
        ("Edit", {"file_path": "a", "new_string": n}, CLEAN, "write") for n in range(12)
    ],
    "patches": [("apply_patch", {"input": f"+{n}"}, CLEAN, "write") for n in range(12)],
    "tickets that differ in their description": [
        ("create_ticket", {"team": "a", "description": n}, CLEAN, "write") for n in range(12)
    ],
    "waiting with no keys": [("write_stdin", {"session_id": 7, "chars": ""}, "Process running", "write")] * 20,
    "reading a job's output": [("BashOutput", {"bash_id": "b"}, "<status>running</status>", "write")] * 20,
    "lookups that differ in an id and a time": [
        ("lookup", {"n": n}, f"{CLEAN} {uuid.UUID(int=chance.getrandbits(128))} at 2026-01-02T03:04:{n:02}Z", "read")
        for n in range(12)
    ],
    **{
        f"progress: {line}": [sh("make", f"{line.format(9000 + 17 * n)}\n{CLEAN}") for n in range(12)]
        for line in ("Rows done: {}", "Size: {}kB", "Next file: part{}", "{} passed")
    },
    "an id that is the answer": [("next_job", {}, f"Job ID: {n}", "write") for n in range(12)],
    "books that differ in their title": [
        ("get_book", {"lang": "en", "title": n}, f"{CLEAN} {hexes(32)}", "read") for n in range(12)
    ],
    "jobs that differ in their number": [("next", {}, f"job_id: {1000 + n}\n{CLEAN}", "write") for n in range(12)],
    "files that are not there": [sh(f"test -f conf{n}", "!exit status 1") for n in range(12)],
    "checks that fail while they are pending": [sh("sleep 60; gh pr checks", "!exit status 8\nlint pending")] * 12,
    "posts with one acknowledgement": [("post_message", {"to": n}, CLEAN, "write") for n in range(12)],
    "paging a file": [("read", {"path": "a", "offset": 1 + 50 * n}, f"{n} {CLEAN}", "read") for n in range(12)],
    "paging a file that was cut": [
        ("read", {"path": "a", "offset": 50 * n}, f"{n} {CLEAN}\n[900 more lines]", "read") for n in range(12)
    ],
    "one slip in eight calls": [
        [("read", {"path": f"{folder}/{n}"}, f"{mark}{n} {CLEAN}", "read") for n in range(8)]
        for folder, mark in (("scr", "!"), ("src", ""))
    ],
}


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("name", SPARED)
def test_healthy_work_is_never_questioned(name, declared):
    assert set(kinds(SPARED[name], declared)) <= {"allow", *(["warn"] if "failures" in name else [])}


STOPPED = {
    **{
        header: [sh("make", f"{header.format(make())}\n{CLEAN}") for _ in range(12)]
        for header, make in {
            "Chunk ID: {}": lambda: hexes(6),
            "Process Group PGID: {}": lambda: chance.randrange(9999),
            "Randomized with seed {}": lambda: chance.randrange(99999),
            '{{"id": "dep_{}x", "error": "no"}}': lambda: hexes(8) + "7",
            "[worker=w{}x]": lambda: hexes(5) + "7",
            "Process running with session ID {}": lambda: chance.randrange(99999),
        }.items()
    },
    "an id in a footer": [sh("make", "!" + f"{CLEAN}\n" * 30 + f"Run-Id: {n}\n") for n in range(12)],
    "a new description": [sh("make", "", description=f"Try {n}") for n in range(12)],
    "a new explanation": [("fetch", {"url": "a", "explanation": n}, CLEAN, "read") for n in range(12)],
    "one grep": [sh("grep word .", "!exit status 1")] * 12,
    "one edit": [("Edit", {"file_path": "a", "new_string": "b"}, CLEAN, "write")] * 12,
    "the same keys": [("write_stdin", {"session_id": 7, "chars": "y"}, "Go on?", "write")] * 12,
}


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("name", STOPPED)
def test_a_repeat_is_stopped_whatever_dresses_it_up(name, declared):
    assert kinds(STOPPED[name], declared) == ["allow", "allow", "warn", "deny", "deny", "stop"]


@pytest.mark.parametrize(
    "run",
    [
        [sh(f"grep word{n} missing", "!exit status 2\ngrep: missing: No such file") for n in range(20)],
        [[("read", {"path": n}, "!no such file", "read") for n in range(8)]] * 20,
        [[("read", {"path": f"{k}/{n}"}, "!no such file", "read") for n in range(3)] for k in range(20)],
        [sh(f"check{n % 4}", f"{n % 4} {CLEAN}") for n in range(40)],
        [("write_stdin", {"session_id": 7}, "Process running", "write")] * 60,
    ],
)
def test_what_only_looks_like_spared_work_is_stopped(run):
    assert "stop" in kinds(run)


@pytest.mark.parametrize(
    "run",
    [
        [("read", {"path": "a", "offset": n, "limit": n and 20}, f"{n} {CLEAN}", "read") for n in range(30)],
        [("rows", {"page": n}, '{"rows": []}', "read") for n in range(30)],
        [("rows", {"page": n}, json.dumps({"items": [], "page": n, "next": f"c{n}"}), "read") for n in range(30)],
    ],
)
def test_a_hunch_only_warns(run):
    assert set(kinds(run)[5:]) == {"warn"}


@pytest.mark.slow
def test_it_agrees_with_a_turn_on_healthy_work_and_on_loops():
    assert all(set(kinds(run)) <= {"allow", "warn"} for run in HEALTHY.values())
    assert all(kinds(run)[-1] == "stop" and len(kinds(run)) <= within for run, within in LOOPS.values())


@pytest.mark.slow
@given(st.lists(steps, min_size=1, max_size=5), st.sampled_from(["read", "write", None]))
def test_any_cycle_of_up_to_five_calls_is_stopped(cycle, effect):
    results = {json.dumps(step[:2], sort_keys=True): step[2] for step in cycle}
    said = kinds([(*step[:2], results[json.dumps(step[:2], sort_keys=True)], effect) for step in cycle] * 100)
    assert said[-1] == "stop" and (len(said) <= 15 or "sleep" in str(cycle) or "503" in str(cycle))


def test_a_poll_that_never_changes_is_denied_by_its_count():
    detector = headway.Detector()
    for _ in range(35):
        assert detector.check("job_status", {"id": 1}, "poll").runs
        detector.observe("job_status", {"id": 1}, "running", effect="poll")
    assert "the same answer 35 times in a row" in detector.check("job_status", {"id": 1}, "poll").message


def test_a_reason_buys_one_attempt():
    detector = headway.Detector()
    for n in range(5):
        detector.observe("search", {"q": n}, "No results")
    assert [detector.check("search", {"q": 9}, reason=reason).kind for reason in ("", "Another index", "")] == [
        *("ask", "allow", "ask")
    ]


def test_it_takes_any_arguments_and_results_and_keeps_no_credential():
    detector, odd = headway.Detector(), {1: b"\xff", "when": {object}, "key": "sk-abcdefgh12345678ijklmnop"}
    for arguments, result in ((odd, odd), ("{not json", "\ud800"), (None, None), ([1], ValueError("token=hunter2222"))):
        assert detector.check("f", arguments).runs
        detector.observe("f", arguments, result, failed=True)
    assert "sk-abc" not in (state := json.dumps(detector.state)) and "hunter" not in state


@pytest.mark.parametrize("options", [{"same_run": 2}, {"same_runs": 0}, {"state": {"memory": 3}}])
def test_bad_options_are_refused(options):
    with pytest.raises(headway.InvalidInput):
        headway.Detector(**options)


def test_it_loads_neither_temporal_nor_the_store():
    slow_to_load = {"temporalio", "sqlalchemy", "headway._types.records", "headway._types.operations"}
    code = f"import sys, headway; headway.Detector().check('f', {{}}); print({slow_to_load} & {{*sys.modules}})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.slow
async def test_a_turn_spares_shell_work_and_stops_a_repeat_under_a_header(scripted, connect, tmp_path):
    (tmp_path / "f").write_text("a")
    checks = [call("shell", command=f"echo {n} {CLEAN!r}") for n in range(4)]
    searches = [call("shell", command=f"grep word{n} f") for n in range(7)]
    slips = [calls(*(call("read_file", path=f"{n}{end}") for n in range(8))) for end in (".tx", ".txt")]
    for n in range(8):
        (tmp_path / f"{n}.txt").write_text(f"file {n}")
    repeat = call("shell", command="echo Process Group PGID: $$; echo stuck")
    a = scripted(*checks, call("shell", command="sed -i s/a/b/ f"), *checks, *searches, *slips, repeat)
    async with connect(agent("shell", "read_file"), a=a, config={"tools": {"shell": {"approval": "never"}}}) as client:
        turn = await client.run("default", "Go")
        refused = [each.outcome == "refused" for each in (await account(client, turn)).calls]
    assert turn.stop.code == "LOOP_DETECTED" and refused == [False] * (9 + 7 + 16 + 3) + [True] * 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("receipt", "approval", "runs", "stop"),
    [
        (lambda count: f"Paid. Receipt {uuid.uuid4()}.", "never", 3, "LOOP_DETECTED"),
        (lambda count: f"Paid. Receipt number {1000 + count}.", "never", 50, "LIMIT_REACHED"),
        (lambda count: f"Paid. Receipt number {1000 + count}.", "repeat", 1, None),
    ],
)
async def test_a_repeated_payment_runs_as_often_as_the_readme_says(scripted, connect, receipt, approval, runs, stop):
    paid = []

    @headway.tool(approval=approval)
    def pay(dollars: int) -> str:
        """Pay the supplier."""
        paid.append(dollars)
        return receipt(len(paid))

    async with connect(agent(pay), a=scripted(call("pay", dollars=40))) as client:
        turn = await client.run("default", "Go")
    assert (len(paid), turn.stop and turn.stop.code) == (runs, stop)
