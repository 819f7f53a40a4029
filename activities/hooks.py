"""Runs an application's hooks, in order. If a hook fails, the text or call that it was checking does not pass."""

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
from headway._types.errors import Blocked, InvalidInput, Refused, StoreUnreachable, describe_error, unknown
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
        self.unchecked = unchecked  # The text that the hook was checking, which the cause may quote.


class Hookbox:
    """Holds each agent's hooks. A class is instantiated once, however many agents name it."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._instances: dict[type[Hooks], Hooks] = {}
        self.by_agent = {name: [*map(self._load, a.hooks)] for name, a in project.agents.items() if a.hooks}

    def of(self, spec: TurnSpec) -> list[Hooks]:
        """Gives the hooks of the turn's agent and of its ancestors, each once.

        They come from this worker's current code, so that a deploy fixes or adds a hook for open turns too.
        """
        every = (each for agent in (*spec.ancestors, spec.agent) for each in self.by_agent.get(agent, ()))
        return list({id(each): each for each in every}.values())

    def _load(self, reference: object) -> Hooks:
        hooks = self._project.imported(reference) if isinstance(reference, str) else reference
        if isinstance(hooks, type) and issubclass(hooks, Hooks):
            try:
                instance = self._instances.get(hooks) or hooks()
                self._instances[hooks] = instance
                hooks = instance
            except Exception as error:
                raise InvalidInput(f"cannot make the hooks {reference}: {describe_error(error)}") from None
        if not isinstance(hooks, Hooks):
            raise InvalidInput(f"{reference} is not a headway.Hooks, nor a subclass of it")
        _check_methods(hooks)
        return hooks


@dataclass(frozen=True)
class TurnHooks:
    hooks: list[Hooks]
    view: Turn
    spec: TurnSpec
    run_of: Callable[[Turn, object], Awaitable[Run]]
    redacted: Callable[[str], str]
    call_code: Callable[[str, Callable[[], Any], float], Awaitable[Any]]

    def at(self, point: Point) -> list[Hooks]:
        """Gives the hooks that override the method for `point`."""
        return [each for each in self.hooks if _overrides(each, point)]

    async def on_message(self, text: str) -> HookVerdict:
        return await self._run_hooks("on_message", text, lambda hooks, run, text: hooks.on_message(run, text))

    async def before_request(self, model: str) -> HookVerdict:
        return await self._run_hooks("before_request", None, lambda hooks, run, _: hooks.before_request(run, model))

    async def before_call(self, tool: str, arguments: dict[str, Any]) -> HookVerdict:
        return await self._run_hooks(
            "before_call", None, lambda hooks, run, _: hooks.before_call(run, tool, deepcopy(arguments))
        )

    async def after_call(self, tool: str, result: str, failed: bool) -> HookVerdict:
        return await self._run_hooks(
            "after_call", result, lambda hooks, run, text: hooks.after_call(run, tool, text, failed)
        )

    async def on_answer(self, text: str) -> HookVerdict:
        return await self._run_hooks("on_answer", text, lambda hooks, run, text: hooks.on_answer(run, text))

    async def _run_hooks(
        self, point: Point, text: str | None, call: Callable[[Hooks, Run, str], object]
    ) -> HookVerdict:
        """Runs the hooks of one point, giving each the text that the previous one returned. Raises HookFailed."""
        deadline = time.monotonic() + SECONDS
        if text:
            text = self.redacted(text)
        for hooks in self.at(point):
            name = f"{type(hooks).__name__}.{point}"
            run = await self.run_of(self.view, self.spec.context)
            work = partial(call, hooks, run, text or "")
            try:
                returned = await self.call_code(name, work, max(round(deadline - time.monotonic(), 1), 0.1))
                text = _checked_return(returned, text is not None)
            except Refused as refusal:
                return HookVerdict(text=self._message_of(refusal) or wording.REFUSED_BY_HOOK, refused=True)
            except Blocked as block:
                why = preview(self._message_of(block), 500) if self.spec.settings.previews else wording.HIDDEN
                stop = Stop(code=StopCode.HOOK_BLOCKED, reason=why or name, evidence=(f"raised by {name}",))
                return HookVerdict(text=f"Blocked: {self._message_of(block)}", stop=stop)
            except StoreUnreachable:
                raise
            except Exception as error:
                raise HookFailed(f"the hook {name}", text or "") from error
        return HookVerdict(text=self.redacted(text or ""))

    def _message_of(self, error: Exception) -> str:
        return self.redacted(well_formed(str(error)))


def _overrides(hooks: Hooks, point: str) -> bool:
    return getattr(getattr(hooks, point), "__func__", None) is not getattr(Hooks, point)


def _check_methods(hooks: Hooks) -> None:
    """Rejects misspelt methods and wrong signatures. A misspelt hook would never run, so everything would pass."""
    name = type(hooks).__name__
    points = get_args(Point)
    others = [
        each for each, _ in inspect.getmembers(type(hooks), inspect.isfunction) if each[0] != "_" and each not in points
    ]
    if others and not any(_overrides(hooks, point) for point in points):
        raise InvalidInput(f"{name} overrides no hook: {unknown('method', others[0], points)}")
    for point in points:
        parameters = [*inspect.signature(getattr(Hooks, point)).parameters][1:]
        try:
            inspect.signature(getattr(hooks, point)).bind(*parameters)
        except TypeError:
            raise InvalidInput(f"{name}.{point} must take ({', '.join(parameters)})") from None


def _checked_return(returned: object, gives_text: bool) -> str | None:
    """Checks what a hook returned.

    One that forgot its `return`, or returns False to refuse, must not count as a pass.
    """
    if gives_text and not isinstance(returned, str):
        raise TypeError(f"it must return a text, and returned a {type(returned).__name__}")
    if not gives_text and returned is False:
        raise TypeError("it returned False; raise headway.Refused to refuse")
    return well_formed(str(returned)) if gives_text else None
