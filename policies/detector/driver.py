"""Drives the detector's rules through one turn. The workflow and `scan` both use it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from headway._types.observation import Attempt, CallPosition, Observation, Outcome
from headway._types.settings import RULES, Effect, Thresholds
from headway._types.turn import Stop
from headway.policies.detector import gate, progress
from headway.policies.detector.progress import DetectorState


@dataclass
class Detector:
    rules: Thresholds
    state: DetectorState = field(default_factory=lambda: DetectorState(version=RULES))
    learned: Mapping[str, str] = field(default_factory=dict)  # Warnings from earlier turns, by `patterns.subject`.

    def hear_words(self, words: str) -> None:
        """What the model said beside its calls counts as a reason, if one was asked for."""
        self.state = gate.hear_reason(self.state, words, self.rules)

    def check(self, call: Attempt, effect: Effect | None, step: int) -> gate.GateVerdict:
        verdict = gate.judge(self.state, call, effect, self.rules, self.learned)
        if self.state.version >= 2 and call.pause and isinstance(verdict, gate.Allow):
            # The step's later calls are judged before this pause is observed.
            self.state = self.state.but(reusable={}, paused_in=step)
        return self._note(verdict, step)

    def check_reason(self, call: Attempt, step: int) -> gate.GateVerdict:
        """For a call that gives a reason. Explaining for ever is a loop too."""
        self.hear_words(call.reason)
        denial = gate.Deny(f"{call.preview} gave no new reason that was asked for")
        return gate.Allow() if self.state.credit else self._note(denial, step)

    def stop_after(self, verdict: gate.GateVerdict, sees_from: int = 0) -> Stop | None:
        if isinstance(verdict, gate.Question | gate.Deny):
            return gate.give_up(self.state, verdict.why, sees_from, self.rules)
        return None

    def observe(self, call: Attempt, outcome: Outcome, effect: Effect | None, position: CallPosition) -> None:
        is_pending = call.shell == "waits" and outcome.says == "under_way"  # Some commands say so by failing.
        outcome = outcome.but(failed=outcome.went_wrong and not is_pending)
        if self.state.version >= 2:
            outcome = _as_meant(call, outcome, effect)
        seen = Observation(step=position.step, attempt=call, outcome=outcome)
        self.state = progress.observe(self.state, seen, position, effect, self.rules)

    def forget_reads(self) -> None:
        """Stops earlier results from being reused, since the world may have changed, as during a wait for a person."""
        self.state = self.state.but(reusable={})

    def time_has_passed(self) -> None:
        """Call this when a durable wait ends: no earlier result is reused, and checking again is no loop.

        The caller bounds such waits, so they use up none of the tries of a poll or of a pause.
        """
        self.forget_reads()
        if self.state.version >= 2:
            self.state = progress.after_a_wait(self.state).but(watching={}, idle_waits=0)

    def _note(self, verdict: gate.GateVerdict, step: int) -> gate.GateVerdict:
        self.state = gate.after(self.state, verdict, step)
        return verdict


def _as_meant(call: Attempt, outcome: Outcome, effect: Effect | None) -> Outcome:
    """Keeps of what a result's text says only as much as fits the call that gave it."""
    is_a_check = call.checks or effect in ("read", "poll") or call.shell == "waits"
    not_ready = outcome.not_ready and is_a_check
    # An error in a file or a log is content.
    shows_a_file = not outcome.failed and (call.does in ("looks", "searches") or bool(call.file and call.checks))
    return outcome.but(
        digest=outcome.ageless or outcome.digest,
        ageless="",
        not_ready=not_ready,
        failed=outcome.failed and not not_ready,
        cause="" if not_ready or shows_a_file else outcome.cause,
    )
