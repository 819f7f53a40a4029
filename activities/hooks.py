"""Runs an application's hooks, in order. Whatever goes wrong in one, nothing passes unchecked."""

import inspect
import time
from collections.abc import Awaitable, Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args

from headway._setup.hooks import Hooks
from headway._setup.project import Project
from headway._setup.tool import Run
from headway._types.errors import Blocked, InvalidInput, Refused, StoreUnreachable, unknown
from headway._types.records import HookVerdict
from headway._types.settings import TurnSpec
from headway._types.text import preview, well_formed
from headway._types.turn import Stop, StopCode, Turn
from headway.policies import wording

SECONDS = 30  # For all the hooks of one point together.

Point = Literal["on_message", "before_request", "before_call", "after_call", "on_answer"]


class HookFailed(Exception):
    """The argument names the hook, and the cause says what happened in it."""

    def __init__(self, what: str, unchecked: str = "") -> None:
        super().__init__(what)
        self.unchecked = unchecked  # The cause may quote it.


class Hookbox:
    """Each agent's hooks. A class is made once, whichever agents name it."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._made: dict[type[Hooks], Hooks] = {}
        self.by_agent = {name: [*map(self._load, a.hooks)] for name, a in project.agents.items() if a.hooks}

    def of(self, spec: TurnSpec) -> list[Hooks]:
        """Today's, so that a deploy fixes or adds a hook for open turns too."""
        every = (each for agent in (*spec.ancestors, spec.agent) for each in self.by_agent.get(agent, ()))
        return list({id(each): each for each in every}.values())

    def _load(self, reference: object) -> Hooks:
        found = self._project.imported(reference) if isinstance(reference, str) else reference
        if isinstance(found, type) and issubclass(found, Hooks):
            try:
                found = self._made[found] = self._made.get(found) or found()
            except Exception as error:
                raise InvalidInput(f"cannot make the hooks {reference}: {type(error).__name__}: {error}") from None
        if not isinstance(found, Hooks):
            raise InvalidInput(f"{reference} is not a headway.Hooks, nor a subclass of it")
        _check_methods(found)
        return found


@dataclass(frozen=True)
class TurnHooks:
    hooks: list[Hooks]
    view: Turn
    spec: TurnSpec
    run_of: Callable[[Turn, object], Awaitable[Run]]
    redacted: Callable[[str], str]
    call_code: Callable[[str, Callable[[], Any], float], Awaitable[Any]]

    def at(self, point: Point) -> list[Hooks]:
        return [each for each in self.hooks if _overrides(each, point)]

    async def on_message(self, text: str) -> HookVerdict:
        return await self._ask("on_message", text, lambda hooks, run, text: hooks.on_message(run, text))

    async def before_request(self, model: str) -> HookVerdict:
        return await self._ask("before_request", None, lambda hooks, run, _: hooks.before_request(run, model))

    async def before_call(self, tool: str, arguments: dict[str, Any]) -> HookVerdict:
        return await self._ask(
            "before_call", None, lambda hooks, run, _: hooks.before_call(run, tool, deepcopy(arguments))
        )

    async def after_call(self, tool: str, result: str, failed: bool) -> HookVerdict:
        return await self._ask("after_call", result, lambda hooks, run, text: hooks.after_call(run, tool, text, failed))

    async def on_answer(self, text: str) -> HookVerdict:
        return await self._ask("on_answer", text, lambda hooks, run, text: hooks.on_answer(run, text))

    async def _ask(self, point: Point, text: str | None, call: Callable[[Hooks, Run, str], object]) -> HookVerdict:
        """Each is given what the one before it gave. Raises HookFailed."""
        deadline = time.monotonic() + SECONDS
        text = text and self.redacted(text)
        for hooks in self.at(point):
            name, run = f"{type(hooks).__name__}.{point}", await self.run_of(self.view, self.spec.context)
            work = partial(call, hooks, run, text or "")
            try:
                given = await self.call_code(name, work, max(round(deadline - time.monotonic(), 1), 0.1))
                text = _as_promised(given, text is not None)
            except Refused as refusal:
                return HookVerdict(text=self._said(refusal) or wording.REFUSED_BY_HOOK, refused=True)
            except Blocked as block:
                why = preview(self._said(block), 500) if self.spec.settings.previews else wording.HIDDEN
                stop = Stop(code=StopCode.HOOK_BLOCKED, reason=why or name, evidence=(f"raised by {name}",))
                return HookVerdict(text=f"Blocked: {self._said(block)}", stop=stop)
            except StoreUnreachable:
                raise
            except Exception as error:
                raise HookFailed(f"the hook {name}", text or "") from error
        return HookVerdict(text=self.redacted(text or ""))

    def _said(self, error: Exception) -> str:
        return self.redacted(well_formed(str(error)))


def _overrides(hooks: Hooks, point: str) -> bool:
    return getattr(getattr(hooks, point), "__func__", None) is not getattr(Hooks, point)


def _check_methods(hooks: Hooks) -> None:
    """A misspelt method would never be asked, and so would let everything pass."""
    name, points = type(hooks).__name__, get_args(Point)
    others = [
        each for each, _ in inspect.getmembers(type(hooks), inspect.isfunction) if each[0] != "_" and each not in points
    ]
    if others and not any(_overrides(hooks, point) for point in points):
        raise InvalidInput(f"{name} overrides no hook: {unknown('method', others[0], points)}")
    for point in points:
        wanted = [*inspect.signature(getattr(Hooks, point)).parameters][1:]
        try:
            inspect.signature(getattr(hooks, point)).bind(*wanted)
        except TypeError:
            raise InvalidInput(f"{name}.{point} must take ({', '.join(wanted)})") from None


def _as_promised(given: object, gives_text: bool) -> str | None:
    """A hook that forgot its `return`, or that returns False to refuse, must not read as a pass."""
    if gives_text and not isinstance(given, str):
        raise TypeError(f"it must return a text, and returned a {type(given).__name__}")
    if not gives_text and given is False:
        raise TypeError("it returned False; raise headway.Refused to refuse")
    return well_formed(str(given)) if gives_text else None
