"""A user's workflow. The SDK's sandbox loads this module afresh, so it holds nothing else."""

from temporalio import workflow

import headway


@workflow.defn
class Ask:
    @workflow.run
    async def run(self, message: str, queue: str) -> str:
        turn = await headway.execute_turn("default", message, on_stuck="fail", task_queue=queue)
        assert isinstance(turn, headway.Turn)
        return turn.stop.code.value if turn.stop else turn.output
