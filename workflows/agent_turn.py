"""One user message, worked on until it is answered or stopped."""

import asyncio
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory, CancelledError

from headway._temporal.payloads import as_utf8
from headway._types import operations as ops
from headway._types import temporal_names as names
from headway._types.errors import describe_error, place_of
from headway._types.operations import Admitted, Duplicate, NotAdmitted, Replied
from headway._types.requests import inherited_by_follow_ups
from headway._types.settings import Contract
from headway._types.text import preview
from headway._types.turn import Status, Stop, StopCode, Turn, Usage
from headway.policies.models import replies
from headway.policies.turn import effects, limits
from headway.workflows import children, outcomes, steering
from headway.workflows.dispatch import Dispatcher, Ended, Fault, Rollover
from headway.workflows.display import display, index
from headway.workflows.internal_signals import InternalSignals
from headway.workflows.metrics import count
from headway.workflows.model_step import ask_model, compact, compaction_for
from headway.workflows.queueing import follow, sender_of, wait_in_queue
from headway.workflows.state import Ending, State, StepProgress, Unreadable
from headway.workflows.status import StatusBoard, tell
from headway.workflows.stopping import StopHandler
from headway.workflows.tool_step import ToolStep
from headway.workflows.updates import Updates

MAX_HISTORY_EVENTS = 2000  # Well under Temporal's limits, so that replay after a crash stays quick.
_PROMPT_SECONDS = 0.5  # A turn that is picked up later than this may be one of a backlog.
_MIN_HISTORY_EVENTS = 20  # Whatever the server suggests, each run gets something done.


# The sandbox is off because it slows every start. Import contracts and replay tests guard determinism instead.
# RuntimeError is how the SDK reports an input that it cannot decode.
@workflow.defn(name=names.WORKFLOW, sandboxed=False, failure_exception_types=[RuntimeError])
class AgentTurn(Updates, InternalSignals):
    @workflow.init
    def __init__(self, *arguments: Any) -> None:
        self.state = State.from_arguments(arguments)
        self.dispatcher = Dispatcher(self.state)
        self.board = StatusBoard(self.dispatcher)
        self._request = arguments[0] if arguments else None

    @workflow.query(description="The turn, as JSON.")
    def status(self, *_: Any) -> Any:
        return self.board.turn.model_dump(mode="json")

    @workflow.run
    async def run(self, *arguments: Any) -> Any:
        main_loop = asyncio.create_task(self._run_until_end_or_rollover())
        history_watcher = asyncio.create_task(self._watch_the_history())
        self._passing_on = asyncio.create_task(steering.pass_on_what_is_left(self.state))
        while not main_loop.done():
            try:
                await workflow.wait([main_loop])
            except asyncio.CancelledError:
                self._handle_temporal_cancel()
        history_watcher.cancel()
        has_ended = main_loop.result()
        if has_ended:
            return await self._close()
        state = self.state
        info = workflow.info()
        return workflow.continue_as_new(
            args=[as_utf8(self._request_for_the_next_run()), state.model_dump(mode="json")],
            # Without this, the new run would get the memo that the first run began with.
            memo={name: RawValue(value) for name, value in info.raw_memo.items()},
        )

    def _request_for_the_next_run(self) -> Any:
        """The part of the request that the next run needs.

        Earlier runs may pass retention while the turn is open, so each run keeps what a follow-up turn needs.
        """
        if not self.state.started:
            return self._request
        if self.state.lineage or not isinstance(self._request, dict):
            return None
        return inherited_by_follow_ups(self._request) | {"message": ""}

    async def _work(self) -> None:
        """The main loop. Each pass does the one thing that the state says is next."""
        state = self.state
        while not state.turn.status.ended:
            if state.fault:
                await StopHandler(self.dispatcher, self.board, state.fault).wait()
            elif state.ending:
                await self._end(state.ending)
            elif state.stopped:
                await StopHandler(self.dispatcher, self.board, state.stopped).wait()
            elif not state.started:
                await self._begin()
            elif state.action:
                state.compacting = state.compacting or compaction_for(state, state.settings.chain[0], state.action)
                await compact(self.dispatcher, self.board, state.compacting)
                state.ending = Ending(status=Status.COMPLETED)
            elif state.step:
                await self._act_on(state.step)
            else:
                await self._ask()

    async def _ask(self) -> None:
        """Takes any outcomes, guidance and steering messages, checks the limits, and gets the model's next reply."""
        state = self.state
        dispatcher = self.dispatcher
        if state.asking is None:
            if dispatcher.unwinding or workflow.info().get_current_history_length() >= MAX_HISTORY_EVENTS:
                raise Rollover
            # A turn that has answered may be about to end, and its model would then never read an outcome.
            stopping = None if state.has_answered else await outcomes.take_outcomes(dispatcher)
            if stopping and stopping.stop:
                self._stop(stopping.stop, stopping.unknown)
                return
            stop = await self._pass_on_guidance()
            if stop is None:
                stop = await steering.take_messages(dispatcher)
            if stop:
                self._stop(stop)
                return
            if state.has_answered and not state.inbox.steering:
                # The steering message that kept the turn open added nothing, so the earlier answer stands.
                state.ending = Ending(status=Status.COMPLETED)
                return
            stop = dispatcher.interruption()
            if stop is None:
                stop = limits.check(state.spent, dispatcher.seconds_worked(), state.settings.limits)
            if stop:
                self._stop(stop)
                return
            state.asking = state.new_asking(state.settings.fallback)
        outcome = await ask_model(dispatcher, self.board, state.asking)
        state.asking = None
        if isinstance(outcome, Replied):
            self._take(outcome)
        else:
            self._stop(outcome)

    def _take(self, reply: Replied) -> None:
        """Counts a reply, and sets what follows from it: the turn's end, a step, or another request."""
        state = self.state
        state.spend(Usage(steps=1, tool_calls=len(reply.attempts)))
        state.may_probe = False
        if reply.is_answer and reply.outdated:  # The model has yet to read the newer message.
            return
        if reply.is_answer:
            state.has_answered = bool(state.inbox.steering)
            state.ending = None if state.has_answered else Ending(status=Status.COMPLETED)
            return
        known = state.settings.contracts | reply.contracts
        if reply.slip == "pause":  # The model continues its own reply, so no note is added.
            return
        state.step = StepProgress(
            reply=reply, contracts={a.tool: known.get(a.tool, Contract()) for a in reply.attempts}
        )
        if reply.attempts:
            state.continuations = 0
        elif reply.cut is not None:
            state.continuations += 1
        if reply.invalid:
            state.corrections += 1

    async def _act_on(self, step: StepProgress) -> None:
        """Runs a reply's calls, or asks again for one that was cut off or does not fit its type."""
        state = self.state
        if step.reply.attempts:
            await ToolStep(self.dispatcher, self.board, step).run()
        elif isinstance(remedy := replies.remedy(step.reply, state.continuations, state.corrections), Stop):
            step.stops.append(remedy)
        else:
            await self.dispatcher.add_note(remedy, summary=remedy)
        state.step = None
        state.inbox.ended_calls.clear()
        state.inbox.failed_work.clear()
        if stop := effects.gravest(step.stops):
            self._stop(stop, tuple(step.unknown))

    async def _pass_on_guidance(self) -> Stop | None:
        """Adds the waiting guidance to the transcript. Gives a stop if a hook blocks it."""
        state = self.state
        while state.guidance:
            stop = await self.dispatcher.add_note(state.guidance[0], "add the guidance", source="person")
            del state.guidance[0]
            if stop:
                return stop
            state.has_answered = False
        return None

    def _stop(self, stop: Stop, unknown: tuple[str, ...] = ()) -> None:
        count("stops", code=stop.code.value)
        if stop.code is StopCode.INTERNAL_ERROR:
            self.state.fault = self.state.stopped_by(stop)
        else:
            self.state.stopped = self.state.stopped_by(stop, unknown)

    async def _run_until_end_or_rollover(self) -> bool:
        """Returns whether the turn has ended. If not, it goes on in a new run."""
        state = self.state
        # If `Ended` cuts the first pass short, the second pass records that ending.
        for attempt in (self._pick_up, self._work):
            try:
                await attempt()
                return True
            except Ended as ended:
                state.fault = None
                state.ending = Ending(status=ended.status, stop=ended.stop)
            except Rollover:
                break
            except Unreadable:
                raise
            except Exception as error:
                self._note_fault(error)
                break
        await self._prepare_to_continue()
        return False

    async def _pick_up(self) -> None:
        await self.board.show_again()
        await self._work()

    def _note_fault(self, error: Exception) -> None:
        """Records a fault.

        The turn then blocks in a new run, so that fixed code need not replay a history that the fault has shaped.
        """
        if not isinstance(error, Fault) and (workflow.unsafe.is_replaying() or self.state.fault):
            # The error came during replay, or while the turn was already blocking on a fault, so the turn cannot block
            # on it. The workflow task fails until a deploy fixes the error.
            raise Unreadable(f"headway failed: {error!r}") from error
        cause = str(error) if isinstance(error, Fault) else f"{describe_error(error)} ({place_of(error)})"
        self._stop(Stop(code=StopCode.INTERNAL_ERROR, reason=preview(cause, 1000)))

    async def _begin(self) -> None:
        """Opens the turn, and waits until its conversation's earlier turns have ended."""
        state = self.state
        place = None
        if not state.admitted:
            place = await self._open()
            if place is None:
                return
        reached = await wait_in_queue(self.dispatcher, self.board, place)
        if isinstance(reached, Stop):
            self._stop(reached)
        elif reached.joined:
            # Another turn has taken the message. Opening again finds this turn to be a duplicate of that one.
            state.admitted = False
            state.looks = 0
        else:
            state.started = True
            if state.result_of:
                outcomes.expect_its_own(state)
            for arrived in reached.arrived:
                self._expect(arrived)
            if newer := state.inbox.interrupted_by:
                self._yield_to(newer)
            await self.board.move_to(Status.RUNNING)

    async def _open(self) -> ops.Place | None:
        """Gives the turn's place in the queue, or None if the turn was not admitted or is a duplicate."""
        state = self.state
        state.is_late = state.is_late or workflow.time() - state.sent_at > _PROMPT_SECONDS
        given = ops.Open(
            request=self._request,
            started_at=state.sent_at,
            lineage=state.lineage,
            traceparent=_callers_span(),
            **dict(sender_of(state)),
        )
        opened = await self.dispatcher.local(ops.OPEN, given, "open the turn")
        state.turn = opened.turn.but(revision=state.turn.revision)
        state.asked = opened.asked
        state.searchable = opened.searchable
        state.store = opened.store
        starts_at_once = isinstance(opened.outcome, Admitted) and opened.outcome.starts_at_once
        # A turn that starts at once writes this memo with its first status, which saves an Action on Temporal Cloud.
        if not starts_at_once:
            workflow.upsert_memo({names.MEMO_STORE: opened.store})
        admission = opened.outcome
        match admission:
            case Admitted():
                state.adopt(admission.settings)
                state.admitted = True
                state.patterns = admission.patterns
                state.tool_patterns = admission.tool_patterns
                state.action = admission.action
                state.result_of = admission.result_of
                return admission.place
            case NotAdmitted(mendable=True):
                state.settings = state.settings.but(
                    notify=admission.notify, on_stuck="fail" if admission.fails else "block"
                )
                self._stop(admission.stop)
            case NotAdmitted():
                raise Ended(Status.FAILED, admission.stop)
            case Duplicate():
                if admission.joined:
                    workflow.upsert_memo({names.MEMO_JOINED: admission.original})
                state.turn = await follow(self.dispatcher, self.board, admission.original)
                self.dispatcher.closing = True
                display(state)
                index(state)
        return None

    async def _end(self, ending: Ending) -> None:
        """Records the ending in the store, and tells the turns that depend on this one."""
        state = self.state
        self.dispatcher.closing = True
        with suppress(Fault, Ended):  # Messages that cannot be kept here become turns of their own.
            await steering.keep_the_superseded(self.dispatcher)
        try:
            published = await self.board.move_to(ending.status, ending.stop)
        except Fault:
            # Only the store has the answer, so the turn cannot complete without it.
            if ending.status is Status.COMPLETED:
                raise
            state.admitted = False  # End without the store. The conversation's next turn records this end.
            published = await self.board.move_to(ending.status, ending.stop)
        await children.cancel_children(state)
        if published.next_turn:
            await tell(published.next_turn, names.WAKE, None)
        if state.lineage and state.inbox.detached:
            await tell(state.lineage.parent_id, names.WAKE, {"turn_id": state.turn.turn_id})

    async def _watch_the_history(self) -> None:
        """Starts a rollover once the history is long, even if the turn is in the middle of a wait."""

        def is_long() -> bool:
            info = workflow.info()
            suggested = info.is_continue_as_new_suggested()
            return info.get_current_history_length() >= (_MIN_HISTORY_EVENTS if suggested else MAX_HISTORY_EVENTS)

        await workflow.wait_condition(is_long)
        if workflow.patched("rollover-while-waiting"):  # A history from 0.1 may have gone on past this point.
            self.dispatcher.unwinding = True

    def _handle_temporal_cancel(self) -> None:
        """Treats Temporal's cancel as the `cancel` signal, unless the parent has only continued as new."""
        if self.state.inbox.spare_cancel:
            self.state.inbox.spare_cancel = False
            self.dispatcher.unwinding = True  # A run can be cancelled only once, so continue in a new run.
        else:
            self.cancel()

    async def _prepare_to_continue(self) -> None:
        self.dispatcher.unwinding = True
        self.state.previous_run = workflow.info().run_id
        await children.detach_children(self.state)
        await workflow.wait_condition(workflow.all_handlers_finished)
        if not self.state.admitted:
            workflow.upsert_memo({names.MEMO_SENT_AT: self.state.sent_at})

    async def _close(self) -> Any:
        """Makes Temporal's own status agree with the turn's."""
        turn: Turn = self.state.turn
        # Only a workflow whose cancellation was requested can close as Canceled.
        if turn.status is Status.CANCELLED and workflow.cancellation_reason() is None:
            # The cancel arrives as a CancelledError. After any of the others, the turn has still ended in the store.
            with suppress(asyncio.CancelledError, TimeoutError, Fault, Rollover):
                await self.dispatcher.local(ops.REQUEST_CANCEL, ops.Nothing(), "close as Canceled")
                await workflow.wait_condition(lambda: workflow.cancellation_reason() is not None, timeout=60)
        inbox = self.state.inbox
        while inbox.steering or inbox.left_over:
            steering.give_up(self.state)
            with suppress(asyncio.CancelledError):  # A cancel must not lose these messages, so the loop waits again.
                await workflow.wait_condition(lambda: not inbox.left_over)
        if turn.status is Status.FAILED and turn.stop:
            benign = ApplicationErrorCategory.BENIGN
            raise ApplicationError(
                turn.stop.reason, self.status(), type=turn.stop.code, non_retryable=True, category=benign
            )
        if turn.status is Status.CANCELLED:
            raise CancelledError("cancelled", self.status())
        return self.status()


def _callers_span() -> str | None:
    """The caller's traceparent, from the memo (headway's client) or a header (Temporal's tracing interceptor)."""
    with suppress(Exception):  # Tracing is optional, so a missing or malformed value means no parent span.
        header = workflow.info().headers.get("_tracer-data")
        carrier = workflow.payload_converter().from_payload(header) if header else {}
        return str(workflow.memo_value(names.MEMO_TRACE, None) or carrier["traceparent"])[:100]
    return None
