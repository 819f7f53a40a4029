# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "langchain==1.7.1",
#   "langchain-core==1.9.6",
#   "langchain-openai==1.8.11",
#   "langgraph==1.3.6",
#   "langgraph-checkpoint-postgres==3.3.0",
#   "langgraph-checkpoint-sqlite==3.1.2",
#   "openai==3.76.1",
#   "psycopg[binary]==3.3.11",
#   "pydantic==2.14.4",
# ]
# ///
"""LangChain's agent on LangGraph, with durability="sync". Its stream stays in one process, and is not kept."""

import asyncio
import os
from collections.abc import AsyncIterator

import chat
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver


async def main() -> None:
    given = chat.options()
    model = ChatOpenAI(model="m", base_url=given.base_url, api_key="none", use_responses_api=False)
    kind = AsyncSqliteSaver if given.store.startswith("sqlite") else AsyncPostgresSaver
    async with kind.from_conn_string(given.store.removeprefix("sqlite:///")) as saver:
        await saver.setup()
        agent = create_agent(model, chat.tools(), system_prompt=chat.INSTRUCTIONS, checkpointer=saver)

        async def stream(name: str) -> AsyncIterator[str]:
            config = {"configurable": {"thread_id": name}}
            messages = agent.astream({"messages": [chat.MESSAGE]}, config, stream_mode="messages", durability="sync")
            async for message, _ in messages:
                if message.type != "tool":
                    yield message.content

        await chat.measure(given.chats, stream)


if __name__ == "__main__":
    os.environ["LANGSMITH_TRACING"] = "false"
    asyncio.run(main())
