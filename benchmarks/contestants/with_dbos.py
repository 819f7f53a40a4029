# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "pydantic-ai-slim[openai,dbos]==2.81.0",
#   "dbos==3.9.0",
#   "openai==3.76.1",
#   "pydantic==2.14.4",
# ]
# ///
"""pydantic-ai on DBOS, with SQLite."""

import asyncio
import tempfile

import entry
from dbos import DBOS
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


@DBOS.workflow()
async def run(prompt: str) -> str:
    return (await entry.AGENTS[0].run(prompt, usage_limits=UsageLimits(request_limit=500))).output


async def turn(prompt: str) -> str:
    handle = await DBOS.start_workflow_async(run, prompt)
    await handle.get_result()
    return handle.workflow_id


async def main(store: str) -> None:
    given = entry.options()
    model = OpenAIChatModel(given.models[0], provider=OpenAIProvider(base_url=given.base_url, api_key="none"))
    settings = {"name": "contestant", "system_database_url": f"sqlite:///{store}"}
    DBOS(config={**settings, "enable_otlp": False, "log_level": "ERROR"})
    tool = DBOS.step()(entry.lookup)  # A plain function is not recorded, and would run again on every recovery.
    entry.AGENTS.append(Agent(model, name="contestant", tools=[tool], capabilities=[DBOSDurability()]))
    DBOS.launch()
    try:
        await entry.measure(given, None, turn, store)
    finally:
        DBOS.destroy()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(f"{folder}/dbos.db"))
