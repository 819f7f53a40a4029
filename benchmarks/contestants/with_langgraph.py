# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "langchain==1.7.1",
#   "langchain-core==1.9.6",
#   "langchain-openai==1.8.11",
#   "langgraph==1.3.6",
#   "langgraph-checkpoint-sqlite==3.1.2",
#   "openai==3.76.1",
#   "pydantic==2.14.4",
# ]
# ///
"""LangChain's agent on LangGraph, with SQLite checkpoints and durability="sync"."""

import asyncio
import os
import tempfile
import uuid

import entry
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver


async def main(store: str) -> None:
    given = entry.options()
    model = ChatOpenAI(model=given.models[0], base_url=given.base_url, api_key="none", use_responses_api=False)
    async with AsyncSqliteSaver.from_conn_string(store) as saver:
        agent = create_agent(model, [entry.lookup], checkpointer=saver)

        async def turn(prompt: str) -> str:
            config = {"configurable": {"thread_id": (name := uuid.uuid4().hex)}}
            await agent.ainvoke({"messages": [{"role": "user", "content": prompt}]}, config, durability="sync")
            return name

        await entry.measure(given, None, turn, store)


if __name__ == "__main__":
    os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(f"{folder}/checkpoints.db"))
