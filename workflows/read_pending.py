"""Fetches pending calls' whole arguments for a client that has no store.

This is a workflow of its own, so that long arguments stay out of the turn's history.
"""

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
