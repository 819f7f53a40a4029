"""Decides what becomes of each call that the gate has judged."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from headway._types.base import Frozen
from headway._types.observation import Attempt, CallPosition
from headway._types.operations import AnswerCall, Decided, Outstanding, Replied
from headway._types.settings import Contract, Settings
from headway._types.turn import Pending, Stop
from headway.policies import control_tools, wording
from headway.policies.detector import gate
from headway.policies.detector.driver import Detector


class Answering(Frozen):
    """No tool runs."""

    kind: Literal["answer"] = "answer"
    answer: AnswerCall
    summary: str
    observed: bool = False  # Whether the detector counts it.


class Delegating(Frozen):
    kind: Literal["delegate"] = "delegate"
    agent: str
    warning: str
    siblings: int


class Running(Frozen):
    kind: Literal["run"] = "run"
    warning: str
    delay: float
    stage: Literal["planned", "approved", "dispatched"] = "planned"
    pending: Pending | None = None  # Set when its activity has sent it back for approval.
    decision: Decided | None = None


class Questioning(Frozen):
    kind: Literal["question"] = "question"


class Collecting(Frozen):
    """The tool has run, and its result comes later."""

    kind: Literal["collect"] = "collect"
    outstanding: Outstanding


Plan = Annotated[Answering | Delegating | Running | Questioning | Collecting, Field(discriminator="kind")]


@dataclass(frozen=True)
class PlannedCall:
    slot: CallPosition
    attempt: Attempt
    contract: Contract


def answering(
    call: PlannedCall, text: str, *, failed: bool = False, refused: bool = False, observed: bool = False
) -> Answering:
    answer = AnswerCall(slot=call.slot, text=text, failed=failed, refused=refused)
    return Answering(answer=answer, summary=f"{call.attempt.preview}: {text or 'invalid call'}", observed=observed)


def recording(plan: Plan, decision: Decided | None) -> Plan:
    """The activity that answers the call also stores what a person decided about it."""
    if isinstance(plan, Answering):
        return plan.but(answer=plan.answer.but(decision=decision))
    return plan.but(decision=decision)


def not_run(call: PlannedCall, steered: bool) -> Answering:
    return answering(call, wording.STEERED if steered else wording.NOT_RUN, failed=True)


@dataclass
class Planner:
    """Plans one batch. It changes nothing but the detector that it is given."""

    detector: Detector
    settings: Settings
    reply: Replied
    depth: int
    children: int  # The sub-agents that this step has asked for so far.
    verdicts: list[gate.GateVerdict] = field(default_factory=list)
    stops: list[Stop] = field(default_factory=list)

    def plan(self, calls: Sequence[PlannedCall]) -> list[Plan]:
        self.verdicts = [self._note_stop(self.detector.check(c.attempt, c.contract.effect, c.slot.step)) for c in calls]
        return [self._plan(call, verdict, len(calls)) for call, verdict in zip(calls, self.verdicts, strict=True)]

    def _note_stop(self, verdict: gate.GateVerdict) -> gate.GateVerdict:
        """Records the stop that a verdict leads to, if any, and gives the verdict back."""
        if stop := self.detector.stop_after(verdict, self.reply.sees_from):
            self.stops.append(stop)
        return verdict

    def _plan(self, call: PlannedCall, verdict: gate.GateVerdict, siblings: int) -> Plan:
        attempt = call.attempt
        match verdict:
            case gate.Question(why):
                return answering(call, wording.question(why, self.settings.has_controls), failed=True, refused=True)
            case gate.Deny(why):
                return answering(call, wording.deny(why, self.settings.has_controls), failed=True, refused=True)
            case gate.Reuse(first):
                reuse = AnswerCall(slot=call.slot, same_as=first)
                return Answering(answer=reuse, summary=f"reuse {attempt.preview}", observed=True)
            case _ if not attempt.valid:
                return answering(call, "", failed=True, observed=True)
            case _ if attempt.tool == control_tools.EXPLAIN_RETRY:
                accepted = isinstance(self._note_stop(self.detector.check_reason(attempt, call.slot.step)), gate.Allow)
                return answering(call, wording.REASON_ACCEPTED if accepted else wording.REASON_NOT_NEEDED)
            case _ if code := control_tools.stop_code(attempt.tool):
                self.stops.append(Stop(code=code, reason=attempt.reason))
                return answering(call, wording.STOPPED_BY_MODEL)
            case _ if call.contract.asks:
                return Questioning()
            case _ if call.contract.agent:
                return self._delegation(
                    call, Delegating(agent=call.contract.agent, warning=verdict.warning, siblings=siblings)
                )
            case _:
                return Running(warning=verdict.warning, delay=verdict.delay)

    def _delegation(self, call: PlannedCall, plan: Delegating) -> Plan:
        """Gives the plan to delegate, or a refusal if the sub-agent would be too deep or one too many."""
        limits = self.settings.limits
        self.children += 1
        if self.depth < limits.max_depth and self.children <= limits.max_fan_out:
            return plan
        return answering(
            call, wording.too_many_agents(limits.max_depth, limits.max_fan_out), failed=True, observed=True
        )
