"""Applies the model, the limits and the refresh that a `resume` brings."""

from headway._types import operations as ops
from headway._types.requests import Resume
from headway.workflows.dispatch import Dispatcher


async def amend(dispatcher: Dispatcher, resume: Resume) -> str | None:
    """Amends the turn's settings. If the resume is refused, gives the reason, to add to the stop's evidence."""
    state = dispatcher.state
    if state.admitted and (resume.model or resume.limits or resume.refresh):
        wanted = ops.Amend(resume=resume, settings=state.settings, stamp=dispatcher.stamp())
        amended = await dispatcher.local(ops.AMEND, wanted, "amend the settings")
        if amended.settings is None:
            state.refused_resumes += 1
            return f"resume was refused: {amended.problem}"
        state.settings = amended.settings
        state.edition += 1
    return None
