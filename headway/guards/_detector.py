"""The workflow's detector, with no Temporal and no store."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from pydantic import Field, ValidationError
from pydantic_core import to_json, to_jsonable_python

from headway._types.base import Frozen, recorded
from headway._types.errors import InvalidInput, parse, problems_in, unknown
from headway._types.observation import Attempt, CallPosition, Outcome
from headway._types.settings import RULES, Effect, Thresholds
from headway._types.text import well_formed
from headway.policies import wording
from headway.policies.detector import driver, gate
from headway.policies.detector.fingerprint import arguments_in, attempt_of, outcome_of, words_digest
from headway.policies.detector.progress import DetectorState, is_tried
from headway.policies.redaction import without_credentials


@dataclass(frozen=True)
class Verdict:
    """What the detector says of a call that is about to run.

    Attributes:
        kind: With "allow", run the call. With "warn", run it, and add `message` to its result. With "ask" or "deny", do
            not run it, and give the model `message` as its result. With "stop", end the run.
        message: The text for the model or, with "stop", the reason for a person. It is empty with "allow".
    """

    kind: Literal["allow", "warn", "ask", "deny", "stop"]
    message: str = ""

    @property
    def runs(self) -> bool:
        """Whether the call should be run."""
        return self.kind in ("allow", "warn")


class _Run(Frozen):
    """All that a `Detector` remembers. Users store it as `Detector.state`, so its field names cannot change."""

    memory: DetectorState = DetectorState(version=RULES)
    effects: dict[str, Effect] = Field(default_factory=dict)
    step: int = 0
    step_name: str = ""
    unobserved: int = 0  # Calls of this step that were allowed.
    is_over: bool = True  # A result or a refusal has been given, so a further call is the next step's.


class Detector:
    """Watches one run of any agent for loops: `check` each call before it runs, and `observe` its result.

    It needs no Temporal, store or model, and threads may share it.

    Args:
        state: The `state` of an earlier detector, to go on from where that one was.
        **thresholds: The settings of `[agents.NAME.detector]`, such as `same_runs=3`. They are not part of `state`.
            A result is *news* if it tells the model something new. A call is denied once it has given
            one result `same_runs` (3) times, or if it is a repeat after `repeated_calls` (3) calls without news. The
            model is asked what will differ after `stale_calls` (4) calls without news, or after `failures` (5) of one
            kind in the last `recent` (10) calls. The run is stopped after `refusals` (3) refusals.

    Raises:
        InvalidInput: `state` is not a detector's, or a threshold is unknown or out of range.

    Example:
        verdict = detector.check(name, arguments)
        if verdict.runs:
            result = tools[name](**arguments)
            detector.observe(name, arguments, result)
    """

    def __init__(self, *, state: Mapping[str, Any] | None = None, **thresholds: float) -> None:
        try:
            self._run = _Run() if state is None else recorded(_Run, state)
        except ValidationError as error:
            raise InvalidInput(f"state is not a detector's: {problems_in(error)}") from None
        self._rules = parse(Thresholds, thresholds, "detector")
        self._learned: Mapping[str, str] = {}
        self._lock = threading.Lock()

    @property
    def state(self) -> dict[str, Any]:
        """The detector's memory as plain JSON of a bounded size. Pass it to `Detector(state=…)` to go on later."""
        return self._run.model_dump(mode="json")

    def check(
        self,
        tool: str,
        arguments: object = None,
        effect: Effect | None = None,
        *,
        reason: str = "",
        step: object = None,
    ) -> Verdict:
        """Say whether a call should run. Call this once for each call, since refusals are counted.

        Args:
            tool: The tool's name.
            arguments: The call's arguments, as a mapping or as JSON text.
            effect: The tool's effect, if you know it. It is remembered for the tool's later calls. A "poll" may repeat
                for much longer than other calls.
            reason: The model's answer to an "ask", which is the verdict that asks why another try will differ. If the
                model has not given this answer before, the call may run once more.
            step: Any value that identifies the reply that made the call, so that the calls of one reply count as one
                try. Without it, a new step begins after each result or refusal.

        Returns:
            A verdict, whose `runs` says whether to run the call. Its `kind` is "allow", "warn", "ask", "deny" or
                "stop". Add a warning's `message` to the call's result, and give that of "ask" or "deny" in place of a
                result. On "stop", end the run.

        Raises:
            InvalidInput: The effect is unknown.
        """
        return self._check(_attempt(tool, arguments), effect, reason, step)

    def _check(self, call: Attempt, effect: Effect | None, reason: str, step: object) -> Verdict:
        with self._lock:
            run = _at(self._run, step, self._run.is_over, call.tool, effect)
            detector = driver.Detector(self._rules, run.memory, self._learned)
            detector.forget_reads()  # It has no result to give in a call's place.
            detector.hear_words(words_digest(reason))
            verdict = detector.check(call, run.effects.get(call.tool), run.step)
            refused = isinstance(verdict, gate.Question | gate.Deny)
            self._run = run.but(memory=detector.state, is_over=refused, unobserved=run.unobserved + (not refused))
        if stop := detector.stop_after(verdict):
            return Verdict("stop", stop.reason)
        match verdict:
            case gate.Question(why):
                return Verdict("ask", wording.question_for_another_agent(why))
            case gate.Deny(why):
                return Verdict("deny", wording.deny(why, has_controls=False))
            case gate.Allow(warning) if warning:
                return Verdict("warn", warning)
        return Verdict("allow")

    def observe(
        self,
        tool: str,
        arguments: object,
        result: object,
        failed: bool = False,
        effect: Effect | None = None,
        *,
        step: object = None,
    ) -> None:
        """Record the result of a call that ran. Do not call this for one that `check` refused.

        Args:
            tool: The tool's name.
            arguments: The call's arguments, as they were given to `check`.
            result: What the tool returned, or the text of its error. Anything but text is compared as JSON.
            failed: Whether the call failed.
            effect: As for `check`.
            step: As for `check`.

        Raises:
            InvalidInput: The effect is unknown.
        """
        self._observe(tool, arguments, result, failed, effect, step)

    def _check_unexplained(self, tool: str, arguments: object, effect: Effect | None, step: object) -> Verdict:
        """For an agent that has no way to answer an ask: a call that it has not tried is taken as its answer."""
        call = _attempt(tool, arguments)
        reason = "" if is_tried(self._run.memory, call) else call.signature
        return self._check(call, effect, reason, step)

    def _observe(
        self, tool: str, arguments: object, result: object, failed: bool, effect: Effect | None, step: object
    ) -> tuple[Attempt, Outcome]:
        call = _attempt(tool, arguments)
        text = result if isinstance(result, str) else to_json(result, fallback=str, bytes_mode="base64").decode()
        outcome = outcome_of(well_formed(text), bool(failed), call.does == "searches")
        outcome = outcome.but(error=without_credentials(outcome.error))
        with self._lock:
            run = _at(self._run, step, not self._run.unobserved, tool, effect)
            detector = driver.Detector(self._rules, run.memory)
            detector.observe(call, outcome, run.effects.get(tool), CallPosition(step=run.step, position=0))
            self._run = run.but(memory=detector.state, is_over=True, unobserved=max(run.unobserved - 1, 0))
        return call, outcome


def check_effect(effect: object) -> None:
    if effect is not None and effect not in get_args(Effect):
        raise InvalidInput(unknown("effect", str(effect), get_args(Effect)))


def _attempt(tool: str, arguments: object) -> Attempt:
    plain = (
        arguments if isinstance(arguments, str) else to_jsonable_python(arguments, fallback=str, bytes_mode="base64")
    )
    call = attempt_of(tool, arguments_in(plain))
    return call.but(preview=without_credentials(call.preview))


def _at(run: _Run, step: object, seems_new: bool, tool: str, effect: Effect | None) -> _Run:
    """Gives the run with the tool's effect noted, and moved on to the next step if this call begins one."""
    check_effect(effect)
    name = "" if step is None else str(step)
    if seems_new if step is None else name != run.step_name:
        run = run.but(step=run.step + 1, step_name=name, unobserved=0)
    return run.but(effects=run.effects | {tool: effect}) if effect else run
