"""Works through a step's calls. Each is judged by the gate, approved if need be, run and observed."""

import asyncio

from headway._types import operations as ops
from headway._types.operations import AnswerCall, CallPosition, CallResult, RunTool
from headway._types.settings import Contract
from headway._types.turn import Stop, StopCode, Usage
from headway.policies import wording
from headway.policies.detector.driver import Detector
from headway.policies.turn import approval, call_plans
from headway.policies.turn.batches import batches
from headway.policies.turn.call_plans import Answering, Delegating, Plan, PlannedCall, Planner, Running
from headway.workflows import approvals
from headway.workflows.children import ChildTurn, child_id
from headway.workflows.dispatch import Dispatcher, Ended, Lost, Rollover
from headway.workflows.metrics import count
from headway.workflows.state import StepProgress
from headway.workflows.status import StatusBoard


class Step:
    """It can be begun again from its progress: a call's plan says what is left to do, and its activities are keyed."""

    def __init__(self, dispatcher: Dispatcher, board: StatusBoard, progress: StepProgress) -> None:
        self._dispatcher = dispatcher
        self._state = dispatcher.state
        self._board = board
        self._progress = progress

    async def run(self) -> None:
        progress, settings = self._progress, self._state.settings
        every_batch = batches(progress.reply.attempts, settings.contracts, settings.limits.max_fan_out)
        for positions in every_batch[progress.batch :]:
            calls = [self._call_at(position) for position in positions]
            if progress.plans or not (self._dispatcher.interruption() or progress.stops):
                await self._run_batch(calls)
            else:
                for call in calls:
                    await self._answer(call_plans.not_run(call))
            progress.batch += 1

    def _call_at(self, position: int) -> PlannedCall:
        attempt, slot = (
            self._progress.reply.attempts[position],
            CallPosition(step=self._state.turn.usage.steps, position=position),
        )
        return PlannedCall(slot, attempt, self._state.settings.contracts.get(attempt.tool, Contract()))

    async def _run_batch(self, calls: list[PlannedCall]) -> None:
        if not self._progress.plans:
            self._plan(calls)
        # All of them are waited for, so that a cancelled turn leaves nothing running behind it.
        outcomes = await asyncio.gather(*map(self._carry_out, calls), return_exceptions=True)
        if unwinding := [each for each in outcomes if isinstance(each, BaseException) and not isinstance(each, Lost)]:
            if isinstance(first := min(unwinding, key=_urgency), Ended):
                self._observe(calls, outcomes[: outcomes.index(first)])
            raise first
        self._observe(calls, outcomes)

    def _plan(self, calls: list[PlannedCall]) -> None:
        state, progress, detector = self._state, self._progress, self._detector()
        if progress.batch == 0:
            detector.hear_words(progress.reply.words)
        planner = Planner(detector, state.settings, progress.reply, state.depth, progress.children)
        plans = planner.plan(calls)
        state.memory, progress.children, progress.stops = detector.state, planner.children, planner.stops
        progress.plans = {call.slot.position: plan for call, plan in zip(calls, plans, strict=True)}
        for verdict in planner.verdicts:
            count("verdicts", verdict=verdict.kind)

    def _observe(self, calls: list[PlannedCall], outcomes: list[CallResult | BaseException | None]) -> None:
        """The state changes only once nothing more can go wrong, so that no call is counted twice."""
        state, progress, detector = self._state, self._progress, self._detector()
        finished = [(call, ran) for call, ran in zip(calls, outcomes, strict=False) if isinstance(ran, CallResult)]
        for call, ran in finished:
            detector.observe(call.attempt, ran.outcome, call.contract.effect, call.slot)
        state.memory, progress.plans = detector.state, {}
        for call, outcome in zip(calls, outcomes, strict=False):
            if isinstance(outcome, Lost):
                progress.stops.append(Stop(code=StopCode.OUTCOME_UNKNOWN, reason=f"{call.attempt.preview}: {outcome}"))
                progress.unknown.append(str(call.slot))
            elif isinstance(outcome, CallResult):
                state.spend(Usage(tool_runs=outcome.runs))
                state.spend_below(outcome.subagent_usage or Usage())
                state.answered = call.slot
                if outcome.stop:
                    progress.stops.append(outcome.stop)
                    progress.unknown += outcome.unknown or [str(call.slot)]

    def _detector(self) -> Detector:
        return Detector(self._state.settings.detector, self._state.memory, self._state.patterns)

    async def _carry_out(self, call: PlannedCall) -> CallResult | None:
        """Gives what there is to observe, if anything."""
        try:
            while True:
                match plan := self._progress.plans[call.slot.position]:
                    case Answering():
                        return await self._answer(plan)
                    case Delegating():
                        await self._delegate(call, plan)
                    case Running(stage="planned"):
                        await self._seek_approval(call, plan)
                    case Running(stage="approved"):
                        await self._wait_for_its_moment(call, plan)
                    case Running():
                        return await self._run(call, RunTool(slot=call.slot, warning=plan.warning))
        except Exception as error:
            if not isinstance(error, Ended | Lost):
                self._dispatcher.unwinding = True  # Its neighbours may be waiting for a person.
            raise

    def _then(self, call: PlannedCall, plan: Plan) -> None:
        self._progress.plans[call.slot.position] = plan

    async def _delegate(self, call: PlannedCall, plan: Delegating) -> None:
        child = ChildTurn(self._dispatcher, self._board, child_id(self._state, call.slot), call.slot)
        ended = await child.run(plan.agent, plan.siblings, call.attempt.preview)
        why = ended.stop.reason if ended.stop else ""
        answer = AnswerCall(slot=call.slot, child_id=ended.turn_id, text=why, warning=plan.warning)
        self._then(call, Answering(answer=answer, summary=f"{plan.agent}: {ended.status}", observed=True))

    async def _seek_approval(self, call: PlannedCall, plan: Running) -> None:
        state = self._state
        if not approval.needed(call.contract.approval, call.attempt.signature, state.ran):
            return self._then(call, plan.but(stage="approved"))
        match await approvals.request(self._dispatcher, self._board, call.slot, call.attempt.preview):
            case True, _:
                self._then(call, plan.but(stage="approved"))
            case False, decision:
                denial = wording.denied_by_person(decision.reason)
                self._then(call, call_plans.answering(call, denial, failed=True, observed=True))
            case _:
                self._then(call, call_plans.not_run(call))
        (detector := self._detector()).forget_reads()
        state.memory = detector.state
        return await self._board.announce()

    async def _wait_for_its_moment(self, call: PlannedCall, plan: Running) -> None:
        dispatcher, state = self._dispatcher, self._state
        if plan.delay:
            why = f"wait {plan.delay:g} s: {call.attempt.preview} is unchanged"
            await dispatcher.wait(dispatcher.interrupted, plan.delay, why)
        if dispatcher.interruption():
            self._then(call, call_plans.not_run(call))
        else:
            state.ran = approval.remember(call.contract.approval, call.attempt.signature, state.ran)
            self._then(call, plan.but(stage="dispatched"))

    async def _run(self, call: PlannedCall, run: RunTool) -> CallResult:
        dispatcher, tool = self._dispatcher, call.attempt.tool
        dispatcher.interruption()
        if call.contract.effect == "read" and tool not in self._state.slow_reads:
            ran = await dispatcher.local(ops.RUN_TOOL, run.but(quick=True), call.attempt.preview)
            if not ran.unfinished:
                return ran
            self._state.slow_reads = sorted({*self._state.slow_reads, tool})
        return await dispatcher.remote(
            ops.RUN_TOOL, run, call.attempt.preview, call.contract.timeout, dispatcher.cancelled
        )

    async def _answer(self, plan: Answering) -> CallResult | None:
        ran = await self._dispatcher.local(ops.ANSWER_CALL, plan.answer, plan.summary)
        return ran if plan.observed else None


def _urgency(error: BaseException) -> int:
    return 0 if isinstance(error, Ended) else 2 if isinstance(error, Rollover) else 1
