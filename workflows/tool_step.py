"""Works through a step's calls. Each is judged by the gate, approved if need be, run and observed."""

import asyncio
from dataclasses import dataclass

from headway._types import operations as ops
from headway._types.observation import Attempt, Observation
from headway._types.operations import AnswerCall, CallPosition, CallResult, Replied, RunTool
from headway._types.settings import Contract
from headway._types.turn import Stop, StopCode, Usage
from headway.policies import control_tools, wording
from headway.policies.detector import gate, progress
from headway.policies.turn import approval
from headway.policies.turn.batches import batches
from headway.workflows.approvals import Approvals
from headway.workflows.children import depth, run_child
from headway.workflows.dispatch import Dispatcher, Lost
from headway.workflows.metrics import count


@dataclass(frozen=True)
class _Call:
    slot: CallPosition
    attempt: Attempt
    contract: Contract


class Step:
    def __init__(self, dispatcher: Dispatcher, approvals: Approvals, reply: Replied) -> None:
        self._dispatcher = dispatcher
        self._state = dispatcher.state
        self._approvals = approvals
        self._reply = reply
        self._children = 0
        self._stops: list[Stop] = []

    async def run(self) -> Stop | None:
        state, settings, attempts = self._state, self._state.settings, self._reply.attempts
        state.spend(Usage(tool_calls=len(attempts)))
        state.memory = gate.hear_reason(state.memory, self._reply.words, settings.detector)
        step, contracts = state.turn.usage.steps, settings.contracts
        calls = [
            _Call(CallPosition(step=step, position=n), a, contracts.get(a.tool, Contract()))
            for n, a in enumerate(attempts)
        ]
        for positions in batches(attempts, contracts, settings.limits.max_fan_out):
            await self._run_batch([calls[position] for position in positions])
        # A write that may have happened matters more than whatever else went wrong beside it.
        return min(self._stops, key=lambda stop: stop.code is not StopCode.OUTCOME_UNKNOWN, default=None)

    async def _run_batch(self, calls: list[_Call]) -> None:
        if self._dispatcher.interruption() or self._stops:
            for call in calls:
                await self._answer(call, wording.NOT_RUN, failed=True)
            return
        verdicts = [self._judge(call) for call in calls]
        work = (self._carry_out(call, verdict, len(calls)) for call, verdict in zip(calls, verdicts, strict=True))
        # All of them are waited for, so that a cancelled turn leaves nothing running behind it.
        for call, ran in zip(calls, await asyncio.gather(*work, return_exceptions=True), strict=True):
            if isinstance(ran, Lost):
                self._stops.append(Stop(code=StopCode.OUTCOME_UNKNOWN, reason=f"{call.attempt.preview}: {ran}"))
            elif isinstance(ran, BaseException):
                raise ran
            elif ran:
                self._observe(call, ran)

    def _observe(self, call: _Call, ran: CallResult) -> None:
        state, seen = self._state, Observation(step=call.slot.step, attempt=call.attempt, outcome=ran.outcome)
        state.memory = progress.observe(state.memory, seen, call.slot, call.contract.effect, state.settings.detector)
        state.spend(Usage(tool_runs=ran.runs))
        if ran.subagent_usage:
            state.spend_below(ran.subagent_usage)
        if ran.stop:
            self._stops.append(ran.stop)

    def _judge(self, call: _Call) -> gate.Verdict:
        state, rules = self._state, self._state.settings.detector
        verdict = gate.judge(state.memory, call.attempt, call.contract.effect, rules, state.patterns)
        count("verdicts", verdict=verdict.kind)
        self._note(call, verdict)
        return verdict

    def _note(self, call: _Call, verdict: gate.Verdict) -> None:
        state = self._state
        state.memory = gate.after(state.memory, verdict, call.slot.step)
        if isinstance(verdict, gate.Question | gate.Deny):
            stop = gate.give_up(state.memory, verdict.why, self._reply.sees_from, state.settings.detector)
            self._stops += [stop] if stop else []

    async def _carry_out(self, call: _Call, verdict: gate.Verdict, siblings: int) -> CallResult | None:
        """Gives what there is to observe, if anything."""
        match verdict:
            case gate.Question(why):
                await self._answer(call, wording.question(why), failed=True, refused=True)
            case gate.Deny(why):
                await self._answer(call, wording.deny(why), failed=True, refused=True)
            case gate.Reuse(first):
                settle = AnswerCall(slot=call.slot, same_as=first)
                return await self._dispatcher.local(ops.ANSWER_CALL, settle, f"reuse {call.attempt.preview}")
            case _ if not call.attempt.valid:
                return await self._answer(call, "", failed=True)
            case _ if call.attempt.tool == control_tools.EXPLAIN_RETRY:
                await self._hear_reason(call)
            case _ if code := control_tools.stop_code(call.attempt.tool):
                self._stops.append(Stop(code=code, reason=call.attempt.reason))
                await self._answer(call, wording.STOPPED_BY_MODEL)
            case _ if call.contract.agent:
                return await self._delegate(call, call.contract.agent, verdict, siblings)
            case _:
                return await self._approve_and_run(call, verdict)
        return None

    async def _hear_reason(self, call: _Call) -> None:
        state, rules = self._state, self._state.settings.detector
        state.memory = gate.hear_reason(state.memory, call.attempt.reason, rules)
        if not state.memory.credit:  # Explaining for ever is a loop too.
            self._note(call, gate.Deny(f"{call.attempt.preview} gave no new reason that was asked for"))
        await self._answer(call, wording.REASON_ACCEPTED if state.memory.credit else wording.REASON_NOT_NEEDED)

    async def _delegate(self, call: _Call, agent: str, verdict: gate.Allow, siblings: int) -> CallResult:
        limits = self._state.settings.limits
        self._children += 1
        if depth(self._state) >= limits.max_depth or self._children > limits.max_fan_out:
            return await self._answer(call, wording.too_many_agents(limits.max_depth, limits.max_fan_out), failed=True)
        child = await run_child(self._dispatcher, self._approvals, agent, call.slot, siblings, call.attempt.preview)
        why = child.stop.reason if child.stop else ""
        settle = AnswerCall(slot=call.slot, child_id=child.turn_id, text=why, warning=verdict.warning)
        return await self._dispatcher.local(ops.ANSWER_CALL, settle, f"{agent}: {child.status}")

    async def _approve_and_run(self, call: _Call, verdict: gate.Allow) -> CallResult | None:
        dispatcher, state, signature = self._dispatcher, self._state, call.attempt.signature
        if approval.needed(call.contract.approval, signature, state.ran):
            shown = await dispatcher.local(ops.SHOW_CALL, call.slot, f"show {call.attempt.preview}")
            answer = await self._approvals.request(shown)
            state.memory = progress.forget_reads(state.memory)
            if answer and not answer[0]:
                return await self._answer(call, wording.denied_by_person(answer[1].reason), failed=True)
        if verdict.delay:
            why = f"wait {verdict.delay:g} s: {call.attempt.preview} is unchanged"
            await dispatcher.wait(dispatcher.interrupted, verdict.delay, why)
        if dispatcher.interruption():
            await self._answer(call, wording.NOT_RUN, failed=True)
            return None
        state.ran = approval.remember(call.contract.approval, signature, state.ran)
        return await self._run(call, RunTool(slot=call.slot, warning=verdict.warning))

    async def _run(self, call: _Call, run: RunTool) -> CallResult:
        dispatcher, tool = self._dispatcher, call.attempt.tool
        if call.contract.effect == "read" and tool not in self._state.slow_reads:
            ran = await dispatcher.local(ops.RUN_TOOL, run.but(quick=True), call.attempt.preview)
            if not ran.unfinished:
                return ran
            self._state.slow_reads = sorted({*self._state.slow_reads, tool})
        return await dispatcher.remote(
            ops.RUN_TOOL, run, call.attempt.preview, call.contract.timeout, dispatcher.cancelled
        )

    async def _answer(self, call: _Call, text: str, failed: bool = False, refused: bool = False) -> CallResult:
        settle = AnswerCall(slot=call.slot, text=text, failed=failed, refused=refused)
        return await self._dispatcher.local(
            ops.ANSWER_CALL, settle, f"{call.attempt.preview}: {text or 'invalid call'}"
        )
