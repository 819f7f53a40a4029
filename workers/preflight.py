"""What a worker sees to before it takes work."""

import asyncio
import os
import re
import socket
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import PollerInfo, TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError

from headway._setup.project import Project
from headway._types.errors import InvalidInput, Unavailable
from headway.activities.telemetry import log
from headway.activities.turn.executions import RPC_TIMEOUT
from headway.policies.backoff import Backoff

T = TypeVar("T")

MAX_WAITS = 1000
_WAITS = Backoff(0.5, 30)
_POLL_SECONDS = 70  # A live worker polls at least once a minute.


async def once_reachable(attempt: Callable[[], Awaitable[T]]) -> T:
    """Waits with growing backoff for a server or a store that is unreachable."""
    for waits in range(MAX_WAITS):
        try:
            return await attempt()
        except Unavailable as error:
            seconds = _WAITS.after(waits)
            log.warning(f"{error}; trying again in {seconds:g} s")
            await asyncio.sleep(seconds)
    return await attempt()


def check_keys(project: Project, chain: Sequence[str], required: bool) -> None:
    """A missing key is only a warning while the chain has another model."""
    endpoints = map(project.config.endpoint, chain)
    problems = [f"{e.name}: {e.key_problem}" for e in endpoints if e.key_problem and not e.provider.api_key_from]
    if problems and len(problems) == len(chain) and required:
        raise InvalidInput(f"no model can be used. {'; '.join(problems)}")
    for problem in problems:
        log.warning(f"a model will be skipped. {problem}")


def check_variables(project: Project) -> None:
    for name, effect in project.config.unset_variables().items():
        log.warning(f"the configuration names {name}, which is not set, so {effect}")


def identity(store_id: str) -> str:
    return f"{os.getpid()}@{socket.gethostname()} store={store_id}"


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
