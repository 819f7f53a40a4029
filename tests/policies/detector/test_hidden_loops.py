"""Loops in which no two calls running are alike, beside the healthy work that looks most like them."""

import subprocess

import pytest

from headway._types.observation import CallPosition
from headway._types.settings import Thresholds
from headway.policies.detector.driver import Detector
from headway.policies.detector.fingerprint import attempt_of, outcome_of
from tests.policies.detector.test_detector import kinds, sh
from tests.policies.test_policies import CLEAN


def python_error(n, error="NameError: name 'client' is not defined"):
    frame = f'  File "/tmp/job_{n}.py", line {n + 3}, in <module>\n    rows{n} = client.fetch()\n            ^^^^^^'
    return f"Traceback (most recent call last):\n{frame}\n{error}"


def node_error(n):
    return (
        f"/tmp/s{n}.js:{n}\nlet a{n} = db.x\n         ^\n\nReferenceError: db is not defined\n    at /tmp/s{n}.js:{n}:9"
    )


def script(n, result):
    return "run_code", {"code": f"rows{n} = client.fetch()"}, result, "write"


def lookup(n):
    return "get_page", {"n": n}, f"{n} {CLEAN}", "read"


ONE_ERROR = {
    "python": lambda n: [script(n, python_error(n))],
    "node": lambda n: [script(n, node_error(n))],
    "wrapped in JSON": lambda n: [
        script(n, '{"text": "' + python_error(n).replace("\n", "\\n") + '", "exit_code": 1}')
    ],
    "reads between": lambda n: [script(n, python_error(n)), lookup(n)],
    "a shell that also looks": lambda n: [
        sh(f"python /tmp/job_{n}.py", python_error(n)),
        sh(f"cat f{n}", f"{n} {CLEAN}"),
    ],
    "written anew": lambda n: [
        ("write_file", {"path": f"/tmp/job_{n}.py", "content": n}, "ok", "write"),
        sh(f"python /tmp/job_{n}.py", python_error(n)),
    ],
    "a tool that is not there": lambda n: [("web", {"q": n}, "!Tool web not found", "read"), lookup(n)],
}


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("name", ONE_ERROR)
def test_one_error_under_many_names_is_warned_of_and_then_refused(name, declared):
    said = [
        kind for kind in kinds([step for n in range(9) for step in ONE_ERROR[name](n)], declared) if kind != "allow"
    ]
    assert said[0] == "warn" and said[-1] in ("ask", "deny", "stop")


def test_nine_scripts_with_one_error_end_the_run():
    assert kinds([script(n, python_error(n)) for n in range(9)])[-1] == "stop"


HEALTHY = {
    "a new error each time": [script(n, python_error(n, f"KeyError: 'column{n}'")) for n in range(12)],
    "more output before the error": [script(n, f"{n} rows done\n{python_error(n)}") for n in range(12)],
    "logs that hold one traceback": [sh(f"cat pod{n}.log", f"pod{n}\n{python_error(n)}") for n in range(12)],
    "errors that are null": [("save", {"n": n}, '{"error": null}', "write") for n in range(12)],
    "visiting many folders": [
        step
        for n in range(12)
        for step in (
            ("cd", {"to": f"d{n}"}, f"In d{n}", "write"),
            ("ls", {}, f"file{n}", "read"),
            ("cd", {"to": ".."}, "At the top", "write"),
            ("ls", {}, "d0 d1 d2", "read"),
        )
    ],
    "going back to a list": [
        step for n in range(12) for step in (lookup(n), ("back", {}, "ok", "write"), ("items", {}, CLEAN, "read"))
    ],
}


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("name", HEALTHY)
def test_work_that_gets_somewhere_is_left_alone(name, declared):
    assert set(kinds(HEALTHY[name], declared)) == {"allow"}


def test_things_that_are_not_there_may_be_asked_for_in_turn():
    run = [step for n in range(12) for step in (lookup(n), ("get_avatar", {"user": n}, "!404 Not Found", "read"))]
    assert set(kinds(run)) <= {"allow", "warn"}


def test_going_back_and_forth_is_warned_of_and_then_denied_despite_a_trickle_of_news():
    there_and_back = [("cd", {"to": "a"}, "In a", None), ("ls", {}, "x y", None), ("cd", {"to": ".."}, "Top", None)]
    run = [step for n in range(8) for step in (*there_and_back, ("exists", {"name": n}, "false", None))]
    said = [kind for kind in kinds(run) if kind != "allow"]
    assert said[0] == "warn" and "deny" in said


def raised(line, status=1):
    return f"!CalledProcessError: {subprocess.CalledProcessError(status, line)}"


@pytest.mark.parametrize("argument", ["command", "script"])
@pytest.mark.parametrize(
    "answer",
    [
        raised,
        lambda line: "!RuntimeError: exit status 1",
        lambda line: "!ShellError: Command failed with exit code 1: ",
    ],
)
def test_no_match_is_an_answer_however_a_shell_tool_raises_it(answer, argument):
    lines = [f"rg -n 'error: not found {n}' src" for n in range(12)]
    assert set(kinds([("run_shell", {argument: line}, answer(line), "write") for line in lines])) == {"allow"}


@pytest.mark.parametrize(
    "answer",
    [
        lambda line: raised(line, 2),
        lambda line: "!RuntimeError: exit status 1\nsh: cd: src: No such file or directory",
        lambda line: "!RuntimeError: exit status 1\nthe sandbox is gone",
        lambda line: "!RuntimeError: exit status 127",
    ],
)
def test_a_search_that_really_fails_still_counts(answer):
    lines = [f"rg word{n} src" for n in range(12)]
    assert kinds([sh(line, answer(line)) for line in lines])[-1] == "stop"


LINES = [f"Clause {n} binds party {n * 7} to deliver {n * 13} crates." for n in range(1200)]


def lines(start, stop):
    return "\n".join(LINES[start:stop])


@pytest.mark.parametrize("effect", ["read", "write", None])
@pytest.mark.parametrize(
    ("whole", "part"),
    [
        ({"doc": "terms"}, lambda n: {"doc": "terms", "offset": n, "limit": 20}),
        ({}, lambda n: {"from_line": n, "to_line": n + 20}),
        ({"start": 0, "end": 200}, lambda n: {"start": n, "end": n + 20}),
    ],
)
def test_parts_of_a_text_that_was_read_whole_get_a_warning(whole, part, effect):
    run = [("show", whole, lines(0, 200), effect), *(("show", part(n), lines(n, n + 20), effect) for n in range(1, 50))]
    assert set(kinds(run)[4:]) == {"warn"}


@pytest.mark.parametrize(("first", "size"), [(20, 20), (200, 20)])
def test_further_pages_of_a_text_get_none(first, size):
    pages = [("show", {"offset": n}, lines(n, n + size), "read") for n in range(first, 1200, size)]
    assert set(kinds([("show", {}, lines(0, first), "read"), *pages])) == {"allow"}


def test_results_that_share_only_their_wrapping_get_none():
    wrapping = lines(0, 20)
    run = [sh("report", f"{lines(20, 60)} {wrapping} end"), *(sh(f"job {n}", f"{n} {wrapping} end") for n in range(9))]
    assert set(kinds(run)) == {"allow"}


@pytest.mark.parametrize("filler", [" ", "\n", "a", "1", "1/", "tmp", "\n ^", "Error: ", "AGE 1m", "rg ", "status: a_"])
def test_hostile_text_is_read_in_linear_time(filler):
    """No clock is read: a search that is not linear never returns."""
    for length in (7000, 1 << 19):
        text = 'exit status 1 AGE\n  File "x"\nOSError: no\n' + filler * (length // len(filler))
        assert outcome_of(text, True, searched=True).failed and attempt_of("sh", {"command": text}).shell == "runs"


def save(text, path="report.md", tool="write_file", **more):
    return tool, {"path": path, "content": text, **more}, "ok", "write"


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("between", [lookup, lambda n: save(f"draft {n}")], ids=["reads", "other versions"])
def test_writing_one_text_again_and_again_is_denied_despite_news_between(between, declared):
    run = [save("final"), save("final"), between(0), save("final"), between(1), save("final")]
    said = kinds(run, declared)
    assert said[-1] == "deny" and "deny" not in said[:-1]


REPEATED_WRITES = {
    "restoring a file before each experiment": [
        step for n in range(8) for step in (save("defaults"), sh(f"./tune --rate {n}", f"{n} {CLEAN}"))
    ],
    "one text in many files": [save("licence", f"package{n}/LICENSE") for n in range(12)],
    "appending one line": [
        step for n in range(4) for step in (*[save("-", tool="append_file")] * 2, lookup(n), lookup(n + 10))
    ],
    "appending by a mode": [step for n in range(4) for step in (*[save("-", mode="a")] * 2, lookup(n), lookup(n + 10))],
    "pressing one key": [
        step for n in range(4) for step in (*[("send_keys", {"content": "Down"}, "ok", "write")] * 2, lookup(n))
    ],
}


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("name", REPEATED_WRITES)
def test_writes_that_repeat_for_a_purpose_are_not_refused(name, declared):
    assert set(kinds(REPEATED_WRITES[name], declared)) <= {"allow", "warn"}


@pytest.mark.parametrize("error", ["!Tool browse not found.", "!Unknown tool: 'browse'"])
def test_a_tool_that_does_not_exist_is_denied_after_three_tries(error):
    run = [step for n in range(4) for step in (lookup(n), ("browse", {"page": n}, error, "read"))]
    said = kinds(run)
    assert said[-1] == "deny" and "deny" not in said[:-1]


def test_a_tool_that_reports_another_tool_missing_is_not_taken_for_missing_itself():
    run = [step for n in range(4) for step in (lookup(n), ("build", {"target": n}, "!Tool protoc not found", "write"))]
    assert set(kinds(run)) <= {"allow", "warn"}


def verdicts_with_reasons(codes):
    """Runs scripts that all end in one error, for a model that answers each ask with a new reason."""
    detector = Detector(Thresholds())
    said = []
    for step, code in enumerate(codes):
        call = attempt_of("run_code", {"code": code})
        verdict = detector.check(call, "write", step)
        if verdict.kind == "ask":
            detector.hear_words(f"reason {step}")
            verdict = detector.check(call, "write", step)
        said.append(verdict.kind)
        if verdict.kind == "allow":
            outcome = outcome_of(python_error(step), False)
            detector.observe(call, outcome, "write", CallPosition(step=step, position=0))
    return said


def test_a_new_script_with_a_reason_may_follow_five_of_one_error_but_not_seven():
    assert verdicts_with_reasons("abcdefgh") == ["allow"] * 7 + ["deny"]


def test_a_script_that_was_tried_is_denied_after_five_of_one_error():
    assert verdicts_with_reasons("abcdea") == ["allow"] * 5 + ["deny"]


def launch(result):
    return "launch", {}, result, None


def valve(position):
    return "valve", {"to": position}, f"The valve is {position}", None


FUMBLING = [launch("!shut"), valve("half"), launch("!half"), valve("open"), valve("shut"), launch("!shut")]


def test_a_call_whose_error_follows_other_calls_may_be_tried_after_one_of_them():
    assert set(kinds([*FUMBLING, valve("open"), valve("open"), launch("Launched")])) <= {"allow", "warn"}


def test_such_a_call_is_still_stopped_if_it_keeps_failing():
    assert kinds([*FUMBLING, *[valve("open"), launch("!shut")] * 5])[-1] == "stop"
