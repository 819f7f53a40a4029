"""The workers that poll a task queue, as Temporal has seen them."""

import os
import re
import socket
import time
from collections.abc import Sequence
from contextlib import suppress

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import PollerInfo, TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError

from headway._temporal.executions import RPC_TIMEOUT

_MAX_AGENTS_CHARS = 600  # Temporal takes an identity of up to 1,000.
_POLL_SECONDS = 70  # A live worker polls at least once a minute.


def identity(store_id: str, agents: Sequence[str]) -> str:
    """`agents` are those that the worker has beyond its configuration file, of which a client cannot know."""
    listed = f" agents={','.join(agents)[:_MAX_AGENTS_CHARS]}" if agents else ""
    return f"{os.getpid()}@{socket.gethostname()}{listed} store={store_id}"


async def has_worker_for(client: Client, queue: str, agent: str) -> bool:
    """Whether a worker of the queue has named this agent in its identity."""
    lists = (re.search(r" agents=(\S+) ", poller.identity) for poller in await _pollers(client, queue) or ())
    return any(listed and agent in listed[1].split(",") for listed in lists)


async def other_stores(client: Client, queue: str, store_id: str | None) -> list[str]:
    """The workers on a queue that use another store."""
    named = (
        (poller.identity, re.search(r" store=(\w+)$", poller.identity))
        for poller in await _pollers(client, queue) or ()
    )
    return [name for name, theirs in named if theirs and theirs[1] != store_id]


async def is_served(client: Client, queue: str) -> bool:
    pollers = await _pollers(client, queue)
    return pollers is None or any(time.time() - poller.last_access_time.seconds < _POLL_SECONDS for poller in pollers)


async def _pollers(client: Client, queue: str) -> list[PollerInfo] | None:
    """The workers that polled in the last few minutes, or None if the server will not say."""
    kind = TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
    request = DescribeTaskQueueRequest(
        namespace=client.namespace, task_queue=TaskQueue(name=queue), task_queue_type=kind
    )
    with suppress(RPCError):
        return list((await client.workflow_service.describe_task_queue(request, timeout=RPC_TIMEOUT)).pollers)
    return None
