"""Turns the outbox's wake-ups into signals. Every worker runs one notifier for each namespace that it serves."""

import asyncio
from contextlib import suppress

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from headway._retrying import retry_through_outage
from headway._store.ledger import Ledger
from headway._telemetry.logs import log
from headway._temporal import follow_up
from headway._temporal.executions import RPC_TIMEOUT
from headway._temporal.namespaces import Namespaces
from headway._types import temporal_names as names
from headway._types.errors import Unavailable
from headway._types.stored import WakeUp

_WAIT_LIST_SECONDS = 0.2  # Between looks, while any turn waits for a model.
_IDLE_SECONDS = 2  # Each renewal of the lease brings a look sooner than this.
_CUT_OFF_SECONDS = 10  # A worker that cannot reach Temporal leaves the outbox to the others for this long.


class Notifier:
    def __init__(self, ledger: Ledger, namespaces: Namespaces) -> None:
        self._ledger = ledger
        self._namespaces = namespaces
        self._loops: dict[str, tuple[asyncio.Task[None], asyncio.Event]] = {}

    def serve(self, client: Client) -> None:
        if client.namespace not in self._loops:
            nudged = asyncio.Event()
            self._loops[client.namespace] = asyncio.create_task(self._keep_delivering(client, nudged)), nudged

    def nudge(self) -> None:
        """Call it after a transaction that may have added a wake-up, so that the wake-up goes at once."""
        for _, nudged in self._loops.values():
            nudged.set()

    async def close(self) -> None:
        tasks = [task for task, _ in self._loops.values()]
        self._loops = {}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def deliver_parked(self, client: Client, wakeup: WakeUp, outcome: dict[str, object]) -> None:
        """Delivers the wake-up that this worker's lease holds back, with the work's outcome.

        The outcome spares the turn a look in the store. It is never put in the outbox, since it may hold a seal.
        """
        is_delivered = await self._signal(client, wakeup.turn_id, wakeup.signal, outcome)
        with suppress(Unavailable):  # Then the wake-up falls due when the lease goes.
            if is_delivered:
                await retry_through_outage(lambda: self._ledger.remove_wakeups([wakeup.id]))
            else:
                await retry_through_outage(lambda: self._ledger.put_wakeup(wakeup))

    async def _keep_delivering(self, client: Client, nudged: asyncio.Event) -> None:
        while True:
            nudged.clear()
            seconds: float = _IDLE_SECONDS
            try:
                seconds = await self._deliver_what_is_due(client)
            except Exception as error:
                log.debug(f"cannot deliver wake-ups: {error}")  # Turns meet the same trouble, and report it.
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await nudged.wait()

    async def _deliver_what_is_due(self, client: Client) -> float:
        """Gives the seconds until the next look."""
        namespace = await self._namespaces.of(client)
        namespace_id = namespace.id if namespace else None
        is_due, has_wait_lists = await self._ledger.check_outbox(client.namespace, namespace_id)
        if has_wait_lists and await self._ledger.wake_from_wait_lists(client.namespace):
            is_due = True
        due = await self._ledger.take_wakeups(namespace_id) if is_due else []
        outcomes = await asyncio.gather(*(self._signal(client, w.turn_id, w.signal, w.payload) for w in due))
        delivered = [wakeup.id for wakeup, is_delivered in zip(due, outcomes, strict=True) if is_delivered]
        if delivered:
            await self._ledger.remove_wakeups(delivered)
        elif due:
            await asyncio.sleep(_CUT_OFF_SECONDS)
        return _WAIT_LIST_SECONDS if has_wait_lists else 0 if due else _IDLE_SECONDS

    async def _signal(self, client: Client, turn_id: str, signal: str, payload: dict[str, object]) -> bool:
        """Returns whether that is done with. It is if the turn has closed, too."""
        if signal == names.DELIVER:
            return await self._deliver_outcome(client, str(payload["id"]))
        try:
            await client.get_workflow_handle(turn_id).signal(signal, payload, rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                return False
            if signal == names.MODEL_READY:
                await self._ledger.leave_wait_list(turn_id)
        return True

    async def _deliver_outcome(self, client: Client, deferred_id: str) -> bool:
        """Starts the turn that takes a detached call's outcome, and returns whether that is done with."""
        try:
            await follow_up.start_for_outcome(client, self._ledger, deferred_id)
        except (RPCError, Unavailable):
            return False
        return True
