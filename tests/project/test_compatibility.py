"""What later versions owe to earlier ones: their histories, their stores, and the public names."""

import gzip
import inspect
import json
import logging
import shutil
import sqlite3
from contextlib import closing

import pytest
import typer
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer
from temporalio.workflow import NondeterminismError

import headway
import headway.events
import headway.serve
import headway.testing
import headway.types
from headway._cli.commands import app
from headway._setup.config import Config
from headway._setup.environment import Environment
from headway._types import temporal_names
from headway._types.account import Account
from headway._types.conversations import Conversation, Forgotten, History
from headway._types.failure import ErrorClass
from headway._types.recordings import Comparison
from headway.policies.detector import gate
from headway.workflows.agent_turn import AgentTurn
from tests.fixtures.record import expectations
from tests.rig import ROOT, account, agent, is_well_formed

FIXTURES = ROOT / "tests" / "fixtures"
VERSIONS = sorted(path.parent for path in FIXTURES.glob("*/store.db"))


async def replay(version):
    replayer, paths = Replayer(workflows=[AgentTurn]), sorted(version.glob("*.json.gz"))
    for path in paths:
        await replayer.replay_workflow(
            WorkflowHistory.from_json(path.name.split(".")[0], gzip.decompress(path.read_bytes()).decode())
        )
    return len(paths)


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
async def test_recorded_histories_replay_in_silence(version, caplog):
    caplog.set_level(logging.DEBUG, "headway")
    assert await replay(version) > 10
    assert not [record for record in caplog.records if record.name.startswith("headway")]


async def test_a_change_of_policy_that_would_strand_a_turn_is_noticed(monkeypatch):
    monkeypatch.setattr(gate, "judge", lambda *_: gate.Allow())
    with pytest.raises(NondeterminismError):
        await replay(VERSIONS[0])


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
async def test_a_recorded_store_opens_whole(version, scripted, connect, tmp_path):
    expected = json.loads((version / "expected.json").read_text())
    async with connect(
        agent(), a=scripted(), store=f"sqlite:///{shutil.copy(version / 'store.db', tmp_path)}"
    ) as client:
        assert expectations([await account(client, client.turn(turn_id)) for turn_id in expected]) == expected


async def test_usage_counts_the_requests_of_a_recorded_store(scripted, connect, tmp_path):
    store = shutil.copy(FIXTURES / "v0.1" / "store.db", tmp_path)
    with closing(sqlite3.connect(store)) as old:
        sums = "count(*), sum(json_extract(body, '$.output_tokens'))"
        expected = old.execute(f"SELECT {sums} FROM headway_records WHERE kind = 'response'").fetchone()
    async with connect(agent(), a=scripted(), store=f"sqlite:///{store}") as client:
        rows = await client.usage("model")
    assert (sum(row.model_requests for row in rows), sum(row.output_tokens for row in rows)) == expected


async def test_a_recorded_conversation_goes_on(scripted, connect, tmp_path):
    a, store = scripted("ok"), shutil.copy(FIXTURES / "v0.1" / "store.db", tmp_path)
    async with connect(agent(), a=a, store=f"sqlite:///{store}") as client:
        assert (await client.run("default", "More", conversation="compacted")).output == "ok"
    assert "Earlier in this conversation" in a.requests[0].user_messages[0] and is_well_formed(a.requests[0])


def python_names(module):
    for name in module.__all__:
        yield f"{module.__name__}.{name}"
        value = getattr(module, name)
        members = vars(value).items() if inspect.isclass(value) else [("", value)]
        members = [*members, *vars(value.__base__).items()] if value is headway.TurnHandle else members
        for member, function in members:
            function = getattr(function, "__func__", function)
            public = not member.startswith("_") or member == "__init__"
            if public and (inspect.isfunction(function) or isinstance(function, property)):
                parameters = inspect.signature(function).parameters if inspect.isfunction(function) else ()
                yield f"{module.__name__}.{name}.{member}".rstrip(".")
                yield from (f"{name}.{member}({each})" for each in parameters if each != "self" and each[0] != "_")


def field_names(what, model):
    schema = model.model_json_schema()
    for title, described in {"": schema, **schema.get("$defs", {})}.items():
        yield from (f"{what} {title}.{name}" for name in described.get("properties", described.get("enum", ())))


def public_names():
    yield from python_names(headway)
    yield from python_names(headway.testing)
    yield from (name for name in python_names(headway.serve) if "__init__" not in name)
    yield from (f"User({name})" for name in headway.serve.User.__annotations__)
    yield from (f"event {kind}.{name}" for kind, data in headway.events.DATA.items() for name in data.__annotations__)
    yield from (f"headway.types.{name}" for name in headway.types.__all__)
    for model in (Conversation, History, Forgotten, Comparison, headway.types.InboxTurn, headway.types.Breaker):
        yield from field_names(model.__name__, model)
    yield from field_names("config", Config)
    yield from (name for name in field_names("json", Account) if name != "json RequestRow.kind")
    yield from (f"variable HEADWAY_{name.upper()}" for name in Environment.model_fields)
    yield from (f"error class {each}" for each in ErrorClass)
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"command {name} {option}" for parameter in command.params for option in parameter.opts)
    definition = getattr(AgentTurn, "__temporal_workflow_definition")
    temporal = [definition.name, *definition.signals, *definition.queries, *temporal_names.SEARCH_ATTRIBUTES]
    temporal += [f"update {name}" for name in definition.updates]
    yield from (f"temporal {name}" for name in temporal if name[0] != "_")


def test_the_public_names_are_exactly_the_pinned_ones():
    """Add a line for a new name. Never take one away."""
    assert sorted(set(public_names())) == (FIXTURES / "public_names.txt").read_text().splitlines()
