"""schemathesis, against the server's own OpenAPI description."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def headway_server(own_server):
    """An operator lists a whole namespace. The session's server holds other tests' turns, which this store lacks."""
    return own_server().environment["TEMPORAL_ADDRESS"]


async def fuzz(web, user, folder, parameters, *selection):
    lines = [f"{json.dumps(name)} = {json.dumps(value)}" for name, value in parameters.items()]
    (folder / "schemathesis.toml").write_text("\n".join(["[parameters]", *lines]))
    arguments = ["run", f"{web.url}/openapi.json", "--header", f"Authorization: Bearer {user}", "--seed", "1"]
    arguments += ["--checks", "not_a_server_error,response_schema_conformance", "--phases", "fuzzing"]
    arguments += ["--max-examples", "15", "--request-timeout", "60", "--suppress-health-check", "all", *selection]
    program = Path(sys.executable).with_name("schemathesis")
    with (folder / "report").open("a") as report:
        process = await asyncio.create_subprocess_exec(program, *arguments, stdout=report)
        assert await process.wait() == 0, (folder / "report").read_text()


@pytest.mark.parametrize("user", ["ann", "root"])
async def test_no_generated_request_gets_a_server_error(serve, tmp_path, user):
    async with serve() as web:
        # A real conversation's events never end, so that route is tried before there is a conversation.
        await fuzz(web, user, tmp_path, {}, "--include-path-regex", "/events$")
        turn = await web.say("refund A", message_id="m1")
        # Most generated ids name nothing, so without these, half of the operations' work would end at a 404.
        known = {"agent": "default", "turn_id": turn["turn_id"], "conversation_id": turn["conversation_id"]}
        for parameters in ({}, {f"path.{name}": value for name, value in known.items()} | {"body.agent": "default"}):
            await fuzz(web, user, tmp_path, parameters, "--exclude-path-regex", "/events$")
