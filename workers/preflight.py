"""The checks that a worker makes before it takes work."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from headway._setup.endpoint import Endpoint
from headway._setup.project import Project
from headway._telemetry.logs import log
from headway._types.errors import InvalidInput, Unavailable
from headway.activities.model.credentials import missing_library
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
    """Warns of each model that lacks its key. Raises InvalidInput if all do, and the chain is `required`."""
    endpoints = [project.config.endpoint(name) for name in chain]
    problems = [f"{endpoint.name}: {problem}" for endpoint in endpoints if (problem := _problem_of(endpoint))]
    for endpoint in endpoints:
        provider = endpoint.provider
        if endpoint.provider_name == "bedrock" and not (provider.api_key_env or provider.api_key_from or provider.auth):
            log.warning(
                f'{endpoint.name} is sent no key; if it needs one, set AWS_BEARER_TOKEN_BEDROCK or auth = "aws"'
            )
    if problems and len(problems) == len(chain) and required:
        raise InvalidInput(f"no model can be used. {'; '.join(problems)}")
    for problem in problems:
        log.warning(f"a model will be skipped. {problem}")


def _problem_of(endpoint: Endpoint) -> str | None:
    if endpoint.provider.api_key_from:
        return None
    library = endpoint.auth and missing_library(endpoint.auth)
    if library and endpoint.provider.api_key_env:
        return f"{endpoint.provider.api_key_env} is not set, and {library}"
    return endpoint.key_problem or library


def check_variables(project: Project) -> None:
    for name, effect in project.config.unset_variables().items():
        log.warning(f"the configuration names {name}, which is not set, so {effect}")
