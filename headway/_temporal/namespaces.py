"""Tells one Temporal namespace from another, since several can share a store."""

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from headway._temporal.executions import RPC_TIMEOUT, plain_errors
from headway._types.stored import Namespace, StoredTurn


class Namespaces:
    def __init__(self, is_guest: bool = False) -> None:
        """`is_guest` is for the embedded server when it is given a store, which may well be a cluster's."""
        self._is_guest = is_guest
        self._known: dict[str, Namespace | None] = {}

    async def of(self, client: Client) -> Namespace | None:
        """None if the server will not say."""
        description = f"{client.service_client.config.target_host} (namespace {client.namespace!r})"
        if description not in self._known:
            namespace_id = await _id_of(client)
            self._known[description] = Namespace(namespace_id, description) if namespace_id else None
        return self._known[description]

    async def is_elsewhere(self, client: Client, turn: StoredTurn) -> bool:
        """Whether a turn that this server does not know may be alive on another."""
        here = await self.of(client)
        if turn.namespace is None or here is None:
            return self._is_guest
        return turn.namespace.id != here.id


async def _id_of(client: Client) -> str | None:
    request = DescribeNamespaceRequest(namespace=client.namespace)
    with plain_errors():
        try:
            described = await client.workflow_service.describe_namespace(request, retry=True, timeout=RPC_TIMEOUT)
        except RPCError as error:
            if error.status is RPCStatusCode.PERMISSION_DENIED:
                return None
            raise
    return described.namespace_info.id
