"""Lets a long call go on with no activity, so that it costs no heartbeats and holds no slot.

Its worker tells the turn of its end. If that worker's lease lapses first, any other wakes the turn.
"""

import asyncio
from contextlib import suppress

from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from headway._retrying import retry_through_outage
from headway._temporal.executions import RPC_TIMEOUT
from headway._types import operations as ops
from headway._types import temporal_names as names
from headway._types.errors import Unavailable
from headway.activities.in_flight import Flight
from headway.activities.runtime import Runtime

AFTER_SECONDS = 5


def park(runtime: Runtime, turn_id: str, run: ops.RunTool, flight: Flight) -> bool:
    """Returns whether its activity may end, which it may once the store knows where the call is."""
    if not (flight.parkable and run.may_park):
        return False
    if flight.telling is None:
        runtime.lease.park(turn_id)
        flight.telling = runtime.in_flight.follow_up(_tell_its_end(runtime, activity.client(), turn_id, run, flight))
    return runtime.lease.has_recorded(turn_id) and not activity.is_worker_shutdown()


async def _tell_its_end(runtime: Runtime, client: Client, turn_id: str, run: ops.RunTool, flight: Flight) -> None:
    await asyncio.wait([task := flight.task])
    result = None if task.cancelled() or task.exception() else ops.encoded(task.result())

    async def tell() -> None:
        try:
            payload = {"call": run.name, "result": result}
            await client.get_workflow_handle(turn_id).signal(names.WORK_ENDED, payload, rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                runtime.lease.owe(turn_id)
                raise Unavailable(error.message) from None

    with suppress(Unavailable):  # The turn looks for itself now and then.
        await retry_through_outage(tell)
    runtime.lease.unpark(turn_id)  # Not if this is cancelled, since then the turn has not been told.
