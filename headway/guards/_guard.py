"""What every guard does with a call, whatever its framework."""

from collections.abc import Mapping
from typing import Any

from headway._types.errors import LoopDetected
from headway._types.settings import Effect
from headway.guards._detector import Detector, Verdict, check_effect


class Guard:
    """Watches the calls of one run. Once it has stopped the run, every further call raises `LoopDetected`."""

    def __init__(self, effects: Mapping[str, Effect] | None, thresholds: Mapping[str, Any]) -> None:
        self._effects = dict(effects or {})
        self._thresholds = thresholds
        self._stop = ""
        self._detector = Detector(**thresholds)
        for effect in self._effects.values():
            check_effect(effect)

    def anew(self) -> "Guard":
        """Gives a guard with the same settings and an empty memory."""
        return Guard(self._effects, self._thresholds)

    def before(self, tool: str, arguments: object, step: object) -> Verdict:
        verdict = self._detector._check_unexplained(tool, arguments, self._effects.get(tool), step)
        self._stop = verdict.message if verdict.kind == "stop" else self._stop
        self.raise_if_stopped()
        return verdict

    def raise_if_stopped(self) -> None:
        if self._stop:
            raise LoopDetected(self._stop)

    def after(self, tool: str, arguments: object, result: object, failed: bool, step: object) -> None:
        self._detector.observe(tool, arguments, result, failed, step=step)


def warned(result: str, verdict: Verdict) -> str:
    """Gives the result with the verdict's warning after it, if there is one."""
    return f"{result}\n\nWarning: {verdict.message}" if verdict.message else result
