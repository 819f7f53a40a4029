"""Sees the loops that a trickle of news hides.

`progress` clears its count at any news, so it misses a model that alternates a hopeless call with a harmless one. Two
memories here outlast such news: each tool's run of errors, and a trail of what the latest steps brought.
"""

import re
from collections.abc import Mapping
from typing import Literal, get_args

from headway._types.base import Frozen, unwritten_if_empty
from headway._types.observation import Attempt, Observation

# What a step brought: an error or a result that the call had given before; a change or a new result of some size; or
# something between, such as a new "ok".
Gain = Literal["nothing", "little", "progress"]

TRAIL_STEPS = 10


class ErrorRun(Frozen):
    """A tool's latest results, which all ended in one error. Calls of one step count once."""

    cause: str
    error: str
    step: int
    place: int  # Among the turn's observations.
    same: int = 1
    same_since_change: int = 1
    no_such_tool: bool = unwritten_if_empty(False)  # The error says that this very tool does not exist.


def key_of(call: Attempt) -> str:
    """A shell is several tools in one: a `cat` that works says nothing about a script that does not."""
    return f"{call.tool}:{call.does or ''}"


def errors_after(runs: Mapping[str, ErrorRun], seen: Observation, place: int, changed: bool) -> dict[str, ErrorRun]:
    """Gives the runs after one more result. `changed` says that the call made a change."""
    key = key_of(seen.attempt)
    outcome = seen.outcome
    others = {name: run for name, run in runs.items() if name != key}
    if not outcome.cause or outcome.absent:
        return {name: run.but(same_since_change=0) for name, run in others.items()} if changed else others
    # A tool that runs other tools, such as a shell, may be reporting that one of those is missing.
    no_such_tool = outcome.no_such_tool and seen.attempt.tool in re.findall(r"[\w-]+(?:\.[\w-]+)*", outcome.error)
    run = ErrorRun(cause=outcome.cause, error=outcome.error, step=seen.step, place=place, no_such_tool=no_such_tool)
    earlier = runs.get(key)
    if earlier and earlier.cause == run.cause:
        more = earlier.step != seen.step
        run = run.but(same=earlier.same + more, same_since_change=earlier.same_since_change + more)
    return {**others, key: run}


def trail_after(trail: tuple[Gain, ...], gain: Gain, is_a_new_step: bool) -> tuple[Gain, ...]:
    """Adds what a call brought. A step of several calls counts as the best of them."""
    if is_a_new_step or not trail:
        return (*trail, gain)[-TRAIL_STEPS:]
    return (*trail[:-1], max(trail[-1], gain, key=get_args(Gain).index))
