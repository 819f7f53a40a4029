"""Temporal's own cost for a step of two empty activities: the floor under any agent library."""

import asyncio
import uuid
from datetime import timedelta

import entry
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker


@activity.defn
async def nothing(counted: bool) -> str:
    entry.RUNS["tools"] += counted
    return "x" * 200


@workflow.defn(sandboxed=False)
class Floor:
    @workflow.run
    async def run(self, steps: int, local_tool: bool) -> None:
        tool = workflow.execute_local_activity if local_tool else workflow.execute_activity
        for _ in range(steps):
            await workflow.execute_activity(nothing, False, start_to_close_timeout=timedelta(minutes=1))
            await tool(nothing, True, start_to_close_timeout=timedelta(minutes=1))
        await workflow.execute_activity(nothing, False, start_to_close_timeout=timedelta(minutes=1))  # The answer.


async def main() -> None:
    given, queue = entry.options(), uuid.uuid4().hex
    client = await Client.connect(given.temporal)

    async def turn(prompt: str) -> str:
        arguments, name = [int(prompt.partition("=")[2]), given.tuned], uuid.uuid4().hex
        await client.execute_workflow(Floor.run, args=arguments, id=name, task_queue=queue)
        return name

    async with Worker(client, task_queue=queue, workflows=[Floor], activities=[nothing]):
        await entry.measure(given, client, turn)


if __name__ == "__main__":
    asyncio.run(main())
