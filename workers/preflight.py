"""What a worker sees to before it takes work."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from headway._setup.project import Project
from headway._telemetry.logs import log
from headway._types.errors import InvalidInput, Unavailable
from headway.policies.backoff import Backoff

T = TypeVar("T")

MAX_WAITS = 1000
_WAITS = Backoff(0.5, 30)


async def once_reachable(attempt: Callable[[], Awaitable[T]]) -> T:
    """Waits with growing backoff for a server or a store that is unreachable."""
    for waits in range(MAX_WAITS):
        try:
            return await attempt()
        except Unavailable as error:
            seconds = _WAITS.after(waits)
            log.warning(f"{error}; trying again in {seconds:g} s")
            await asyncio.sleep(seconds)
    return await attempt()


def check_keys(project: Project, chain: Sequence[str], required: bool) -> None:
    """A missing key is only a warning while the chain has another model."""
    endpoints = map(project.config.endpoint, chain)
    problems = [f"{e.name}: {e.key_problem}" for e in endpoints if e.key_problem and not e.provider.api_key_from]
    if problems and len(problems) == len(chain) and required:
        raise InvalidInput(f"no model can be used. {'; '.join(problems)}")
    for problem in problems:
        log.warning(f"a model will be skipped. {problem}")


def check_variables(project: Project) -> None:
    for name, effect in project.config.unset_variables().items():
        log.warning(f"the configuration names {name}, which is not set, so {effect}")
