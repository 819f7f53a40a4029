"""A workflow of your own that runs a turn as its child, on a worker of your own."""

import asyncio
import uuid
from typing import Any

from temporalio import workflow
from temporalio.worker import Worker

import headway

with workflow.unsafe.imports_passed_through():
    from any_model import any_model


@workflow.defn
class Triage:
    @workflow.run
    async def run(self, ticket: str) -> str:
        turn = await headway.execute_turn("titler", ticket, on_stuck="fail")
        return f"Filed as: {turn.output or 'Untitled'}"


async def main(models: list[str], config: dict[str, Any]) -> None:
    titler = headway.Agent(name="titler", instructions="Give this ticket a title of five words.", models=models)
    plugin = headway.Plugin(agents=[titler], config=config)
    # This is only for a server. With one of your own, use temporalio's `Client.connect`.
    async with (
        headway.connect(config={}, worker=False) as client,
        Worker(client.temporal, task_queue="triage", workflows=[Triage], plugins=[plugin]),
    ):
        ticket = "Since Monday the export button has given an empty file."
        print(await client.temporal.execute_workflow(Triage.run, ticket, id=uuid.uuid4().hex, task_queue="triage"))


if __name__ == "__main__":
    with any_model() as found:
        asyncio.run(main(*found))
