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
from headway._types.errors import place_of
from headway._types.operations import Admitted, Duplicate, NotAdmitted, Replied
from headway._types.requests import inherited_by_follow_ups
from headway._types.settings import Contract
from headway._types.text import preview
from headway._types.turn import Status, Stop, StopCode, Turn, Usage
from headway.policies.models import replies
from headway.policies.turn import effects, limits
from headway.workflows import children, steering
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


# Import contracts and replay tests guard determinism, at no cost for each start as the sandbox has.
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
        life, watch = asyncio.create_task(self._live()), asyncio.create_task(self._watch_the_history())
        self._passing_on = asyncio.create_task(steering.pass_on_what_is_left(self.state))
        while not life.done():
            try:
                await workflow.wait([life])
            except asyncio.CancelledError:
                self._hear_temporals_cancel()
        watch.cancel()
        if life.result():
            return await self._close()
        state, info = self.state, workflow.info()
        return workflow.continue_as_new(
            args=[as_utf8(self._request_for_the_next_run()), state.model_dump(mode="json")],
            memo={name: RawValue(value) for name, value in info.raw_memo.items()},  # By default, the first run's.
        )

    def _request_for_the_next_run(self) -> Any:
        """Earlier runs may pass retention while the turn is open, so each run keeps what a follow-up turn needs."""
        if not self.state.started:
            return self._request
        if self.state.lineage or not isinstance(self._request, dict):
            return None
        return inherited_by_follow_ups(self._request) | {"message": ""}

    async def _work(self) -> None:
        state = self.state
        while not state.turn.status.ended:
            if stopped := state.fault or (None if state.ending else state.stopped):
                await StopHandler(self.dispatcher, self.board, stopped).wait()
            elif state.ending:
                await self._end(state.ending)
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
        state, dispatcher = self.state, self.dispatcher
        if state.asking is None:
            if dispatcher.unwinding or workflow.info().get_current_history_length() >= MAX_HISTORY_EVENTS:
                raise Rollover
            if stop := await self._pass_on_guidance() or await steering.take_messages(dispatcher):
                return self._stop(stop)
            if state.has_answered and not state.inbox.steering:  # The message was none after all.
                state.ending = Ending(status=Status.COMPLETED)
                return None
            if stop := dispatcher.interruption() or limits.check(
                state.spent, dispatcher.seconds_worked(), state.settings.limits
            ):
                return self._stop(stop)
            state.asking = state.new_asking(state.settings.fallback)
        outcome = await ask_model(dispatcher, self.board, state.asking)
        state.asking = None
        return self._take(outcome) if isinstance(outcome, Replied) else self._stop(outcome)

    def _take(self, reply: Replied) -> None:
        state = self.state
        state.spend(Usage(steps=1, tool_calls=len(reply.attempts)))
        state.may_probe = False
        if reply.is_answer:
            state.has_answered = bool(state.inbox.steering)
            state.ending = None if state.has_answered else Ending(status=Status.COMPLETED)
            return
        known = state.settings.contracts | reply.contracts
        if reply.slip == "pause":  # The model goes on from its own reply, with no word from us.
            return
        state.step = StepProgress(
            reply=reply, contracts={a.tool: known.get(a.tool, Contract()) for a in reply.attempts}
        )
        state.continuations = 0 if reply.attempts else state.continuations + (reply.cut is not None)
        state.corrections += bool(reply.invalid)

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

    async def _live(self) -> bool:
        """Returns whether the turn has ended. If not, it goes on in a new run."""
        state = self.state
        for attempt in (self._pick_up, self._work):  # The second closes a turn that the first was ended in.
            try:
                await attempt()
                return True
            except Ended as ended:
                state.fault, state.ending = None, Ending(status=ended.status, stop=ended.stop)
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
        """The turn blocks in a new run, so that the fix need not replay a history that the fault has shaped."""
        if not isinstance(error, Fault) and (workflow.unsafe.is_replaying() or self.state.fault):
            # This run cannot be left as it is, or cannot even block. Its task fails until a deploy fixes that.
            raise Unreadable(f"headway failed: {error!r}") from error
        cause = str(error) if isinstance(error, Fault) else f"{type(error).__name__}: {error} ({place_of(error)})"
        self._stop(Stop(code=StopCode.INTERNAL_ERROR, reason=preview(cause, 1000)))

    async def _begin(self) -> None:
        state, place = self.state, None
        if not state.admitted and (place := await self._open()) is None:
            return
        if isinstance(reached := await wait_in_queue(self.dispatcher, self.board, place), Stop):
            self._stop(reached)
        elif reached.joined:  # Opened again, it is a duplicate of the turn that took its message.
            state.admitted, state.looks = False, 0
        else:
            state.started = True
            if newer := state.inbox.interrupted_by:
                self._yield_to(newer)
            await self.board.move_to(Status.RUNNING)

    async def _open(self) -> ops.Place | None:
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
        state.asked, state.searchable = opened.asked, opened.searchable
        state.store, starts = opened.store, isinstance(opened.outcome, Admitted) and opened.outcome.starts_at_once
        if not starts:  # Otherwise it goes with the first status, which saves an Action on Temporal Cloud.
            workflow.upsert_memo({names.MEMO_STORE: opened.store})
        match admission := opened.outcome:
            case Admitted():
                state.adopt(admission.settings)
                state.admitted, state.patterns, state.action = True, admission.patterns, admission.action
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
        state, self.dispatcher.closing = self.state, True
        with suppress(Fault, Ended):  # Then they become turns of their own.
            await steering.keep_the_superseded(self.dispatcher)
        try:
            published = await self.board.move_to(ending.status, ending.stop)
        except Fault:
            if ending.status is Status.COMPLETED:  # Its answer is in the store, and nowhere else.
                raise
            state.admitted = False  # It can end without the store, and the next turn tells the store so.
            published = await self.board.move_to(ending.status, ending.stop)
        await children.cancel_children(state)
        if published.next_turn:
            await tell(published.next_turn, names.WAKE, None)
        if state.lineage and state.inbox.detached:
            await tell(state.lineage.parent_id, names.WAKE, {"turn_id": state.turn.turn_id})

    async def _watch_the_history(self) -> None:
        def is_long() -> bool:
            info = workflow.info()
            suggested = info.is_continue_as_new_suggested()
            return info.get_current_history_length() >= (_MIN_HISTORY_EVENTS if suggested else MAX_HISTORY_EVENTS)

        await workflow.wait_condition(is_long)
        if workflow.patched("rollover-while-waiting"):  # A history from 0.1 may have gone on past this point.
            self.dispatcher.unwinding = True

    def _hear_temporals_cancel(self) -> None:
        """It does what the signal does, unless it only marks the parent's continuing as new."""
        if self.state.inbox.spare_cancel:
            self.state.inbox.spare_cancel = False
            self.dispatcher.unwinding = True  # A run can be cancelled only once.
        else:
            self.cancel()

    async def _prepare_to_continue(self) -> None:
        self.dispatcher.unwinding, self.state.previous_run = True, workflow.info().run_id
        await children.detach_children(self.state)
        await workflow.wait_condition(workflow.all_handlers_finished)
        if not self.state.admitted:
            workflow.upsert_memo({names.MEMO_SENT_AT: self.state.sent_at})

    async def _close(self) -> Any:
        """Makes Temporal's own status agree with the turn's."""
        turn: Turn = self.state.turn
        # Only a workflow whose cancellation was requested can close as Canceled.
        if turn.status is Status.CANCELLED and workflow.cancellation_reason() is None:
            with suppress(asyncio.CancelledError, TimeoutError, Fault, Rollover):
                await self.dispatcher.local(ops.REQUEST_CANCEL, ops.Nothing(), "close as Canceled")
                await workflow.wait_condition(lambda: workflow.cancellation_reason() is not None, timeout=60)
        inbox = self.state.inbox
        while inbox.steering or inbox.left_over:
            steering.give_up(self.state)
            with suppress(asyncio.CancelledError):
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
    """headway's client puts it in the memo, and Temporal's tracing interceptor in a header."""
    with suppress(Exception):
        header = workflow.info().headers.get("_tracer-data")
        carrier = workflow.payload_converter().from_payload(header) if header else {}
        return str(workflow.memo_value(names.MEMO_TRACE, None) or carrier["traceparent"])[:100]
    return None
