"""Calls waiting turns: when their model is ready, or their parked call's worker is gone. Every worker does."""

import asyncio
import time
from contextlib import suppress

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from headway._store.ledger import Ledger
from headway._temporal.executions import RPC_TIMEOUT
from headway._types import temporal_names as names
from headway.policies.models.wait_list import WaitingTurn

TICK_SECONDS = 0.2
_IDLE_TICK_SECONDS = 1


class Usher:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._someone_came = asyncio.Event()

    def serve(self, client: Client) -> None:
        if not self._tasks:
            self._someone_came = asyncio.Event()  # A plugin may outlive its event loop.
        if client.namespace not in self._tasks:
            self._tasks[client.namespace] = asyncio.create_task(self._keep_calling(client))

    def nudge(self) -> None:
        self._someone_came.set()

    async def close(self) -> None:
        tasks, self._tasks = list(self._tasks.values()), {}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _keep_calling(self, client: Client) -> None:
        woken: set[str] = set()
        while True:
            self._someone_came.clear()
            with suppress(Exception):
                woken = await self._wake_the_parked(client, woken)
            with suppress(Exception):  # Turns meet the same trouble, and say what it is.
                if await self._ledger.models_waited_for(client.namespace):
                    called = await self._ledger.wake_from_wait_lists(client.namespace, time.time())
                    await asyncio.gather(asyncio.sleep(TICK_SECONDS), *(self._call(client, each) for each in called))
                    continue
            with suppress(TimeoutError):
                async with asyncio.timeout(_IDLE_TICK_SECONDS):
                    await self._someone_came.wait()

    async def _wake_the_parked(self, client: Client, woken: set[str]) -> set[str]:
        """Gives those that are due, and have been woken. A turn is due once for each worker that left it."""

        async def wake(mark: str, turn_id: str) -> set[str]:
            try:
                await client.get_workflow_handle(turn_id).signal(names.WORK_ENDED, rpc_timeout=RPC_TIMEOUT)
            except RPCError as error:
                return {mark} if error.status is RPCStatusCode.NOT_FOUND else set()
            return {mark}

        due = await self._ledger.left_parked()
        new = await asyncio.gather(*(wake(mark, turn_id) for mark, turn_id in due.items() if mark not in woken))
        return (woken & due.keys()).union(*new)

    async def _call(self, client: Client, waiter: WaitingTurn) -> None:
        try:
            handle = client.get_workflow_handle(waiter.turn_id)
            await handle.signal(names.MODEL_READY, {"model": waiter.model}, rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:  # After any other error, it is called again later.
            if error.status is RPCStatusCode.NOT_FOUND:
                await self._ledger.leave_wait_list(waiter.turn_id)
