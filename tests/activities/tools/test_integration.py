"""headway beside what people already have: MCP servers, and their own workflows, converters and interceptors."""

import asyncio
import dataclasses
import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.common import SearchAttributeKey
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import PayloadCodec
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import ActivityInboundInterceptor, Interceptor, Worker

import headway
from headway.testing import call, outage
from headway.workers import server_program
from headway.workers.embedded import free_ports
from tests.rig import agent, eventually

SERVER = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]


@pytest.mark.slow
async def test_an_agent_under_an_outage_takes_ten_lines_to_test(scripted, headway_connect):
    main, backup = scripted(outage()), scripted("Hello.")
    support = headway.Agent(name="support", models=["main/big", "backup/small"])
    async with headway_connect(support, main=main, backup=backup) as client:
        turn = await client.run(support, "Hi")
    assert turn.output == "Hello." and len(main.requests) == 3


@pytest.mark.slow
async def test_mcp_over_stdio_pages_errors_time_outs_clashes_and_reconnecting(scripted, connect):
    script = [call("count"), call("count"), call("count", n="x"), call("fail"), call("hang"), call("x_list_files")]
    a = scripted(*script, call("crash"), call("count", n=1), call("crash_writing"))
    config = {"mcp": {"x": {"command": SERVER, "tools": {"hang": {"timeout": 0.5}}}}}
    async with connect(agent("list_files", "mcp:x"), a=a, config=config) as client:
        turn = await client.run("default", "Go")
    expected = [
        "count 1",
        "count 2",
        "not of type 'integer'",
        "Error: fail 3",
        "timed out",
        "list_files 4",
        "was lost",
        "count 1",
    ]
    assert all(part in result for part, result in zip(expected, a.requests[-1].results, strict=True)), a.requests[
        -1
    ].results
    assert turn.stop.code == "OUTCOME_UNKNOWN" and {"list_files", "x_list_files"} <= set(a.requests[0].tools)


@pytest.mark.slow
async def test_mcp_over_http_with_configured_contracts_and_a_server_that_is_away_at_first(scripted, connect):
    (port,) = free_ports(0)
    a = scripted(call("count"), call("count"), call("list_files"), "Done.")
    contracts = {"count": {"effect": "read"}, "list_files": {"approval": "always"}}
    config = {"mcp": {"x": {"url": f"http://127.0.0.1:{port}/mcp", "tools": contracts}}}

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    async with connect(agent("mcp:x"), a=a, config=config) as client:
        turn = await client.start("default", "Go")
        assert "cannot reach the MCP server x" in (await turn.wait()).stop.reason
        for move_on, status in ((turn.resume, "AWAITING_APPROVAL"), (turn.approve, "COMPLETED")):
            with subprocess.Popen([*SERVER, str(port)]) as server:
                try:
                    await eventually(listening)
                    await move_on()
                    assert (await turn.wait()).status == status
                finally:
                    server.kill()
    first, second, third = a.requests[-1].results
    assert (first, third) == ("count 1", "list_files 1") and "reused" in second


class Reversing(PayloadCodec):
    async def encode(self, payloads):
        return [Payload(metadata={"encoding": b"reversed"}, data=p.SerializeToString()[::-1]) for p in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(p.data[::-1]) if p.metadata["encoding"] == b"reversed" else p for p in payloads]


@workflow.defn(sandboxed=False)
class Own:
    @workflow.run
    async def run(self, message: str) -> str:
        request = {"agent": "default", "message": message}
        return (await workflow.execute_child_workflow("AgentTurn", request))["output"]


@pytest.mark.slow
async def test_the_plugin_lives_beside_a_users_workflow_codec_and_interceptor(scripted, headway_server):
    intercepted = []

    class Counting(Interceptor):
        def intercept_activity(self, next):
            intercepted.append(1)
            return ActivityInboundInterceptor(next)

    a, queue = scripted(call("list_files"), "a private answer"), uuid.uuid4().hex
    plugin = headway.Plugin([agent("list_files")], config={"providers": {"a": a.config}})
    converter = dataclasses.replace(pydantic_data_converter, payload_codec=Reversing())
    client = await Client.connect(headway_server, data_converter=converter, plugins=[plugin])
    async with (
        Worker(client, task_queue=queue, workflows=[Own], interceptors=[Counting()]),
        headway.connect(address=headway_server, task_queue=queue, data_converter=converter) as ours,
    ):
        assert await client.execute_workflow(Own.run, "Hi", id=queue, task_queue=queue) == "a private answer"
        turn = await ours.run("default", "a private message")
        events = (await client.get_workflow_handle(turn.turn_id).fetch_history()).events
    assert turn.output == "a private answer" and intercepted
    assert not any(b"private" in event.SerializeToString() for event in events)


@pytest.mark.slow
async def test_a_worker_registers_the_search_attributes_or_runs_without_them(scripted, caplog, tmp_path):
    async def run_on(server):
        options = {"config": {"providers": {"a": scripted("ok").config}}, "worker": True}
        async with headway.connect(
            [agent()], address=server.client.service_client.config.target_host, **options
        ) as client:
            turn = await client.run("default", "Hi", conversation=uuid.uuid4().hex)
            assert [each.turn_id for each in await client.turns(status="COMPLETED", limit=1)] == [turn.turn_id]
            return (await client.temporal.get_workflow_handle(turn.turn_id).describe()).search_attributes

    program = await asyncio.to_thread(server_program.find, os.environ.get("HEADWAY_TEMPORAL_BIN"))
    async with await WorkflowEnvironment.start_local(dev_server_existing_path=program) as bare:
        assert (await run_on(bare))["HeadwayStatus"] == ["COMPLETED"]
    taken = [SearchAttributeKey.for_keyword(f"Taken{n}") for n in range(10)]  # All that SQL visibility has.
    async with await WorkflowEnvironment.start_local(dev_server_existing_path=program, search_attributes=taken) as full:
        assert "HeadwayStatus" not in await run_on(full)
    assert "temporal operator search-attribute create" in caplog.text
