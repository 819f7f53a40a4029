"""The floor: it only reads the two streams with httpx, and parses their JSON."""

import asyncio
import json
from collections.abc import AsyncIterator

import chat
import httpx


async def main() -> None:
    given = chat.options()
    url = f"{given.base_url}/chat/completions"
    async with httpx.AsyncClient(timeout=60, trust_env=False) as http:

        async def stream(_: str) -> AsyncIterator[str]:
            for role in ("user", "tool"):
                async with http.stream("POST", url, json={"messages": [{"role": role}]}) as response:
                    async for line in response.aiter_lines():
                        if line.startswith("data: {"):
                            yield json.loads(line.removeprefix("data: "))["choices"][0]["delta"].get("content", "")

        await chat.measure(given.chats, stream)


if __name__ == "__main__":
    asyncio.run(main())
