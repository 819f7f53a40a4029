"""Waiting is no loop, and a loop that looks like waiting still ends."""

import itertools

import pytest

import headway
from headway._types.observation import CallPosition
from headway._types.settings import Thresholds
from headway.policies.detector.driver import Detector
from headway.policies.detector.fingerprint import attempt_of, outcome_of
from headway.policies.detector.progress import DetectorState
from headway.testing import call, calls
from tests.policies.detector.test_detector import kinds, sh
from tests.policies.test_policies import CLEAN
from tests.rig import agent

POLL_TRIES = 35
FIRING = "Alert HighLatency is firing for checkout-api in eu-west-1, with a p99 above its threshold."


def pods(state, age):
    return f"NAME  READY  STATUS  RESTARTS  AGE\ndb-0  1/1  Running  0  9d\nweb-0   {state}   0   {age}"


NOT_READY = {
    "a pod's seconds": lambda n: sh("kubectl get pods", pods("0/1     Running", f"{4 * n}s")),
    "a pod's minutes": lambda n: sh("kubectl get pods", pods("0/1     Running", f"{n + 9}m")),
    "a container": lambda n: ("get_pods", {}, pods("0/1     ContainerCreating", f"{n}s"), "read"),
    "a deployment": lambda n: sh(
        "kubectl get deploy web", f"NAME  READY  UP-TO-DATE  AVAILABLE  AGE\nweb   1/3    3   1   {n}h"
    ),
    "a rollout that times out": lambda n: sh(
        "kubectl rollout status deploy/web --timeout=5s", "!exit status 1\nWaiting for deployment web to finish"
    ),
    "a health check": lambda n: sh("docker ps", f"{CLEAN}\nweb   Up {n + 2} minutes (health: starting)"),
    "a build": lambda n: ("build_status", {"id": 7}, f'{{"log": "{CLEAN * 3}", "status": "in_progress"}}', "write"),
    "a stack": lambda n: sh("aws cloudformation describe-stacks", f'{CLEAN * 3} "StackStatus": "CREATE_IN_PROGRESS"'),
    "a request": lambda n: sh("curl -s localhost/jobs/7", '{"state": "queued"}'),
    "a service that is starting": lambda n: ("get_health", {}, "!503: the database is not ready", "read"),
    "two states in turn": lambda n: ("get_job", {}, ("pending", "queued")[n % 2], "read"),
}


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("name", NOT_READY)
def test_checking_what_says_that_it_is_not_ready_is_a_poll_with_a_polls_bound(name, declared):
    said = kinds([NOT_READY[name](n) for n in range(80)], declared)
    assert set(said[:POLL_TRIES]) == {"allow"} and said[-1] == "stop" and len(said) <= POLL_TRIES + 4


@pytest.mark.parametrize(
    "step",
    [
        lambda n: sh("kubectl get pods", pods("1/1     Running", f"{n + 9}m")),
        lambda n: sh("kubectl get pods", pods("0/1     CrashLoopBackOff", f"{n + 9}m")),
        lambda n: sh("kubectl get pods", pods("0/1     Completed", f"{n}s")),
        lambda n: ("get_rows", {}, "!Error running the query", "read"),
        lambda n: sh("make test", "!0/1 tests passed"),
        lambda n: sh("cat notes.md", f"{CLEAN * 3} The patent is still ours, pending review. {CLEAN * 3}"),
        lambda n: sh("curl -X POST localhost/jobs", '{"state": "queued"}'),
        lambda n: ("refund", {"order": 1}, '{"status": "pending"}', "write"),
    ],
)
def test_a_repeat_that_only_has_the_words_of_waiting_is_stopped_at_once(step):
    assert kinds([step(n) for n in range(20)]) == ["allow", "allow", "warn", "deny", "deny", "stop"]


PAUSES = {
    "wait": lambda n: ("wait", {"seconds": 60}, "Waited.", "write"),
    "a read": lambda n: ("sleep", {"seconds": 60}, "ok", "read"),
    "a poll": lambda n: ("pause", {"minutes": 1}, "ok", "poll"),
    "longer each time": lambda n: ("wait_seconds", {"seconds": n}, f"Waited {n} of them.", "idempotent"),
    "a shell": lambda n: sh(f"sleep {n + 1}", ""),
}


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("answer", [FIRING, "!connection refused"])
@pytest.mark.parametrize("name", PAUSES)
def test_checking_again_after_a_pause_is_no_loop_until_a_polls_bound(name, answer, declared):
    said = kinds([step for n in range(80) for step in (("alert", {}, answer, "read"), PAUSES[name](n))], declared)
    assert set(said[: 2 * POLL_TRIES]) <= {"allow", *(["warn"] if answer.startswith("!") else [])}
    assert said[-1] == "stop" and len(said) <= 2 * POLL_TRIES + 10


@pytest.mark.parametrize("answer", ["no", "!curl: (7) connection refused"])
def test_a_shell_line_that_sleeps_longer_each_time_before_a_check_has_a_polls_bound(answer):
    said = kinds([sh(f"sleep {n + 1} && curl localhost/health", answer) for n in range(80)])
    assert said == ["allow"] * POLL_TRIES + ["deny", "deny", "stop"]


def test_a_watch_that_keeps_bringing_news_may_go_on():
    run = [step for n in range(80) for step in (("rows", {}, f"{n} rows copied", "read"), PAUSES["wait"](n))]
    assert set(kinds(run)) == {"allow"}


@pytest.mark.parametrize(
    "run",
    [
        [PAUSES["wait"](0), *[("alert", {}, FIRING, "read")] * 9] * 3,
        [("send_email", {"to": "a"}, "Sent.", "write"), PAUSES["wait"](0)] * 20,
        [("alert", {}, FIRING, "read"), ("pause_campaign", {"id": 1}, "ok", "write")] * 20,
        [("alert", {}, FIRING, "read"), ("get_wait_time", {}, "!no queue", "read")] * 20,
    ],
    ids=["between pauses", "a change", "no pause", "no wait"],
)
def test_a_pause_excuses_only_one_more_check(run):
    said = kinds(run)
    assert said[-1] == "stop" and len(said) <= 15


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.slow
async def test_a_turn_that_watches_with_two_reads_runs_every_check(scripted, connect, together):
    checks = itertools.count(1)

    @headway.tool(effect="read")
    def alert() -> str:
        return FIRING if next(checks) < 8 else "Resolved."

    @headway.tool(effect="read")
    def wait(minutes: int) -> str:
        return "Waited."

    a_round = [call("wait", minutes=5), call("alert")]
    a = scripted(*([calls(*a_round)] if together else a_round) * 8, "Done.")
    async with connect(agent(alert, wait), a=a) as client:
        turn = await client.run("default", "Watch it")
    assert (turn.status, turn.usage.tool_runs, a.requests[-1].results[-1]) == ("COMPLETED", 16, "Resolved.")


def play(detector, steps, tool, result, effect):
    step = next(steps)
    attempt = attempt_of(tool, {})
    verdict = detector.check(attempt, effect, step)
    if verdict.kind in ("allow", "reuse"):
        detector.observe(attempt, outcome_of(result, False), effect, CallPosition(step=step, position=0))
    return verdict


@pytest.mark.parametrize("effect", ["read", "poll", "write"])
def test_durable_waits_are_neither_bounded_nor_paced_by_the_detector(effect):
    detector = Detector(Thresholds())
    steps = itertools.count()
    verdicts = []
    for _ in range(100):
        verdicts.append(play(detector, steps, "alert", FIRING, effect))
        verdicts.append(play(detector, steps, "sleep", "Slept.", "poll"))
        detector.time_has_passed()
    assert {(verdict.kind, verdict.delay, verdict.warning) for verdict in verdicts} == {("allow", 0, "")}


def test_a_loop_after_a_durable_wait_is_stopped():
    detector = Detector(Thresholds())
    steps = itertools.count()
    play(detector, steps, "alert", FIRING, "read")
    detector.time_has_passed()
    verdicts = [play(detector, steps, "alert", FIRING, "read") for _ in range(6)]
    assert [verdict.kind for verdict in verdicts] == ["allow", "reuse", "reuse", "deny", "deny", "deny"]
    assert detector.stop_after(verdicts[-1]).code == "LOOP_DETECTED"


@pytest.mark.parametrize("version", [0, 1])
def test_a_turn_of_an_earlier_release_keeps_its_decisions(version):
    detector = Detector(Thresholds(), DetectorState(version=version))
    steps = itertools.count()
    script = [("get_job", "pending"), ("wait", "Waited.")] * 4
    said = [play(detector, steps, tool, result, "read").kind for tool, result in script]
    assert said[::2] == ["allow", "reuse", "reuse", "reuse"]
    assert {"waits", "trail", "errors", "texts"}.isdisjoint(detector.state.model_dump())
