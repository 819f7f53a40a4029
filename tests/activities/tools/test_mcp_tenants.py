"""Each tenant has its own credentials for an MCP server, and shares nothing with another."""

import asyncio
from collections import defaultdict

import pytest

import headway
from headway.testing import call
from tests.rig import agent, histories

SECRET = "s3cr3t9f8e7d6c"


def headers_of(run):
    return {"Authorization": f"Bearer {run.context['tenant']}-{run.deps['secret']}"}


def configured(server, function=headers_of, **more):
    headers = {"authorization": "Bearer shared-0123456789", "X-Region": "eu"}
    return {"mcp": {"x": {"url": server.url, "headers": headers, "headers_from": function, **more}}}


def one_call(request):
    return request.results[0] if request.results else call("whoami")


async def run_all(client, tenants):
    return await asyncio.gather(*(client.run("default", tenant, context={"tenant": tenant}) for tenant in tenants))


async def test_no_session_or_list_of_tools_is_shared_and_no_token_is_kept(scripted, connect, server, tmp_path, caplog):
    a, tenants = scripted(one_call), ["acme", "bolt", "acme", "bolt"]
    async with connect(agent("mcp:x"), a=a, config=configured(server), deps={"secret": SECRET}) as client:
        turns = await run_all(client, tenants)
        recorded = "".join([history.to_json() for turn in turns for history in await histories(client, turn.turn_id)])
    assert [turn.output for turn in turns] == [f"whoami for {tenant} in eu, with [redacted]" for tenant in tenants]
    for request in a.requests:
        assert [name for name in request.tools if name.startswith("only_")] == [f"only_{request.user_messages[0]}"]
    tokens = defaultdict(set)
    for session, token, _ in server.asked:
        tokens[session].add(token)
    tokens.pop(None, None)
    assert sorted(map(list, tokens.values())) == [[f"acme-{SECRET}"], [f"bolt-{SECRET}"]]
    stored = b"".join(path.read_bytes() for path in (tmp_path / ".headway").glob("store.db*"))
    assert SECRET.encode() not in stored and SECRET not in recorded + caplog.text


@pytest.mark.slow
async def test_connections_have_a_bound_and_a_busy_one_is_never_closed(scripted, connect, server):
    server.seconds = 0.2
    tenants = [f"t{n}" for n in range(6)]
    config = configured(server, max_connections=2)
    async with connect(agent("mcp:x"), a=scripted(one_call), config=config, deps={"secret": SECRET}) as client:
        turns = await run_all(client, tenants)
    assert [turn.output.split()[2] for turn in turns] == tenants
    assert server.most_open == 2 and not server.open


async def test_a_token_that_is_renewed_during_an_approval_is_the_one_that_is_used(scripted, connect, server):
    deps = {"secret": SECRET}
    config = configured(server, tools={"whoami": {"approval": "always"}})
    async with connect(agent("mcp:x"), a=scripted(one_call), config=config, deps=deps) as client:
        turn = await client.start("default", "Go", context={"tenant": "acme"})
        await turn.wait()
        deps["secret"] = "renewed-123456"
        await turn.approve()
        assert (await turn.wait()).status == "COMPLETED"
    assert [token for _, token, method in server.asked if method == "tools/call"] == ["acme-renewed-123456"]


async def test_one_tenants_refused_token_stops_only_that_tenant(scripted, connect, server):
    async with connect(
        agent("mcp:x"), a=scripted(one_call), config=configured(server), deps={"secret": SECRET}
    ) as client:
        refused, served = await run_all(client, ["revoked", "acme"])
    assert (
        refused.stop.code == "TOOL_BLOCKED" and "headers_from" in refused.stop.reason and served.status == "COMPLETED"
    )


@pytest.mark.parametrize(
    "function", [lambda run: None, lambda run: {"Authorization": f"{SECRET}\nX: y"}, lambda run: 1 / 0]
)
async def test_a_function_that_fails_never_falls_back_on_the_shared_credentials(scripted, connect, server, function):
    async with connect(agent("mcp:x"), a=scripted(one_call), config=configured(server, function)) as client:
        stop = (await client.run("default", "Go")).stop
    assert stop.code == "INTERNAL_ERROR" and "headers_from of x" in stop.reason and SECRET not in stop.reason
    assert not server.asked


def test_a_command_cannot_have_headers():
    with pytest.raises(headway.InvalidInput, match="headers_from needs a url"):
        headway.Plugin(config={"mcp": {"x": {"command": ["x"], "headers_from": headers_of}}})
