"""Each example runs. The scripted model stands in for the real one, except in the tests marked `real_model`."""

import importlib
import os
import subprocess
import sys

import pytest

import headway
from headway.testing import call
from tests.rig import ROOT, account

EXAMPLES = ROOT / "examples"


def echo(request):
    return request.results[-1]


SCRIPTS = {
    "quickstart.py": ([call("order_status", order_number=1042), echo], "arrives on Friday"),
    "support_agent.py": (
        [
            call("read_ticket", number=7),
            call("refund", order="A-19"),
            '{"refunded": true, "reply_to_customer": "Sorry."}',
        ],
        "COMPLETED Resolution(refunded=True",
    ),
    "coding_agent.py": (
        [
            *(call("finder", task="Find it"), call("search_files", pattern="return"), echo),
            *(call("fixer", task="Fix it"), call("edit_file", path="totals.py", old="a - b", new="a + b"), echo),
        ],
        "return a + b",
    ),
    "mcp_git.py": ([lambda request: call("git_status", repo_path=request.last_message.split()[-1]), echo], "notes.txt"),
    "own_workflow.py": (["Export gives an empty file"], "Filed as: Export gives an empty file"),
}


def run_example(name, **environment):
    command = [sys.executable, EXAMPLES / name]
    done = subprocess.run(command, input="y\n", env={**os.environ, **environment}, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({path.name for path in EXAMPLES.glob("*.py")} - {"any_model.py"}))
def test_the_example_runs(scripted, name):
    script, expected = SCRIPTS[name]
    assert expected in run_example(name, EXAMPLE_MODEL_URL=scripted(*script).url)


@pytest.mark.slow
def test_a_worker_killed_on_either_side_of_a_charge_makes_one_charge_and_no_stop():
    assert run_example("payments").splitlines() == [
        "Killed before the charge: COMPLETED, 1 charge. Paid: receipt-1",
        "Killed after the charge: COMPLETED, 1 charge. Paid: receipt-2",
    ]


@pytest.mark.slow
def test_the_oncall_agent_sees_an_incident_through_with_its_worker_killed_in_each_wait():
    assert run_example("oncall").splitlines() == [
        "The alert arrived twice, and started 1 turn.",
        "Awaiting approval: restart {'service': 'checkout'}",
        "    (The worker is killed.)",
        "Waiting for: checkout to settle after its restart",
        "    (The worker is killed.)",
        "Waiting for: CI is running the pipeline smoke.",
        "    (The worker is killed.)",
        "The engineer asks for news: After the restart, checkout is healthy. The smoke tests are still running.",
        "CI called back twice, with no worker up. It took effect: [True, False]",
        "A new turn reports: The incident is over. All 412 smoke tests passed.",
        "In all: 1 restart and 1 CI job.",
    ]


@pytest.fixture
def local_model(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module("local_model")


@pytest.mark.real_model
@pytest.mark.timeout(1800)
def test_the_quickstart_runs_on_a_real_model():
    assert "Friday" in run_example("quickstart.py")


@pytest.mark.real_model
@pytest.mark.timeout(1800)
async def test_a_real_model_that_degenerates_is_cut_off(connect, local_model):
    with local_model.serve("135M") as url:
        config = {"providers": {"local": {"base_url": url}}, "models": {"local/m": {"settings": {"temperature": 0}}}}
        async with connect(headway.Agent(models=["local/m"]), config=config) as client:
            turn = await client.run("default", "Write a long diary of a lighthouse keeper.")
            rows = (await account(client, turn)).requests
    print([(row.outcome, row.streamed_chars, row.error) for row in rows], turn.status)
    assert rows[0].outcome == "degenerated" and len(rows) == 2


@pytest.mark.real_model
@pytest.mark.timeout(1800)
async def test_a_real_model_completes_a_task_that_overflows_its_real_window(connect, local_model):
    @headway.tool(effect="read")
    def read_log() -> str:
        """Read the lighthouse log."""
        return "The keeper is called Morag.\n" + "".join(
            f"Day {day}: wind {day * 7 % 31} knots.\n" for day in range(150)
        )

    reader = headway.Agent(models=["local/m"], tools=[read_log])
    with local_model.serve("1.7B", context_tokens=1024) as url:  # headway is not told of this window.
        config = {"providers": {"local": {"base_url": url}}, "models": {"local/m": {"settings": {"temperature": 0}}}}
        async with connect(reader, config=config) as client:
            turn = await client.run("default", "Read the log with your tool. What is the keeper called?")
            rows = (await account(client, turn)).requests
    print([(row.purpose, row.error_class, row.input_tokens) for row in rows], turn.output or turn.stop)
    assert "context_overflow" in [row.error_class for row in rows] and "Morag" in turn.output


DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
QUESTIONS = [
    *("What is the status of order {}?", "When does order {} arrive?", "Where is my order {}?", "Check order {}."),
    *("Has order {} shipped?", "I am waiting for order {}. Any news?", "Look up order number {}, please."),
    *("Tell me about order {}.", "On which day will order {} be delivered?", "Order {}: status?"),
]


@headway.tool(effect="read")
def order_status(order_number: int) -> str:
    """Look up the status of an order."""
    return f"Order {order_number} has shipped, and arrives on {DAYS[order_number % 7]}."


async def solved(connect, url, dialect, questions, **settings):
    orders = headway.Agent(
        instructions="You answer questions about orders.", models=["local/m"], tools=[order_status], **settings
    )
    model = {"context_tokens": 4096, "settings": {"temperature": 0}}
    async with connect(
        orders, config={"providers": {"local": {"base_url": url, "dialect": dialect}}, "models": {"local/m": model}}
    ) as client:
        turns = {n: await client.run("default", question.format(n)) for n, question in enumerate(questions, 1041)}
    print(
        dialect,
        settings,
        [(turn.status.value, turn.usage.tool_runs, turn.output or turn.stop) for turn in turns.values()],
    )
    return sum(bool(turn.usage.tool_runs) and DAYS[n % 7] in (turn.output or "") for n, turn in turns.items())


@pytest.mark.real_model
@pytest.mark.timeout(3600)
async def test_a_real_small_model_works_in_each_dialect_and_the_defaults_do_it_no_harm(connect, local_model):
    with local_model.serve() as url:
        each = [await solved(connect, url, dialect, QUESTIONS[1:2]) for dialect in ("openai", "anthropic", "responses")]
        by_default = await solved(connect, url, "openai", QUESTIONS)
        bare = await solved(connect, url, "openai", QUESTIONS, control_tools="never", preamble="")
    print(f"{by_default} of {len(QUESTIONS)} by default, and {bare} with headway's prompt and tools off")
    assert each == [1, 1, 1] and by_default >= bare > 0
