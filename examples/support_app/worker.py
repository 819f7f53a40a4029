"""Runs the agent's turns. Any number of these may run, and any may be killed."""

import asyncio
import signal

from agent import CONFIG, QUEUE, support
from shop import open_shop

import headway


async def main() -> None:
    stopping = asyncio.Event()
    for each in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(each, stopping.set)
    async with headway.connect([support], config=CONFIG, task_queue=QUEUE, worker=True, deps=open_shop):
        await stopping.wait()


if __name__ == "__main__":
    asyncio.run(main())
