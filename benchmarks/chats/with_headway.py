"""headway with its defaults, and with the worker and the readers in one process. It uses only what 0.2 has too."""

import asyncio
import uuid
from collections.abc import AsyncIterator

import chat

import headway


async def main() -> None:
    given = chat.options()
    queue = uuid.uuid4().hex
    tools = [headway.tool(effect="read")(function) for function in chat.tools()]
    agent = headway.Agent(instructions=chat.INSTRUCTIONS, models=["p/m"], tools=tools)
    config = {"providers": {"p": {"base_url": given.base_url}}}
    place = {"address": given.temporal, "task_queue": queue, "store": given.store}
    async with headway.connect([agent], config=config, worker=True, **place) as client:

        async def stream(name: str) -> AsyncIterator[str]:
            turn = await client.start(agent, chat.MESSAGE, conversation=f"{queue}-{name}")
            async for event in turn.events():
                if event.kind == "text":
                    yield event.data["text"]

        await chat.measure(given.chats, stream)


if __name__ == "__main__":
    asyncio.run(main())
