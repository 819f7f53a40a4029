"""Runs the application's own functions as work, so that one which kills its process meets a bound.

Each run is claimed, and the claim is removed when the function returns or raises. So a claim that outlives its
worker's lease marks a death, and after three the function is not run again until a person resumes the turn.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from headway._store.ledger import Ledger
from headway._types.claims import Claimed, Lost, Running, Unclaimed
from headway._types.errors import StoreUnreachable
from headway._types.stored import Attempted
from headway.activities.threads import Exited, KeptDying, call_with_time_limit
from headway.activities.work.lease import WorkerLease
from headway.activities.work.runner import Runner

SECONDS = 30
_OVERDUE_SECONDS = 10  # How long another worker's run is waited for, past its time limit.


@dataclass(frozen=True)
class Scope:
    """What the current activity is for."""

    turn_id: str
    subject: str  # Tells a function's runs apart: those for parallel calls, and those before and after a `resume`.


scope: ContextVar[Scope | None] = ContextVar("scope", default=None)


class UsersCode:
    def __init__(self, ledger: Ledger, lease: WorkerLease, runner: Runner) -> None:
        self._ledger = ledger
        self._lease = lease
        self._runner = runner
        self._one_suspect = asyncio.Lock()

    async def call(self, what: str, function: Callable[[], Any], seconds: float = SECONDS) -> Any:
        """Calls a sync or async function, which `what` names for people.

        Raises Exited if the function exits, takes too long or keeps killing its worker. StoreUnreachable is no fault
        of the function's, so callers must let it through.
        """
        current = scope.get()
        if current is None:  # A command such as `diagnose` has no turn to protect.
            return await call_with_time_limit(what, function, seconds)
        async with self._claimed(current, what, seconds):
            return await call_with_time_limit(what, function, seconds)

    @asynccontextmanager
    async def _claimed(self, current: Scope, what: str, seconds: float) -> AsyncIterator[None]:
        attempt = self._lease.new_attempt(current.turn_id)
        name = f"{what} {current.subject}"
        async with AsyncExitStack() as stack:
            try:
                state = await self._claim(attempt, name, seconds, after_a_death=False)
                if isinstance(state, Unclaimed):
                    await self._wait_for_other_suspects(stack)
                    state = await self._claim(attempt, name, seconds, after_a_death=True)
            except BaseException:
                self._lease.drop(attempt)  # The claim may have been stored, and only the answer lost.
                raise
            if isinstance(state, Lost):
                raise KeptDying(
                    f"a worker died {state.deaths} times while running {what}; fix that before you resume, or cancel"
                )
            if not isinstance(state, Claimed):
                raise Exited(f"{what} is still running in another worker")
            try:
                yield
            finally:
                await self._finish(attempt, name, state)

    async def _claim(
        self, attempt: Attempted, name: str, seconds: float, after_a_death: bool
    ) -> Claimed | Unclaimed | Running | Lost:
        async def look() -> Claimed | Unclaimed | Running | Lost:
            await self._lease.make_sure()
            return await self._ledger.claim_code(attempt, name, after_a_death)

        return await self._runner.until_not_running(look, seconds + _OVERDUE_SECONDS)

    async def _wait_for_other_suspects(self, stack: AsyncExitStack) -> None:
        """Functions that were running at a death run again one at a time, so that only the culprit is blamed again."""
        with suppress(TimeoutError):
            async with asyncio.timeout(SECONDS):
                await stack.enter_async_context(self._one_suspect)

    async def _finish(self, attempt: Attempted, name: str, claimed: Claimed) -> None:
        try:
            await self._ledger.finish_code(attempt.turn_id, name, claimed)
        except StoreUnreachable:  # What the function gave is still good.
            self._lease.drop(attempt)
        except asyncio.CancelledError:
            self._lease.drop(attempt)
            raise
