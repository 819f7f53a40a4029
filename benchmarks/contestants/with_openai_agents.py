# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "temporalio-openai-agents==1.1.0",
#   "openai-agents==0.22.3",
#   "temporalio==1.38.0",
#   "openai==3.59.0",  # With 3.76.1 every chat-completions activity fails validation.
#   "pydantic==2.14.4",
# ]
# ///
"""The OpenAI Agents SDK on Temporal."""

import asyncio
import uuid
from datetime import timedelta

from temporalio import activity, workflow

with workflow.unsafe.imports_passed_through():
    import entry
    from agents import Agent, OpenAIProvider, Runner, set_trace_processors, set_tracing_disabled
    from openai import AsyncOpenAI
    from temporalio.client import Client
    from temporalio.openai_agents import OpenAIAgentsPlugin
    from temporalio.openai_agents.workflow import activity_as_tool
    from temporalio.worker import Worker


@workflow.defn
class Turn:
    @workflow.run
    async def run(self, prompt: str) -> None:
        tool = activity_as_tool(entry.lookup, start_to_close_timeout=timedelta(seconds=60))
        await Runner.run(Agent(name="contestant", model="healthy", tools=[tool]), prompt, max_turns=500)


async def main() -> None:
    given, queue = entry.options(), uuid.uuid4().hex
    set_tracing_disabled(True)
    openai = AsyncOpenAI(base_url=given.base_url, api_key="none", max_retries=0)
    plugin = OpenAIAgentsPlugin(model_provider=OpenAIProvider(openai_client=openai, use_responses=False))
    client = await Client.connect(given.temporal, plugins=[plugin])

    async def turn(prompt: str) -> str:
        await client.execute_workflow(Turn.run, prompt, id=(name := uuid.uuid4().hex), task_queue=queue)
        return name

    async with Worker(
        client,
        task_queue=queue,
        workflows=[Turn],
        activities=[activity.defn(entry.lookup)],
    ):
        set_tracing_disabled(True)  # Again, since the plugin installs its own trace provider.
        set_trace_processors([])
        await entry.measure(given, client, turn)


if __name__ == "__main__":
    asyncio.run(main())
