"""headway, with its defaults."""

import asyncio
import tempfile
import uuid

import entry

import headway


async def main(home: str) -> None:
    given = entry.options()
    tools = [headway.tool(effect=given.effect)(entry.lookup)]
    agent = headway.Agent(models=[f"p/{name}" for name in given.models], tools=tools, limits={"max_steps": 500})
    config = {"providers": {"p": {"base_url": given.base_url}}}
    place = {"address": given.temporal, "task_queue": uuid.uuid4().hex, "home": home}
    async with headway.connect([agent], config=config, worker=True, **place) as client:

        async def turn(prompt: str) -> str:
            # The warm-up must not open the breaker for the turns that are counted.
            return (await client.run(agent, prompt, models=["p/healthy"] * (prompt == "steps=1"))).turn_id

        await entry.measure(given, client.temporal, turn, f"{home}/store.db")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
