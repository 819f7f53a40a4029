"""Deletes workflows from Temporal, with their earlier runs and their children."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from headway._retrying import for_up_to
from headway._types import temporal_names as names

Run = tuple[str, str]  # A workflow's id, and a run's.

_AT_ONCE = 8
_IDS_IN_A_QUERY = 50
_LOOK_SECONDS = 0.5


async def terminate(client: Client, workflow_id: str) -> None:
    with _unless_gone():
        await client.get_workflow_handle(workflow_id).terminate(reason="its owner is being forgotten")


async def listed_with_prefix(client: Client, prefix: str) -> set[str]:
    return {each.id async for each in client.list_workflows(f"WorkflowId STARTS_WITH {names.quoted(prefix)}")}


async def other_runs(client: Client, workflow_ids: list[str]) -> set[Run]:
    """Every listed run. A reset or a refused copy leaves a run that the latest one does not lead back to."""
    runs: set[Run] = set()
    for first in range(0, len(workflow_ids), _IDS_IN_A_QUERY):
        ids = ", ".join(map(names.quoted, workflow_ids[first : first + _IDS_IN_A_QUERY]))
        runs |= {(each.id, each.run_id) async for each in client.list_workflows(f"WorkflowId IN ({ids})")}
    return runs


class Eraser:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._deleted: dict[Run, set[str]] = defaultdict(set)  # Each run, with the ids that it was deleted for.

    @property
    def workflows(self) -> int:
        """How many workflows Temporal has been asked to delete."""
        return len({workflow_id for workflow_id, _ in self._deleted})

    async def delete(self, workflow_ids: Collection[str], known_runs: Collection[Run]) -> None:
        async def delete_one(workflow_id: str, run_id: str | None) -> None:
            async with self._slots:
                await self._delete(workflow_id, run_id, workflow_id)

        await asyncio.gather(*(delete_one(workflow_id, None) for workflow_id in workflow_ids))
        await asyncio.gather(*(delete_one(*run) for run in known_runs))

    async def still_there(self, seconds: float) -> set[str]:
        """Waits for the deletions, which Temporal makes in the background. Gives the ids that are not done with."""
        left = set(self._deleted)
        async for _ in for_up_to(seconds):
            for run in sorted(left):
                if await self._exists(run):
                    break
                left.remove(run)
            if not left:
                break
            await asyncio.sleep(_LOOK_SECONDS)
        return {workflow_id for run in left for workflow_id in self._deleted[run]}

    async def _delete(self, workflow_id: str, run_id: str | None, on_behalf_of: str) -> None:
        """Deletes a run's children and earlier runs before the run, since only the run's history names them."""
        with _unless_gone():
            latest = await self._client.get_workflow_handle(workflow_id, run_id=run_id).describe()
            if latest.workflow_type not in (names.WORKFLOW, names.READ_PENDING):
                return
            for each in reversed(await self._back_from(workflow_id, latest.run_id, on_behalf_of)):
                execution = WorkflowExecution(workflow_id=workflow_id, run_id=each)
                request = DeleteWorkflowExecutionRequest(namespace=self._client.namespace, workflow_execution=execution)
                with _unless_gone():
                    await self._client.workflow_service.delete_workflow_execution(request, retry=True)
                self._deleted[workflow_id, each].add(on_behalf_of)

    async def _back_from(self, workflow_id: str, run_id: str, on_behalf_of: str) -> list[str]:
        """Gives this run and those before it, the newest first, and deletes their children."""
        runs: list[str] = []
        with _unless_gone():  # An earlier run may be past retention.
            while run_id and (workflow_id, run_id) not in self._deleted:
                history = await self._client.get_workflow_handle(workflow_id, run_id=run_id).fetch_history()
                runs.append(run_id)
                for event in history.events:
                    if child := event.child_workflow_execution_started_event_attributes.workflow_execution.workflow_id:
                        await self._delete(child, None, on_behalf_of)
                run_id = history.events[0].workflow_execution_started_event_attributes.continued_execution_run_id
        return runs

    async def _exists(self, run: Run) -> bool:
        with _unless_gone():
            await self._client.get_workflow_handle(run[0], run_id=run[1]).describe()
            return True
        return False


@contextmanager
def _unless_gone() -> Iterator[None]:
    """Ends the block quietly if its workflow has closed or been deleted already."""
    try:
        yield
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
