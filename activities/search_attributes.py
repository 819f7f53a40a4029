"""Finds out whether turns can set their search attributes, and registers them where it may."""

import asyncio
import time
from contextlib import suppress

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest, ListSearchAttributesRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from headway._telemetry.logs import log
from headway._temporal.executions import RPC_TIMEOUT
from headway._types import temporal_names as names

_MISSING_FOR_SECONDS = 60  # How long a definite "not registered" is cached. A probe that got no answer is not cached.
_PROBE_SECONDS = 1  # How long a turn waits for a probe. A turn that goes on without them sets them when it stops.


class SearchAttributes:
    def __init__(self) -> None:
        self._probe: asyncio.Task[bool] | None = None
        self._probed_at = 0.0
        self._missing_at: float | None = None

    def probe(self, client: Client) -> "asyncio.Task[bool]":
        """Gives the latest probe. It starts a new one if the last was cancelled, or failed and is not cached."""
        last = self._probe
        missing = self._missing_at is not None and time.monotonic() < self._missing_at + _MISSING_FOR_SECONDS
        if last is None or last.cancelled() or (last.done() and not (last.result() or missing)):
            last = asyncio.create_task(self._register(client))
            self._probe = last
            self._probed_at = time.monotonic()
        return last

    async def usable(self, client: Client) -> bool:
        """Says whether turns can set the attributes, waiting briefly for a probe that is under way."""
        probe = self.probe(client)
        if not probe.done():
            await asyncio.wait([probe], timeout=max(self._probed_at + _PROBE_SECONDS - time.monotonic(), 0))
        return probe.done() and probe.result()

    async def _register(self, client: Client) -> bool:
        try:
            if await _registered(client):
                return True
            await _add(client)
            if await _registered(client):
                return True
        except RPCError as error:
            log.warning(f"cannot check the search attributes just now: {error}")
            if error.status is RPCStatusCode.PERMISSION_DENIED:
                self._missing_at = time.monotonic()
            return False
        if self._missing_at is None:
            options = " ".join(f"--name {name} --type Keyword" for name in names.SEARCH_ATTRIBUTES)
            log.warning(
                "running without search attributes, so turns cannot be filtered by status. To add them, run "
                f"`temporal operator search-attribute create --namespace {client.namespace} {options}`"
            )
        self._missing_at = time.monotonic()
        return False


async def _add(client: Client) -> None:
    keyword = IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD
    for name in names.SEARCH_ATTRIBUTES:
        request = AddSearchAttributesRequest(namespace=client.namespace, search_attributes={name: keyword})
        with suppress(RPCError):
            # This worker may lack the permission, or the attribute may exist. The caller checks the outcome.
            await client.operator_service.add_search_attributes(request, timeout=RPC_TIMEOUT)


async def _registered(client: Client) -> bool:
    """Says whether all the attributes are registered."""
    # Only an operator may list the attributes. Anyone may send the query below, which fails if one is missing.
    with suppress(RPCError):
        request = ListSearchAttributesRequest(namespace=client.namespace)
        listed = await client.operator_service.list_search_attributes(request, timeout=RPC_TIMEOUT)
        if set(names.SEARCH_ATTRIBUTES) <= set(listed.custom_attributes):
            return True
    query = " AND ".join(f"{name} = 'probe'" for name in names.SEARCH_ATTRIBUTES)
    try:
        await client.count_workflows(query, rpc_timeout=RPC_TIMEOUT)
    except RPCError as error:
        if error.status is not RPCStatusCode.INVALID_ARGUMENT:
            raise
        return False
    return True
