"""Waits for time to pass. The turn sleeps on a durable timer, so no worker is held, and a deploy changes nothing."""

from typing import Annotated

from pydantic import Field

from headway._setup.deferred import Deferred, Timer
from headway._setup.tool import Tool
from headway._types.settings import Contract


def _sleep(seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)], reason: str) -> Deferred:
    """Wait, at no cost, for as long as something needs before you check it again. It may be hours.

    Args:
        seconds: How long to wait.
        reason: What you are waiting for, in a few words that people will see.
    """
    return Timer(reason, seconds)


# A `read` or a `poll` would run side by side with the calls that are meant to come after it.
sleep = Tool(_sleep, Contract(effect="idempotent"), "sleep")
