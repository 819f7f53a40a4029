"""One user message, worked on until it is answered or stopped."""

import asyncio
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory, CancelledError

from headway._types import operations as ops
from headway._types import temporal_names as names
from headway._types.operations import Admitted, Duplicate, Refused, Replied
from headway._types.text import preview
from headway._types.turn import Status, Stop, StopCode, Turn, Usage
from headway.policies.models import replies
from headway.policies.turn import limits
from headway.workflows.approvals import Approvals, tell
from headway.workflows.dispatch import Dispatcher, Ended, Lost
from headway.workflows.display import display, index
from headway.workflows.model_step import ask_model, compact
from headway.workflows.queueing import WAKE, follow, wait_in_line
from headway.workflows.signals import Signals
from headway.workflows.state import State
from headway.workflows.stopping import wait_for_help
from headway.workflows.tool_step import Step

MAX_HISTORY_EVENTS = 2000  # Well under Temporal's limits, so that replay after a crash stays quick.


# Import contracts and replay tests guard determinism, at no cost for each start as the sandbox has.
# RuntimeError is how the SDK reports an input that it cannot decode.
@workflow.defn(name=names.WORKFLOW, sandboxed=False, failure_exception_types=[RuntimeError])
class AgentTurn(Signals):
    @workflow.init
    def __init__(self, *arguments: Any) -> None:
        self.state = State.from_arguments(workflow.info().workflow_id, arguments)
        self.dispatcher = Dispatcher(self.state)
        self.approvals = Approvals(self.dispatcher)

    @workflow.query(description="The turn, as JSON.")
    def status(self, *_: Any) -> Any:
        return self.state.turn.model_dump(mode="json")

    @workflow.run
    async def run(self, *arguments: Any) -> Any:
        life = asyncio.create_task(self._live(arguments[0] if arguments else None))
        while not life.done():
            try:
                await workflow.wait([life])
            except asyncio.CancelledError:  # Temporal's own Cancel does what the signal does.
                self.cancel()
        if life.result() is None:
            await workflow.wait_condition(workflow.all_handlers_finished)
            workflow.continue_as_new(args=[None, self.state.model_dump(mode="json")])
        return await self._close()

    async def _work(self) -> bool:
        """Returns whether the turn is answered. If not, its history is long, and it goes on in a new run."""
        state, dispatcher = self.state, self.dispatcher
        while workflow.info().get_current_history_length() < MAX_HISTORY_EVENTS:
            await self._pass_on_guidance()
            stop = dispatcher.interruption() or limits.check(
                state.spent, dispatcher.seconds_worked(), state.settings.limits
            )
            outcome = stop or await ask_model(dispatcher)
            if isinstance(outcome, Replied):
                state.spend(Usage(steps=1))
                state.may_probe = False
                if outcome.is_answer:
                    return True
                stop = await (self._run_calls(outcome) if outcome.attempts else self._ask_again(outcome))
            else:
                stop = outcome
            if stop:
                await wait_for_help(dispatcher, self.approvals, stop)
        return False

    async def _run_calls(self, reply: Replied) -> Stop | None:
        self.state.continuations = 0
        return await Step(self.dispatcher, self.approvals, reply).run()

    async def _ask_again(self, reply: Replied) -> Stop | None:
        """For a reply that was cut off, or a typed answer that does not fit."""
        state = self.state
        state.continuations += reply.cut is not None
        state.corrections += reply.cut is None
        if isinstance(remedy := replies.remedy(reply, state.continuations, state.corrections), Stop):
            return remedy
        await self.dispatcher.add_note(remedy, summary=remedy)
        return None

    async def _pass_on_guidance(self) -> None:
        while self.state.guidance:
            await self.dispatcher.add_note(self.state.guidance.pop(0), "add the guidance", source="person")

    async def _live(self, request: Any) -> Status | None:
        """Runs the turn to its end, or gives None if it must continue as new."""
        try:
            if self.state.started:
                display(self.state)  # A new run has no details of its own yet.
            if (self.state.started or await self._begin(request)) and not await self._work():
                return None
            ending = Ended(Status.COMPLETED)
        except Ended as ended:
            ending = ended
        except Exception as error:  # Left alone, it would keep the workflow RUNNING for ever.
            reason = str(error) if isinstance(error, Lost) else f"headway failed: {type(error).__name__}: {error}"
            ending = Ended(Status.FAILED, Stop(code=StopCode.INVALID_INPUT, reason=preview(reason, 1000)))
        await self._end(ending)
        return ending.status

    async def _begin(self, request: Any) -> bool:
        """Returns whether there is a message to answer."""
        state, dispatcher = self.state, self.dispatcher
        started_at = workflow.info().workflow_start_time.timestamp()
        while not state.admitted:
            given = ops.Open(request=request, started_at=started_at, lineage=state.lineage)
            opened = await dispatcher.local(ops.OPEN, given, "open the turn")
            state.turn = opened.turn.but(revision=state.turn.revision)
            state.asked, state.searchable = opened.asked, opened.searchable
            workflow.upsert_memo({names.MEMO_STORE: opened.store})
            match admission := opened.outcome:
                case Refused(mendable=True):
                    state.settings = state.settings.but(notify=admission.notify)
                    await wait_for_help(dispatcher, self.approvals, admission.stop)
                case Refused():
                    raise Ended(Status.FAILED, admission.stop)
                case Duplicate():
                    state.turn = await follow(dispatcher, admission.original)
                    raise Ended(state.turn.status, state.turn.stop)
                case Admitted():
                    state.admitted, state.settings, state.patterns = True, admission.settings, admission.patterns
        assert isinstance(admission, Admitted)
        await wait_in_line(dispatcher, self.approvals, admission.place)
        state.started = True
        await dispatcher.set_status(Status.RUNNING)
        if admission.action:
            await compact(dispatcher, state.settings.chain[0], admission.action)
        return admission.action is None

    async def _end(self, ending: Ended) -> None:
        self.dispatcher.closing = True
        try:
            published = await self.dispatcher.set_status(ending.status, ending.stop)
        except Lost:
            display(self.state)
            index(self.state)
            return
        if self.state.admitted:
            self.state.turn = self.state.turn.but(output=published.output)
        if published.next_turn:
            await tell(published.next_turn, WAKE, None)

    async def _close(self) -> Any:
        """Makes Temporal's own status agree with the turn's."""
        turn: Turn = self.state.turn
        if turn.status is Status.FAILED and turn.stop:
            benign = ApplicationErrorCategory.BENIGN
            raise ApplicationError(
                turn.stop.reason, self.status(), type=turn.stop.code, non_retryable=True, category=benign
            )
        if turn.status is Status.CANCELLED:
            # Only a workflow whose cancellation was requested can close as Canceled.
            if workflow.cancellation_reason() is None:
                with suppress(asyncio.CancelledError, TimeoutError, Lost):
                    await self.dispatcher.local(ops.REQUEST_CANCEL, ops.Nothing(), "close as Canceled")
                    await workflow.wait_condition(lambda: workflow.cancellation_reason() is not None, timeout=60)
            raise CancelledError("cancelled", self.status())
        return self.status()
