"""The fallback policy's bound, and the repeat detector on healthy work and on loops."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headway._types.completion import Completion
from headway._types.failure import ErrorClass, Failure
from headway._types.observation import CallPosition, Observation
from headway._types.operations import Degenerated, TruncatedEarly
from headway._types.settings import Fallback, Rule, Thresholds
from headway._types.turn import Stop
from headway.policies.detector import gate, patterns, progress
from headway.policies.detector.action_types import action_type
from headway.policies.detector.fingerprint import attempt_of, outcome_of
from headway.policies.detector.repetition import Watch, repeating_tail
from headway.policies.models import fallback, replies, waiting

RULES = Thresholds()

failures = st.builds(
    Failure,
    error_class=st.sampled_from(ErrorClass),
    message=st.just("no"),
    retry_after_s=st.none() | st.floats(0, 200),
    sent=st.booleans(),
    own=st.booleans(),
)
setbacks = failures | st.just(Degenerated(where="text", excerpt="x")) | st.just(TruncatedEarly(tokens=1))
policies = st.builds(
    Fallback,
    rules=st.dictionaries(
        st.sampled_from(sorted(set(ErrorClass) - {"bad_request"})), st.builds(Rule, retries=st.integers(0, 5))
    ),
    late_requests=st.none() | st.integers(0, 6),
    deadline_seconds=st.floats(0, 300),
)


@given(st.integers(1, 6), policies | st.just(Fallback()), st.lists(setbacks, min_size=1), st.booleans(), st.randoms())
def test_any_chain_under_any_failures_ends_within_the_bound(models, policy, answers, patient, chance):
    policy = policy if patient or policy.late_requests is not None else policy.but(late_requests=4)
    progress = fallback.ChainProgress(tuple(f"p/{n}" for n in range(models)), policy, patient=patient)
    now, sent = 0.0, 0
    for turn in range(1000):
        answer = answers[turn % len(answers)]
        sent += getattr(answer, "sent", True)
        if isinstance(move := fallback.after(progress, answer, now, chance.random()), Stop):
            break
        if isinstance(move, fallback.Wait):
            model = chance.choice(list(move.not_before))
            now = min(max(now + 1, move.not_before[model]), move.until)
            move = fallback.woken(move, model if now < move.until else None, now)
        assert progress.deadline in (None, move.progress.deadline)
        assert move.progress.deadline is not None or move.progress.position >= progress.position
        now, progress = now + getattr(move, "delay", 0), move.progress
    late = waiting.most_late_requests(policy)
    bound = fallback.request_bound(models, policy) + (0 if patient else policy.late_requests - late)
    assert isinstance(move, Stop) and sent <= bound


def test_the_default_bound_is_the_one_in_the_docs():
    assert [fallback.request_bound(models, Fallback()) for models in (1, 2, 3)] == [15, 18, 21]


def play(steps):
    """Each step is a tool, its arguments, its result and its effect. A result that opens with ! is a failure."""
    memory, verdicts = progress.DetectorState(), []
    for number, (tool, arguments, result, effect) in enumerate(steps, 1):
        attempt = attempt_of(tool, arguments)
        verdicts.append(verdict := gate.judge(memory, attempt, effect, RULES, {}))
        memory = gate.after(memory, verdict, number)
        if not isinstance(verdict, gate.Question | gate.Deny):
            seen = Observation(step=number, attempt=attempt, outcome=outcome_of(result, result.startswith("!")))
            memory = progress.observe(memory, seen, CallPosition(step=number, position=0), effect, RULES)
        elif stop := gate.give_up(memory, verdict.why, 0, RULES):
            return verdicts, stop, memory
    return verdicts, None, memory


CLEAN = "Success: no issues found in 12 source files, and nothing more to say about any of them."
HEALTHY = {
    "polling a job": [("job", {}, "still running", "poll")] * 30,
    "waiting on a shell command": [("sh", {"command": ""}, "[still running]", "write")] * 20,
    "sleeping between checks": [("sh", {"command": "sleep 60; jobs"}, CLEAN, "write")] * 20,
    "reading a stream": [("read_output", {}, f"chunk {n} " * 900, "write") for n in range(50)],
    "pressing next month": [("click", {"on": "next"}, f"month {n}", "write") for n in range(12)],
    "paging": [("page", {"n": n}, f"rows {n} " * 20, "read") for n in range(300)],
    "edit, check": [s for n in range(20) for s in (("edit", {"n": n}, "ok", "write"), ("check", {}, CLEAN, "read"))],
    "rereading after each edit": [
        step
        for n in range(5)
        for step in [("edit", {"n": n}, "ok", "write"), *(("read", {"f": f}, f"{f} {CLEAN}", "read") for f in range(8))]
    ],
    "an outage": [("api", {}, "!429 Too Many Requests", "read")] * 4 + [("api", {}, "data", "read")],
    "bulk writes": [("save", {"n": n}, "ok", "write") for n in range(300)],
    "bulk writes with receipts": [("save", {"n": n}, f"{CLEAN} req_{n:08}", "write") for n in range(50)],
    "bulk quiet commands": [("sh", {"command": f"touch {n}"}, "", "write") for n in range(50)],
    "yes-or-no reads": [("in_stock", {"item": n}, "true", "read") for n in range(50)],
    "a test that fails anew": [
        s
        for n in range(20)
        for s in (("edit", {"n": n}, "ok", "write"), ("sh", {"command": "pytest"}, f"!{n} failed", "write"))
    ],
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_work_is_never_questioned(name):
    verdicts, stop, _ = play(HEALTHY[name])
    assert stop is None and all(isinstance(verdict, gate.Allow) for verdict in verdicts)


def noisy(n):
    stamp, uuid = f"2026-01-0{n % 9 + 1}T10:00:{n:02}Z", f"3f2a{n:04}-0000-4000-8000-00000000000a"
    return f"{stamp} pid={4000 + n} took {n}.5ms id {uuid}: {CLEAN}"


LOOPS = {
    "A-B-A-B": ([("f", {"x": n % 2}, f"{CLEAN}{n % 2}", "write") for n in range(40)], 15),
    "a cycle of five": ([("f", {"x": n % 5}, f"{n % 5}", "write") for n in range(40)], 15),
    "four reads and a write": (
        [("f", {"x": n % 5}, f"{n % 5}", "write" if n % 5 == 4 else "read") for n in range(40)],
        15,
    ),
    "one read in each message": ([("read", {"path": "a"}, CLEAN, "read")] * 40, 8),
    "durations and process ids": ([("sh", {"command": "make"}, noisy(n), "write") for n in range(40)], 8),
    "different calls, nothing new": ([("search", {"q": n}, "No results", "read") for n in range(40)], 15),
    "one kind of failure": ([("sh", {"command": f"kubectl get {n}"}, f"!no {n}", "write") for n in range(40)], 15),
    "an outage that never ends": ([("api", {}, "!503 Service Unavailable", "read")] * 40, 8),
    "a poll that fails": ([("job", {}, "!no such job", "poll")] * 40, 8),
    "a sleep before a failure": ([("sh", {"command": "sleep 1; push"}, "!denied", "write")] * 40, 8),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_stopped_in_time(name):
    steps, within = LOOPS[name]
    verdicts, stop, _ = play(steps)
    assert stop.code == "LOOP_DETECTED" and len(verdicts) <= within


def test_a_polls_wait_doubles_up_to_a_minute_and_starts_again_on_news():
    verdicts, _, _ = play([("job", {}, "running", "poll")] * 9 + [("job", {}, "halfway", "poll")] * 3)
    assert [verdict.delay for verdict in verdicts] == [0, 1, 2, 4, 8, 16, 32, 60, 60, 60, 1, 2]


steps = st.tuples(
    st.sampled_from("fg"),
    st.dictionaries(st.sampled_from(["x", "command"]), st.sampled_from(["git a", "b", "sleep 1"])),
    st.sampled_from(["ok", CLEAN, "!no", "!503", "no results"]),
)


@given(st.lists(steps, min_size=1, max_size=5), st.sampled_from(["read", "idempotent", "write", "poll"]))
def test_any_cycle_of_up_to_five_calls_is_stopped(cycle, effect):
    results = {json.dumps(step[:2], sort_keys=True): step[2] for step in cycle}
    verdicts, stop, memory = play(
        [(*step[:2], results[json.dumps(step[:2], sort_keys=True)], effect) for step in cycle] * 100
    )
    may_wait = effect == "poll" or "sleep" in str(cycle) or "503" in str(cycle)
    assert stop is not None and (may_wait or len(verdicts) <= 15)
    assert progress.DetectorState.model_validate_json(memory.model_dump_json()) == memory


@pytest.mark.slow
def test_the_detectors_state_is_bounded():
    def size(calls):
        return len(
            play([("f", {"n": n}, f"{CLEAN} {n}", ["read", "poll"][n > calls // 2]) for n in range(calls)])[
                2
            ].model_dump_json()
        )

    assert size(3000) < size(600) * 1.05


def test_confidences_follow_their_formulas():
    assert [patterns.confidence(*each) for each in [(2, 2), (3, 6), (3, 7), (9, 9)]] == [None, 0.6, None, 0.9]
    assert [patterns.loop_confidence(windows) for windows in (2, 99)] == [0.7, 0.95]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cd x && GIT_TRACE=1 /usr/bin/git push", "git_operation"),
        ("sudo kubectl apply -f x", "k8s_operation"),
        ("gh run watch", "ci_cd"),
        (["sed", "-i", "s/a/b/", "f"], "code_change"),
        ("echo git push", "command"),
        (None, "tool_use"),
    ],
)
def test_an_action_type_comes_from_the_shell_line(command, expected):
    assert action_type(None, {"command": command}) == expected


def prose(length, seed=0):
    chance = random.Random(seed)
    return " ".join("".join(chance.choices("abcdefghij", k=chance.randint(2, 8))) for _ in range(length))[:length]


def caught_after(text, chunk=7):
    watch = Watch(RULES.repeated_chars)
    return next((at + chunk for at in range(0, len(text), chunk) if watch.feed(text[at : at + chunk])), None)


@given(st.integers(3, 3000), st.integers(0, 3000), st.integers(1, 300))
def test_any_period_from_a_word_to_a_long_paragraph_is_caught(period, before, chunk):
    passage = "xy" + prose(period - 2, seed=1)
    assert caught_after(prose(before) + passage * (4000 // period + 6), chunk) <= before + max(2000, 4 * period + 500)


@pytest.mark.parametrize(
    "text",
    [
        "| a | b |\n|" + "-" * 3000 + "|\n" + "".join(f"| row {n} | the same words again |\n" for n in range(300)),
        "".join(f"┌{'─' * 200}┐\n│ box {n} │\n└{'─' * 200}┘\n" for n in range(40)),
        "```python\n" + "".join(f"def get_{n}(self):\n    return self._values[{n}]\n\n" for n in range(300)) + "```",
        json.dumps([{"id": n, "status": "active", "tags": [], "zeros": [0] * 500} for n in range(40)], indent=2),
        "".join(f"{n}. Check that the lamp is lit.\n" for n in range(300)),
        prose(100_000),
    ],
    ids=["table", "boxes", "code", "json", "list", "prose"],
)
def test_items_that_differ_are_not_repetition(text):
    assert caught_after(text) is None


def test_endless_filler_is_caught_in_the_end():
    assert caught_after("Here:" + "\n" * 50_000) < 17_000


def test_at_a_length_finish_three_times_is_enough_in_a_list_too():
    assert repeating_tail(prose(500) + "The sea was calm today. " * 3 + "The sea")
    assert repeating_tail("".join(f"{n}. Check that the lamp is lit.\n" for n in range(8, 11)) + "11")
    assert not repeating_tail(prose(500) + "The sea was calm today. " * 2)
    assert not repeating_tail("".join(f"{n}. Check lamp {n}.\n" for n in range(99)) + "-" * 80)


def test_a_limit_spent_on_hidden_reasoning_is_not_the_providers_fault():
    silent = Completion(text="", calls=(), finish="length")
    assert [replies.judge(silent, billed).kind for billed in (None, 3, 4096)] == ["stunted", "stunted", "replied"]
