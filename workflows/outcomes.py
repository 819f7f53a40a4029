"""Takes the outcomes of detached calls into a turn: the one that has started the turn, and any that join it."""

from headway._types import operations as ops
from headway._types import temporal_names as names
from headway._types.turn import Status, Stop, StopCode
from headway.policies.detector.driver import Detector
from headway.workflows.dispatch import Dispatcher, Ended
from headway.workflows.state import State
from headway.workflows.status import tell

_WITHDRAWN = Stop(code=StopCode.SUPERSEDED, reason="the wait that started this turn has been withdrawn")


def expect_its_own(state: State) -> None:
    """Puts the outcome that has started the turn ahead of any others."""
    turn = state.turn
    own = ops.Arrived(result_of=state.result_of, message_id=turn.message_id, turn_id=turn.turn_id)
    state.inbox.arrived.insert(0, own)


async def take_outcomes(dispatcher: Dispatcher) -> ops.CallResult | None:
    """Adds the outcomes that have arrived to the transcript, between steps. Gives the first that stops the turn."""
    state = dispatcher.state
    waiting = state.inbox.arrived
    while waiting:
        is_its_own = waiting[0].turn_id == state.turn.turn_id
        if dispatcher.cancelled() and not is_its_own:  # The others still have turns of their own in the queue.
            break
        wanted = ops.TakeResult(arrived=waiting[0], step=state.turn.usage.steps)
        taken = await dispatcher.local(ops.TAKE_RESULT, wanted, "take the outcome of an earlier call")
        arrived = waiting.pop(0)
        if is_its_own:
            _continue_its_job(state, taken)
        elif taken.ran:
            await tell(arrived.turn_id, names.WAKE, None)
        if taken.ran:
            detector = Detector(state.settings.detector, state.memory.but(version=state.settings.rules))
            detector.time_has_passed()
            state.memory = detector.state
            if taken.ran.stop:
                return taken.ran
    return None


def _continue_its_job(state: State, taken: ops.ResultTaken) -> None:
    """Counts what the job's earlier turns have used, so that waiting refills no limit."""
    if taken.ran is None or taken.is_withdrawn:
        raise Ended(Status.CANCELLED, _WITHDRAWN)
    state.turn = state.turn.but(earlier_usage=taken.used.usage)
    state.seconds_worked += taken.used.seconds_worked
