"""Describes a fault, in headway or in a user's code, for the person who must fix it."""

import traceback

from headway._telemetry.logs import log
from headway._types.errors import StaleEnding, StoreBehind, describe_error, place_of
from headway._types.text import preview
from headway.activities.hooks import HookFailed
from headway.activities.runtime import Runtime
from headway.activities.threads import KeptDying
from headway.policies import wording
from headway.policies.redaction import without_secrets, without_words_of


def reported(runtime: Runtime, error: BaseException) -> str:
    """Logs the traceback, and gives the cause in one line."""
    if isinstance(fatal := error.__cause__ or error, KeptDying):  # No traceback would show the code at fault.
        log.error(str(fatal))
        return str(fatal)
    if isinstance(error, HookFailed) and (cause := error.__cause__):
        line = f"{error} failed: {_describe(runtime, cause, error.unchecked)}"
        log.error(f"{line}\n{''.join(traceback.format_tb(cause.__traceback__))}")
        return line
    log.error("a turn met a fault", exc_info=error)
    if isinstance(error, StoreBehind | StaleEnding):
        return str(error)
    return _describe(runtime, error.__cause__ or error, "")


def _describe(runtime: Runtime, error: BaseException, unchecked: str) -> str:
    """Describes an error in one line, without secrets, and without quoting the text that a hook failed to check."""
    message = without_words_of(unchecked, without_secrets(runtime.redacted(str(error)[:4000])))
    if not runtime.project.config.previews:
        message = wording.HIDDEN
    return preview(f"{describe_error(error, preview(message, 600))} ({place_of(error)})", 900)
