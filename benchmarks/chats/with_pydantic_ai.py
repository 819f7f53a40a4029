# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "pydantic-ai-slim[openai,temporal]==2.81.0",
#   "temporalio==1.38.0",
#   "openai==3.76.1",
#   "pydantic==2.14.4",
# ]
# ///
"""pydantic-ai on Temporal. Its activities hand the stream to readers in the same process, and it is not kept."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from typing import Any

from temporalio import activity, workflow

with workflow.unsafe.imports_passed_through():
    import chat
    from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
    from pydantic_ai.durable_exec.temporal import AgentPlugin, PydanticAIPlugin, TemporalDurability
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from temporalio.client import Client
    from temporalio.worker import Worker

READERS: dict[str | None, asyncio.Queue[str | None]] = {}  # By workflow id.


@workflow.defn
class Turn:
    @workflow.run
    async def run(self) -> None:
        await chat.AGENTS[0].run(chat.MESSAGE)


async def hand_to_the_reader(_: Any, events: Any) -> None:
    reader = READERS[activity.info().workflow_id]
    async for event in events:
        match event:
            case PartStartEvent(part=TextPart(content=text)) | PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                reader.put_nowait(text)


async def main() -> None:
    given = chat.options()
    queue = uuid.uuid4().hex
    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=given.base_url, api_key="none"))
    durability = TemporalDurability(event_stream_handler=hand_to_the_reader)
    agent = Agent(model, name="chat", instructions=chat.INSTRUCTIONS, tools=chat.tools(), capabilities=[durability])
    chat.AGENTS.append(agent)
    client = await Client.connect(given.temporal, plugins=[PydanticAIPlugin()])

    async def stream(name: str) -> AsyncIterator[str]:
        reader = READERS.setdefault(f"{queue}-{name}", asyncio.Queue())
        turn = asyncio.create_task(client.execute_workflow(Turn.run, id=f"{queue}-{name}", task_queue=queue))
        turn.add_done_callback(lambda _: reader.put_nowait(None))
        while (text := await reader.get()) is not None:
            yield text
        await turn

    async with Worker(client, task_queue=queue, workflows=[Turn], plugins=[AgentPlugin(agent)]):
        await chat.measure(given.chats, stream)


if __name__ == "__main__":
    asyncio.run(main())
