"""Words a fault, in headway or in a user's code, for the person who must fix it."""

from headway._types.errors import StoreBehind, place_of
from headway._types.text import preview
from headway.activities.hooks import HookFailed
from headway.activities.runtime import Runtime
from headway.activities.telemetry import log
from headway.policies import wording
from headway.policies.redaction import without_secrets


def reported(runtime: Runtime, error: BaseException) -> str:
    """Logs the traceback, and gives the cause in one line."""
    log.error("a turn met a fault", exc_info=error)
    if isinstance(error, StoreBehind):
        return str(error)
    where, error = f"{error} failed: " if isinstance(error, HookFailed) else "", error.__cause__ or error
    said = without_secrets(runtime.redacted(str(error)[:4000])) if runtime.project.config.previews else wording.HIDDEN
    return preview(f"{where}{type(error).__name__}: {preview(said, 600)} ({place_of(error)})", 1000)
