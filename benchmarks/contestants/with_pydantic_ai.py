# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "pydantic-ai-slim[openai,temporal]==2.81.0",
#   "pydantic-ai-harness==0.81.0",
#   "temporalio==1.38.0",
#   "openai==3.76.1",
#   "pydantic==2.14.4",
# ]
# ///
"""pydantic-ai on Temporal. Tuned, it has sticky fallback, no hidden retries, streaming and loop detection."""

import asyncio
import uuid
from contextlib import suppress
from typing import Any

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    import entry
    from openai import AsyncOpenAI
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.capabilities import ModelFallback
    from pydantic_ai.durable_exec.temporal import AgentPlugin, PydanticAIPlugin, TemporalDurability
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai_harness import DetectLoops
    from pydantic_ai_harness.detect_loops import LoopDetectedError
    from temporalio.client import Client
    from temporalio.common import RetryPolicy
    from temporalio.worker import Worker


@workflow.defn
class Turn:
    @workflow.run
    async def run(self, prompt: str) -> None:
        with suppress(LoopDetectedError):
            await entry.AGENTS[0].run(prompt, usage_limits=UsageLimits(request_limit=500))


async def drain(_: Any, events: Any) -> None:
    """With a handler the model is streamed, which gives loop detection its chance."""
    async for _ in events:
        pass


async def main() -> None:
    given, queue = entry.options(), uuid.uuid4().hex
    provider = OpenAIProvider(openai_client=AsyncOpenAI(base_url=given.base_url, api_key="none", max_retries=0))
    first, *others = (OpenAIChatModel(name, provider=provider) for name in given.models)
    capabilities: list[Any] = [TemporalDurability()]
    if given.tuned:
        durability = TemporalDurability(
            models={model.model_name: model for model in others},
            event_stream_handler=drain,
            model_activity_config={"retry_policy": RetryPolicy(maximum_attempts=1)},
        )
        capabilities = [
            DetectLoops(action="error"),
            *([ModelFallback(*others, sticky=True)] if others else []),
            durability,
        ]
    entry.AGENTS.append(Agent(first, name="contestant", tools=[entry.lookup], capabilities=capabilities))
    client = await Client.connect(given.temporal, plugins=[PydanticAIPlugin()])

    async def turn(prompt: str) -> str:
        await client.execute_workflow(Turn.run, prompt, id=(name := uuid.uuid4().hex), task_queue=queue)
        return name

    async with Worker(
        client,
        task_queue=queue,
        workflows=[Turn],
        plugins=[AgentPlugin(entry.AGENTS[0])],
    ):
        await entry.measure(given, client, turn)


if __name__ == "__main__":
    asyncio.run(main())
