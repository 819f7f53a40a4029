"""Works through a step's calls. Each is judged by the gate, approved if need be, run and observed."""

import asyncio

from headway._types import operations as ops
from headway._types.observation import Attempt, CallPosition
from headway._types.operations import AnswerCall, CallResult, Decided, RunTool
from headway._types.turn import Pending, Stop, StopCode, Usage
from headway.policies import wording
from headway.policies.detector.driver import Detector
from headway.policies.turn import approval, call_plans
from headway.policies.turn.batches import batches
from headway.policies.turn.call_plans import (
    Answering,
    Collecting,
    Delegating,
    Plan,
    PlannedCall,
    Planner,
    Questioning,
    Running,
)
from headway.workflows import approvals
from headway.workflows.children import ChildTurn, child_id
from headway.workflows.dispatch import Dispatcher, Ended, Fault, Rollover, Unanswered
from headway.workflows.metrics import count
from headway.workflows.state import StepProgress
from headway.workflows.status import StatusBoard
from headway.workflows.waiting import DeferredOutcome, UsersAnswer
from headway.workflows.work import Assignment


class ToolStep:
    """Runs one step's calls.

    A new run can take the step up from its `StepProgress`, because each call's plan says what is left to do, and
    repeating an activity is safe.
    """

    def __init__(self, dispatcher: Dispatcher, board: StatusBoard, progress: StepProgress) -> None:
        self._dispatcher = dispatcher
        self._state = dispatcher.state
        self._board = board
        self._progress = progress

    async def run(self) -> None:
        progress = self._progress
        settings = self._state.settings
        every_batch = batches(progress.reply.attempts, progress.contracts, settings.limits.max_fan_out)
        for positions in every_batch[progress.batch :]:
            calls = [self._call_at(position) for position in positions]
            outdated = self._dispatcher.diverted() or (progress.has_asked and not calls[0].contract.asks)
            outdated = outdated or progress.reply.outdated or progress.has_detached
            if progress.plans or not (self._dispatcher.interruption() or progress.stops or outdated):
                await self._run_batch(calls)
            else:
                for call in calls:
                    await self._answer(self._not_run(call))
            progress.batch += 1

    def _call_at(self, position: int) -> PlannedCall:
        progress = self._progress
        slot = CallPosition(step=self._state.turn.usage.steps, position=position)
        attempt = progress.edited.get(position) or progress.reply.attempts[position]
        return PlannedCall(slot, attempt, progress.contracts[attempt.tool])

    async def _run_batch(self, calls: list[PlannedCall]) -> None:
        if not self._progress.plans:
            self._plan(calls)
        # Every call is waited for, so that a cancelled turn leaves nothing running behind it.
        positions = [call.slot.position for call in calls]
        outcomes = await asyncio.gather(*map(self._carry_out, positions), return_exceptions=True)
        calls = [self._call_at(position) for position in positions]  # A person may have edited some meanwhile.
        errors = [each for each in outcomes if isinstance(each, BaseException) and not isinstance(each, Unanswered)]
        if errors:
            first = min(errors, key=_urgency)
            if isinstance(first, Ended):
                self._observe(calls, outcomes[: outcomes.index(first)])
            raise first
        self._observe(calls, outcomes)

    def _plan(self, calls: list[PlannedCall]) -> None:
        state = self._state
        progress = self._progress
        detector = self._detector()
        if progress.batch == 0:
            detector.hear_words(progress.reply.words)
        planner = Planner(detector, state.settings, progress.reply, state.depth, progress.children)
        plans = planner.plan(calls)
        state.memory = detector.state
        progress.children = planner.children
        progress.stops = planner.stops
        progress.plans = {call.slot.position: plan for call, plan in zip(calls, plans, strict=True)}
        for verdict in planner.verdicts:
            count("verdicts", verdict=verdict.kind)

    def _observe(self, calls: list[PlannedCall], outcomes: list[CallResult | BaseException | None]) -> None:
        """Records a batch's outcomes.

        The state changes only once nothing more can go wrong, so that no call is counted twice.
        """
        state = self._state
        progress = self._progress
        detector = self._detector()
        finished = [(call, ran) for call, ran in zip(calls, outcomes, strict=False) if isinstance(ran, CallResult)]
        for call, ran in finished:
            detector.observe(call.attempt, ran.outcome, call.contract.effect, call.slot)
        if state.has_waited:
            detector.time_has_passed()
        state.has_waited = False
        state.memory = detector.state
        progress.plans = {}
        for call, outcome in zip(calls, outcomes, strict=False):
            if isinstance(outcome, Unanswered):
                progress.stops.append(Stop(code=StopCode.OUTCOME_UNKNOWN, reason=f"{call.attempt.preview}: {outcome}"))
                progress.unknown.append(str(call.slot))
            elif isinstance(outcome, CallResult):
                state.spend(Usage(tool_runs=outcome.runs))
                state.spend_below(outcome.subagent_usage or Usage())
                state.answered = call.slot
                progress.has_detached = progress.has_detached or outcome.detached
                if outcome.stop:
                    progress.stops.append(outcome.stop)
                    progress.unknown += outcome.unknown or [str(call.slot)]

        if any(isinstance(outcome, Unanswered) for outcome in outcomes):
            state.answered = None

    def _detector(self) -> Detector:
        settings = self._state.settings
        learned = self._state.patterns | self._state.tool_patterns
        return Detector(settings.detector, self._state.memory.but(version=settings.rules), learned)

    async def _carry_out(self, position: int) -> CallResult | None:
        """Takes one call through its plan, stage by stage. Gives the result, if the detector should observe it."""
        try:
            while True:
                call = self._call_at(position)
                plan = self._progress.plans[position]
                match plan:
                    case Answering():
                        return await self._answer(plan)
                    case Collecting():
                        return await self._collect(call, plan)
                    case _ if self._progress.reply.screened and position not in self._progress.screened:
                        screened = await self._screen(call)
                        if screened.refused:
                            return screened.refused
                        self._progress.screened[position] = screened.seal
                    case Questioning():
                        await self._ask_the_user(call)
                    case Delegating():
                        await self._delegate(call, plan)
                    case Running(stage="planned"):
                        await self._seek_approval(call, plan)
                    case Running(stage="approved"):
                        await self._wait_for_its_moment(call, plan)
                    case Running():
                        ran = await self._run(call, plan)
                        if ran.fault:
                            self._progress.screened[position] = ran.seal
                            raise Fault(ran.fault)
                        if ran.outstanding:
                            self._then(call, Collecting(outstanding=ran.outstanding))
                        elif ran.pending:
                            self._then(call, plan.but(stage="planned", pending=ran.pending, decision=None, delay=0))
                        else:
                            return ran
        except Exception as error:
            if not isinstance(error, Ended | Unanswered):
                # End the waits of the batch's other calls, which may be waiting for a person.
                self._dispatcher.unwinding = True
            raise

    def _then(self, call: PlannedCall, plan: Plan) -> None:
        """Sets the plan that `_carry_out` follows next for this call."""
        self._progress.plans[call.slot.position] = plan

    def _not_run(self, call: PlannedCall) -> Answering:
        progress = self._progress
        has_news = bool(self._state.inbox.steering) or progress.has_asked or progress.reply.outdated
        if progress.has_detached and not has_news:
            return call_plans.answering(call, wording.BEHIND_A_PENDING_CALL, failed=True)
        return call_plans.not_run(call, steered=has_news)

    async def _ask_the_user(self, call: PlannedCall) -> None:
        answered = await UsersAnswer(self._dispatcher, self._board, call.slot).ask()
        if answered:
            self._progress.has_asked = True
        self._forget_reads()
        # The answer is stored as the call's result already, so answering the call again only fetches that result.
        self._then(call, call_plans.answering(call, "answered", observed=True) if answered else self._not_run(call))
        await self._board.announce()

    async def _collect(self, call: PlannedCall, plan: Collecting) -> CallResult:
        outcome = DeferredOutcome(self._dispatcher, self._board, call.slot)
        ran = await outcome.collect(plan.outstanding, call.attempt.preview)
        if plan.outstanding.seconds and not ran.detached:
            self._state.has_waited = True
        # If the batch is taken up again, collecting fetches the stored result at once.
        self._then(call, Collecting(outstanding=ops.Outstanding()))
        await self._board.announce()
        return ran

    def _forget_reads(self) -> None:
        """Lets earlier reads run again, since the world may have changed while the turn waited for a person."""
        detector = self._detector()
        detector.forget_reads()
        self._state.memory = detector.state

    async def _screen(self, call: PlannedCall) -> ops.Screened:
        wanted = ops.ShowCall(slot=call.slot, edition=self._state.edition)
        return await self._dispatcher.local(ops.SCREEN_CALL, wanted, f"screen {call.attempt.preview}")

    async def _delegate(self, call: PlannedCall, plan: Delegating) -> None:
        turn_id = child_id(self._state, call.slot)
        if turn_id not in self._state.children:
            await self._dispatcher.catch_up()
            if self._state.inbox.steering:
                self._then(call, self._not_run(call))
                return
        child = ChildTurn(self._dispatcher, self._board, turn_id, call.slot)
        ended = await child.run(plan.agent, plan.siblings, call.attempt.preview)
        why = ended.stop.reason if ended.stop else ""
        answer = AnswerCall(slot=call.slot, child_id=ended.turn_id, text=why, warning=plan.warning)
        if ended.stop and ended.stop.code is StopCode.HOOK_BLOCKED:
            answer = answer.but(stop=ended.stop)
        self._then(call, Answering(answer=answer, summary=f"{plan.agent}: {ended.status}", observed=True))

    async def _seek_approval(self, call: PlannedCall, plan: Running) -> None:
        state = self._state
        pending = plan.pending
        if pending is None and approval.needed(call.contract.approval, call.attempt.signature, state.ran):
            wanted = ops.ShowCall(slot=call.slot, edition=state.edition)
            review = await self._dispatcher.local(ops.SHOW_CALL, wanted, f"show {call.attempt.preview}")
            pending = Pending(**review.model_dump(exclude={"needed"})) if review.needed else None
        if pending is None:
            self._then(call, plan.but(stage="approved"))
            return
        self._then(call, plan.but(pending=pending))
        answer = await approvals.request(self._dispatcher, self._board, call.slot, pending)
        self._forget_reads()
        self._then(call, self._after_decision(call, plan, *answer) if answer else self._not_run(call))
        await self._board.announce()

    def _after_decision(self, call: PlannedCall, plan: Running, decided: Decided, edited: Attempt | None) -> Plan:
        following: Plan = plan
        if not decided.approved:
            following = call_plans.answering(call, wording.denied_by_person(decided.reason), failed=True, observed=True)
        elif edited:  # An edited call is a different call, so the gate judges it afresh.
            state = self._state
            progress = self._progress
            detector = self._detector()
            progress.edited[call.slot.position] = edited
            planner = Planner(detector, state.settings, progress.reply, state.depth, progress.children)
            (following,) = planner.plan([self._call_at(call.slot.position)])
            state.memory = detector.state
            progress.stops += planner.stops
        if isinstance(following, Running):
            following = following.but(stage="approved")
        return call_plans.recording(following, decided)

    async def _wait_for_its_moment(self, call: PlannedCall, plan: Running) -> None:
        """Waits out the call's delay, and then checks for the last time that no signal holds the call back."""
        dispatcher = self._dispatcher
        state = self._state
        if plan.delay:
            why = f"wait {plan.delay:g} s: {call.attempt.preview} is unchanged"
            await dispatcher.wait(dispatcher.diverted, plan.delay, why)
        await dispatcher.catch_up()
        if dispatcher.interruption() or dispatcher.diverted():
            self._then(call, call_plans.recording(self._not_run(call), plan.decision))
        else:
            state.ran = approval.remember(call.contract.approval, call.attempt.signature, state.ran)
            self._then(call, plan.but(stage="dispatched"))

    async def _run(self, call: PlannedCall, plan: Running) -> CallResult:
        """Runs the tool. A `read` is tried as a local activity first, unless it has been slow before."""
        dispatcher = self._dispatcher
        inbox = self._state.inbox
        tool = call.attempt.tool
        run = RunTool(
            slot=call.slot,
            warning=plan.warning,
            edition=self._state.edition,
            decision=plan.decision,
            seal=self._progress.screened.get(call.slot.position, ""),
            steered=bool(inbox.steering),
        )
        dispatcher.interruption()
        if call.contract.effect == "read" and tool not in self._state.slow_reads:
            ran = await dispatcher.local(ops.RUN_TOOL, run.but(quick=True), call.attempt.preview)
            if not ran.unfinished:
                return ran
            self._state.slow_reads = sorted({*self._state.slow_reads, tool})

        def give_up() -> bool:
            return dispatcher.cancelled() and not (inbox.gently and call.contract.effect == "write")

        assignment = Assignment(dispatcher, ops.RUN_TOOL, run, call.attempt.preview, give_up)
        return await assignment.result(call.contract.timeout)

    async def _answer(self, plan: Answering) -> CallResult | None:
        ran = await self._dispatcher.local(ops.ANSWER_CALL, plan.answer, plan.summary)
        return ran if plan.observed else None


def _urgency(error: BaseException) -> int:
    """Ranks a batch's errors, lowest first: an ending, then a fault, then a rollover."""
    if isinstance(error, Ended):
        return 0
    if isinstance(error, Rollover):
        return 2
    return 1
