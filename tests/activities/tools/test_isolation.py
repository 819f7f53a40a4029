"""The model cannot reach its own rules or headway's state, and tenants share nothing."""

import re
import sqlite3
import subprocess
import uuid
from contextlib import closing

import pytest
from temporalio import workflow
from temporalio.client import WorkflowFailureError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import headway
from headway.policies import redaction
from headway.testing import call, error
from tests.rig import agent

FILE_TOOLS = '"read_file", "list_files", "search_files", "write_file", "edit_file"'
TOOLS = "def helper() -> str:\n    import lazily\n    return lazily.WORD\n"


def obeying(request):
    tool, path = request.last_message.split()
    more = {"write_file": {"content": "x"}, "search_files": {"pattern": "secret"}}.get(tool, {})
    return request.results[0] if request.results else call(tool, path=path, **more)


@pytest.mark.slow
async def test_own_files_need_approval_and_state_is_out_of_reach(scripted, site):
    folder = site.folder
    site.environment["HEADWAY_HOME"] = str(folder / "var/state")
    site.configure(scripted(obeying), f'tools = [{FILE_TOOLS}, "mytools:helper"]', tools=TOOLS)
    for name in ("kept.txt", ".env.local", "lazily.py", "notes.txt"):
        site.write(name, "secret = 1")
    for link, target in ((".env", "kept.txt"), ("alias", "headway.toml"), ("door", "var/state")):
        (folder / link).symlink_to(target)
    site.worker()
    (folder / "twin.db").hardlink_to(folder / "var/state/store.db")
    written = [
        "headway.toml",
        "sub/../HEADWAY.toml",
        "alias",
        "mytools.py",
        "mytools/__init__.py",
        "lazily.py",
        "json.py",
    ]
    written += [
        "sitecustomize.py",
        "__pycache__/mytools.cpython-311.pyc",
        ".git/config",
        "sub/.git/hooks/pre-commit",
        ".env",
    ]
    asked = [
        *(f"write_file {path}" for path in written),
        "read_file .env",
        "read_file kept.txt",
        "search_files .env.local",
    ]
    refused = [
        "read_file door/store.db",
        "read_file twin.db",
        "write_file var/state/store.db-wal",
        "list_files var/state",
    ]
    free = [
        f"write_file {path}" for path in ("report.py", ".gitignore", "docs/environment.md", "var/log.txt", "x/json.py")
    ]
    free += ["read_file headway.toml", "read_file mytools.py"]
    async with site.connect() as client:
        turns = {
            message: await client.run("default", message) for message in (*asked, *refused, *free, "search_files .")
        }
    assert [message for message, turn in turns.items() if turn.pending] == asked
    assert [message for message, turn in turns.items() if "own state" in (turn.output or "")] == refused
    assert re.findall(r"(\S+):1:", turns["search_files ."].output) == [
        "lazily.py",
        "notes.txt",
    ]


async def test_a_project_can_lift_the_guard_on_its_own_files_but_not_on_the_state(scripted, connect):
    async with connect(agent("write_file"), a=scripted(obeying), config={"protect_own_files": False}) as client:
        assert (await client.run("default", "write_file headway.toml")).output.startswith("Wrote")
        assert "own state" in (await client.run("default", "write_file .headway/store.db")).output


@pytest.mark.slow
@pytest.mark.parametrize("home", [{}, {"HEADWAY_HOME": "state"}])
def test_a_workers_store_is_hidden_from_git(scripted, site, home):
    site.configure(scripted())
    subprocess.run(["git", "init", "-q"], cwd=site.folder, check=True)
    site.worker(env=home)
    status = subprocess.run(["git", "status", "--porcelain", "-uall"], cwd=site.folder, capture_output=True, text=True)
    assert "headway.toml" in status.stdout and "store.db" not in status.stdout


@pytest.mark.slow
async def test_no_text_crosses_conversations_or_outlives_delete(scripted, connect, tmp_path):
    def send(n: int) -> None:
        raise LookupError("no mailbox for private@example.org" if n < 10 else "no")

    failing = [call("send", n=n) for n in range(4)]
    a = scripted(*failing, error(402, "No credit for: private@example.org"))
    b = scripted(call("send", n=11), "Done.")
    async with connect(agent(send), a=a, b=b) as client:
        first = await client.run("default", "Go")
        cooling, other = await client.run("default", "Go"), await client.run("default", "Go", models=["b/m"])
        assert "In earlier turns" in b.requests[1].results[0] and "cooling" in cooling.stop.reason
        assert "private" not in f"{b.requests[1].body}{cooling}{other}"
        await client.turn(first.turn_id).cancel()
        await client.turn(first.turn_id).wait()
        await client._connection.store.delete_conversation(first.conversation_id)
    with closing(sqlite3.connect(tmp_path / ".headway/store.db")) as store:
        assert "private" not in "".join(store.iterdump())


@pytest.mark.parametrize("sender", ["client", "plain Temporal"])
async def test_a_message_id_with_another_context_is_refused(scripted, connect, headway_server, tmp_path, sender):
    message_id = uuid.uuid4().hex
    async with connect(agent(), a=scripted("For A.")) as client:
        first = await client.run("default", "Go", message_id=message_id, context={"tenant": "a", "ids": (1,)})
        assert await client.run("default", "Go", message_id=message_id, context={"ids": [1], "tenant": "a"}) == first
        if sender == "client":
            async with headway.connect(address=headway_server, home=tmp_path / "none") as storeless:
                for each, context in ((client, {"tenant": "b"}), (storeless, {"tenant": "b"}), (storeless, None)):
                    with pytest.raises(headway.Conflict, match="another context"):
                        await each.start("default", "Go", message_id=message_id, context=context)
            return
        request = {"message": "Go", "message_id": message_id, "context": {"tenant": "b"}}
        await client.temporal.start_workflow("AgentTurn", request, id=message_id, task_queue=client.task_queue)
        assert "another context" in (await client.turn(message_id).wait()).stop.reason


@workflow.defn
class Forger:
    @workflow.run
    async def run(self, state: dict) -> dict:
        return await workflow.execute_child_workflow(
            "AgentTurn", args=[{"message": "Go"}, state], task_queue=state["queue"]
        )


async def test_only_a_real_parent_can_hand_a_turn_its_state(scripted, connect):
    ship = headway.tool(name="ship", approval="always")(lambda: "shipped")
    a, own_id = scripted(call("ship")), uuid.uuid4().hex
    async with connect(agent(ship), a=a) as client:
        victim = await client.run("default", "A secret")
        lineage = {
            "parent_id": victim.turn_id,
            "depth": 0,
            "budget": {},
            "task": {"code": "AGENT_BLOCKED", "reason": ""},
        }
        state = {"turn": {"turn_id": own_id}, "lineage": lineage, "admitted": True, "started": True}
        await client.temporal.start_workflow(
            "AgentTurn", args=[{"message": "Mine"}, state], id=own_id, task_queue=client.task_queue
        )
        assert (await client.turn(own_id).wait()).pending and a.requests[1].user_messages == ["Mine"]

        state |= {"lineage": lineage | {"parent_id": f"{own_id}-forger"}, "queue": client.task_queue}
        async with Worker(
            client.temporal, task_queue=own_id, workflows=[Forger], workflow_runner=UnsandboxedWorkflowRunner()
        ):
            with pytest.raises(WorkflowFailureError) as failed:
                await client.temporal.execute_workflow(Forger.run, state, id=f"{own_id}-forger", task_queue=own_id)
    assert "only a turn" in str(failed.value.cause.cause) and len(a.requests) == 2


async def test_a_changed_copy_of_an_agent_is_refused(scripted, connect):
    support = agent("read_file", "shell")
    async with connect(support, a=scripted("Hello.")) as client:
        for changed in (agent("read_file"), support.but(instructions="Be careful.")):
            with pytest.raises(headway.InvalidInput, match="a name of its own"):
                await client.run(changed, "Go")
        assert (await client.run(agent("read_file", "shell"), "Go")).output == "Hello."


async def test_a_mask_is_never_written_over_real_data(scripted, connect, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-live-4f9a8b7c6d5e")
    (tmp_path / "app.ini").write_text(f"key = {key}\nport = 1\n")
    a = scripted(
        call("write_file", path="report.txt", content="The name is [redacted]."),
        call("read_file", path="app.ini"),
        lambda request: call("write_file", path="app.ini", content=request.results[-1].replace("1", "2")),
        call("edit_file", path="app.ini", old="port = 1", new="port = 2"),
        "Done.",
    )
    async with connect(agent("read_file", "write_file", "edit_file"), a=a) as client:
        await client.run("default", "Go")
    assert (tmp_path / "app.ini").read_text() == f"key = {key}\nport = 2\n" and (tmp_path / "report.txt").exists()
    assert "stands in for a secret" in a.requests[3].results[-1] and key not in str(a.requests[-1].body)


def test_a_placeholder_is_no_secret_and_a_weak_key_is_one():
    placeholders = ["lm-studio", "sk-no-key-required", "not-needed", "ollama", "whatever", "your_api_key_here", "EMPTY"]
    assert all(map(redaction.is_placeholder, placeholders))
    assert not any(
        map(redaction.is_placeholder, ["correct-horse-battery", "sk-local-1234", "hunter2222", "aBcDeFgHiJ"])
    )


@pytest.mark.parametrize(
    "text",
    [
        "cannot reach postgresql://app:hunter2@db.internal/shop",
        "redis://:p@ss/hunter2@cache:6379 refused",
        "connection failed: host=db user=app password=hunter2 dbname=shop",
        "401 for https://api.example/v1?api_key=hunter2&page=1",
        "headers={'Authorization': 'Bearer hunter2hunter2'}",
        '{"client_secret": "hunter2"}',
        "postgresql://bob@corp.example:hunter2@db/x and root:hunter2@tcp(db:3306)/x",
        "Authorization: Token hunter2hunter2, AWS_SECRET_ACCESS_KEY=hunter2, https://hunter2hunter2hunter2@host",
    ],
)
def test_credentials_in_an_error_are_masked(text):
    assert "hunter2" not in redaction.without_credentials(text)


@pytest.mark.parametrize(
    "text",
    [
        "commit 3db69e8f0a1b2c3d4e5f60718293a4b5c6d7e8f9 is not on http://host:8080/users/a@b.org",
        "SyntaxError: unexpected token: 'else'; invalid password: too short; basic authentication is off",
        "f(token=token, password=self.password) gave {'password': 'must be 8 characters'} for page_token=abc123",
    ],
)
def test_an_error_with_no_credential_is_left_alone(text):
    assert redaction.without_credentials(text) == text


async def test_a_password_in_a_tools_exception_reaches_no_provider(scripted, connect):
    def query() -> None:
        raise RuntimeError("cannot reach postgresql://app:hunter2@db.internal/shop")

    a = scripted(call("query"), "Done.")
    async with connect(agent(query), a=a) as client:
        await client.run("default", "Go")
    assert a.requests[1].results == ["Error: RuntimeError: cannot reach postgresql://app:[redacted]@db.internal/shop"]
