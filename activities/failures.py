"""Turns an exception in an activity into the kind of failure that the workflow acts on."""

from collections.abc import Iterator
from contextlib import contextmanager

from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from headway._telemetry.logs import log
from headway._types import temporal_names as names
from headway._types.errors import HeadwayError, TurnEnded, WrongWorker
from headway.activities import faults
from headway.activities.runtime import Runtime


@contextmanager
def classified(runtime: Runtime) -> Iterator[None]:
    """Re-raises any exception from the block as an ApplicationError whose type tells the workflow what to do."""
    try:
        yield
    except ApplicationError:
        raise
    except WrongWorker as error:
        raise failure(names.WRONG_WORKER, str(error)) from None
    except HeadwayError as error:
        log.info(str(error))  # Not a warning, because the client that waits for the turn gives one.
        raise failure(names.UNREACHABLE, str(error)) from None
    except TurnEnded:
        raise failure(names.TURN_ENDED, "the turn has ended") from None
    except (Exception, SystemExit) as error:
        runtime.forget()
        raise failure(names.FAULT, faults.reported(runtime, error)) from None


def failure(kind: str | None, message: str) -> ApplicationError:
    """Makes an activity's error. The server retries only WRONG_WORKER, so that another worker is offered the work."""
    final = kind != names.WRONG_WORKER
    return ApplicationError(message, type=kind, non_retryable=final, category=ApplicationErrorCategory.BENIGN)
