"""Fetches pending calls' whole arguments for a client that has no store, in a history of its own."""

from datetime import timedelta
from typing import Any

from temporalio import workflow

from headway._types import operations as ops
from headway._types import temporal_names as names


@workflow.defn(name=names.READ_PENDING, sandboxed=False)
class ReadPending:
    @workflow.run
    async def run(self, turn: Any) -> Any:
        return await workflow.execute_activity(
            ops.READ_PENDING.name, turn, schedule_to_close_timeout=timedelta(seconds=5)
        )
