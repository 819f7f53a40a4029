"""How the people of a run deal with the client's errors."""

import asyncio
import traceback
from contextlib import contextmanager, suppress

import headway


async def until_heard(action, *arguments, **options):
    """Tries again, as a person would while something is unreachable. The run's own deadline bounds it."""
    while True:
        with suppress(headway.Unavailable):
            try:
                return await action(*arguments, **options)
            except headway.HeadwayError as error:
                if "Temporal refused" not in str(error):  # A server that is being killed may say anything.
                    raise
        await asyncio.sleep(0.5)


async def resume_unless_stale(turn, guidance=None):
    """Returns False if the client refused, because the turn has a newer stop than the handle last showed."""
    try:
        await until_heard(turn.resume, guidance)
    except headway.Conflict:
        return False
    return True


@contextmanager
def noting_errors(errors, subject):
    """One person's error is reported as a breach, so that it does not cost the evidence of the whole run."""
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        errors.append(f"{subject} met {type(error).__name__}: {error}")
