"""Closes, in the store, the turns whose workflows have gone without saying so."""

from temporalio.client import Client

from headway._store.ledger import Ledger
from headway._temporal import executions
from headway._temporal.namespaces import Namespaces
from headway._types.turn import Status, Stop, StopCode
from headway.policies.turn import joining

_TERMINATED = Stop(code=StopCode.SUPERSEDED, reason="its workflow was terminated, or closed without telling the store")


async def close_if_abandoned(client: Client, ledger: Ledger, namespaces: Namespaces, turn_id: str) -> bool:
    """Returns whether the turn's workflow has gone. A terminated one would hold up its conversation for ever.

    Raises Conflict for an open turn of another server's, of which this one knows nothing.
    """
    described = await executions.describe(client, turn_id)
    if described and described.status in executions.OPEN:
        return False
    turn = await ledger.turn(turn_id)
    if turn is None or turn.view.status.ended:
        return True
    # A closed workflow here may be a refused copy of a message that is open elsewhere.
    if (described is None or turn.namespace) and await namespaces.is_elsewhere(client, turn):
        raise joining.on_another_server(turn, await namespaces.of(client))
    last = await executions.view_of(described) if described else turn.view
    ending = last if last.status is Status.CANCELLED else executions.as_ended(turn.view, Status.FAILED, _TERMINATED)
    await ledger.close_abandoned(turn_id, ending)
    return True
