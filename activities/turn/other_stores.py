"""Notices when a queue's workers do not all use one store, so that no turn runs on half a transcript.

A conversation that is new to this store may be old to another. Only Temporal's listings can tell, and they are slow
and rationed, so they are asked only once there is a sign of another store.
"""

import asyncio
import math
import time
from collections import defaultdict
from contextlib import suppress

from temporalio.client import Client
from temporalio.service import RPCError

from headway._store.ledger import Ledger
from headway._temporal import pollers
from headway._temporal.executions import RPC_TIMEOUT
from headway._types import temporal_names as names
from headway._types.errors import HeadwayError

_FIRST_SURVEY_SECONDS = 1  # How long a turn waits for the survey that a worker makes as it starts.
_POLLERS_SECONDS = 10  # How long the list of a queue's workers is believed.
_SUSPICION_SECONDS = 3600


class OtherStores:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._surveys: dict[str, tuple[asyncio.Task[None], float]] = {}  # By queue, each with its deadline.
        self._seen_at: dict[str, float] = defaultdict(lambda: -math.inf)
        self._pollers_read_at: dict[str, float] = defaultdict(lambda: -math.inf)

    def survey(self, client: Client, queue: str) -> None:
        """Looks once at the queue's latest turns, for those of workers that have gone."""

        async def look() -> None:
            if await self._has_another_store(client, f"TaskQueue = {names.quoted(queue)}"):
                self._seen_at[queue] = time.monotonic()

        self._surveys[queue] = asyncio.create_task(look()), time.monotonic() + _FIRST_SURVEY_SECONDS

    async def are_suspected(self, client: Client, queue: str) -> bool:
        survey, deadline = self._surveys[queue]
        if not survey.done():
            await asyncio.wait([survey], timeout=max(deadline - time.monotonic(), 0))
        if time.monotonic() - self._pollers_read_at[queue] > _POLLERS_SECONDS:
            self._pollers_read_at[queue] = time.monotonic()
            if await pollers.other_stores(client, queue, await self._ledger.id()):
                self._seen_at[queue] = time.monotonic()
        return time.monotonic() - self._seen_at[queue] < _SUSPICION_SECONDS

    async def have(self, client: Client, conversation_id: str) -> bool:
        keyword = names.quoted(names.as_keyword(conversation_id))
        return await self._has_another_store(client, f"{names.CONVERSATION} = {keyword}")

    async def close(self) -> None:
        surveys = [survey for survey, _ in self._surveys.values()]
        for survey in surveys:
            survey.cancel()
        await asyncio.gather(*surveys, return_exceptions=True)

    async def _has_another_store(self, client: Client, condition: str) -> bool:
        query = f"WorkflowType = '{names.WORKFLOW}' AND {condition}"
        with suppress(RPCError, HeadwayError):  # This only guards against a mistake, and must not stop turns.
            own_id = await self._ledger.id()
            async for found in client.list_workflows(query, limit=20, page_size=20, rpc_timeout=RPC_TIMEOUT):
                if await found.memo_value(names.MEMO_STORE, None) not in (None, own_id):
                    return True
        return False
