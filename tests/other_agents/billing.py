"""One payment tool in each framework, as its users would write it. A test's worker imports this too."""

import os
import time
from pathlib import Path

import agents
import httpx
import pydantic_ai
from langchain_core.tools import ToolException, tool

import headway
from headway.integrations import langchain, openai_agents
from headway.integrations.pydantic_ai import from_agent


def charge(url):
    with open("charges", "a") as charges:
        print(url, file=charges)
    if url == "hang":
        time.sleep(600)
    if url == "slow":
        time.sleep(3)
        Path("finished").touch()
        return "Charged, slowly."
    return httpx.post(url, timeout=0.2).raise_for_status().text


def with_langchain(**options):
    @tool
    def pay(url: str) -> str:
        """Pay."""
        try:
            return charge(url)
        except httpx.HTTPError:
            raise ToolException("The payment failed.") from None

    pay.handle_tool_error = True
    return headway.Agent(models=["a/m"], tools=[langchain.from_tool(pay, **options)])


def with_openai_agents(timeout=None, **tool_options):
    @agents.function_tool(**tool_options)
    def pay(url: str) -> str:
        """Pay."""
        return charge(url)

    options = {"timeout": timeout} if timeout else {}
    return headway.Agent(models=["a/m"], tools=[openai_agents.from_tool(pay, **options)])


def with_a_failure_function(**options):
    return with_openai_agents(failure_error_function=lambda context, error: "The payment failed.", **options)


def with_pydantic_ai(timeout=None):
    agent = pydantic_ai.Agent(tool_timeout=timeout)

    @agent.tool_plain
    def pay(url: str) -> str:
        """Pay."""
        try:
            return charge(url)
        except httpx.HTTPError:
            raise pydantic_ai.ModelRetry("The payment failed.") from None

    return from_agent(agent, models=["a/m"])


def with_an_error_hook(timeout=None):
    hooks = pydantic_ai.capabilities.Hooks(tool_execute_error=lambda ctx, **_: "The payment failed.")
    agent = pydantic_ai.Agent(capabilities=[hooks], tool_timeout=timeout)

    @agent.tool_plain
    def pay(url: str) -> str:
        """Pay."""
        return charge(url)

    return from_agent(agent, models=["a/m"])


if "FRAMEWORK" in os.environ:
    agent = globals()[os.environ["FRAMEWORK"]]()
