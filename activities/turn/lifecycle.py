"""Records what becomes of a turn: its status, a person's notes and grants, and its answer."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

from temporalio import activity
from temporalio.service import RPCError, RPCStatusCode

from headway._store.ledger.lifecycle import OtherRun
from headway._telemetry import tracing
from headway._telemetry.logs import log
from headway._temporal import executions
from headway._types.errors import HeadwayError, Unavailable
from headway._types.operations import Amend, Amended, GiveUpPlace, Note, Noted, Nothing, Publish, Published, Withdraw
from headway._types.records import HookVerdict, Message
from headway._types.stored import Stamp, StoredTurn
from headway._types.text import digest, preview
from headway._types.turn import Status
from headway.activities.runtime import Runtime
from headway.activities.turn.peoples_words import checked_text
from headway.activities.turn.spec import refreshed
from headway.policies import wording
from headway.policies.turn import abilities, inheritance, previews

T = TypeVar("T")


async def publish(runtime: Runtime, request: Publish) -> Published:
    """Stores the turn's status, or its ending."""
    turn = (await runtime.session()).turn
    view = request.turn
    if view.status.ended:
        published = await _close(runtime, turn, request)
        tracing.end_turn(turn, published.ending or view)
        answer = previews.of_answer(view.but(output=published.output, output_source=published.output_source), turn)
        published = published.but(output=answer.output, output_source=answer.output_source)
    else:
        await _write_as_current_run(request.stamp, lambda stamp: runtime.ledger.publish(turn, view, stamp))
        published = Published(searchable=view.status.needs_person and await runtime.searchable())
    if view.status is Status.WAITING:
        runtime.notifier.nudge()
    if view.status.ended or view.status.needs_person or view.status is Status.WAITING:
        runtime.forget()
    log.info("status", status=view.status.value, stop_code=view.stop and view.stop.code.value)
    return published


async def publish_unadmitted(runtime: Runtime, request: Publish) -> Nothing:
    """Stores the status of a turn that could not open. It loads no session, since the turn has no settings yet."""
    await _write_as_current_run(request.stamp, lambda stamp: runtime.ledger.publish_unadmitted(request.turn, stamp))
    return Nothing()


async def give_up_place(runtime: Runtime, request: GiveUpPlace) -> Published:
    """Closes a turn that was never admitted. It loads no session, since whatever prevented admission may still fail."""
    published = await runtime.ledger.close_unadmitted(request.turn, request.started_at)
    runtime.notifier.nudge()
    return published


async def withdraw(runtime: Runtime, request: Withdraw) -> Nothing:
    turn = (await runtime.session()).turn
    await runtime.ledger.withdraw_work(turn, request.name)
    runtime.runner.stop(turn.id, request.name)  # If this worker has the work, it stops now, not at the next poll.
    return Nothing()


async def add_note(runtime: Runtime, note: Note) -> Noted:
    turn = (await runtime.session()).turn
    verdict = HookVerdict(text=note.text)
    if note.source == "person" and note.text != wording.RESUMED:
        verdict = await checked_text(runtime, turn, f"note {note.key} {digest(note.text)}", note.text)
    if not verdict.stop:
        await runtime.ledger.add_note(turn, note.key, Message(text=verdict.text, source=note.source))
    return Noted(stop=verdict.stop)


async def amend(runtime: Runtime, amendment: Amend) -> Amended:
    """Applies a `resume` to the turn's settings: another model, new limits, or the agent's current definition."""
    resume = amendment.resume
    turn = await runtime.stored_turn(str(activity.info().workflow_id))
    needed = [abilities.provider(resume.model)] if resume.model else []
    if resume.refresh:
        needed.append(abilities.agent(turn.spec.agent))
    await runtime.prefer_another_with(*needed)
    try:
        spec = await refreshed(runtime, turn) if resume.refresh else turn.spec.but(settings=amendment.settings)
        model = resume.model and runtime.project.config.endpoint(resume.model).name
        settings = inheritance.amend(spec.settings, model, resume.limits)
    except Unavailable:
        raise
    except HeadwayError as error:
        return Amended(problem=preview(runtime.redacted(str(error)), 500))
    await _write_as_current_run(
        amendment.stamp, lambda stamp: runtime.ledger.amend(turn, spec.but(settings=settings), stamp)
    )
    return Amended(settings=settings)


async def request_cancel(_: Runtime, __: Nothing) -> Nothing:
    """Cancels the workflow through the client, since the server refuses a workflow's own command to cancel itself."""
    info = activity.info()
    try:
        await activity.client().get_workflow_handle(str(info.workflow_id), run_id=info.workflow_run_id).cancel()
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:  # NOT_FOUND means that another worker has closed the workflow.
            raise
    return Nothing()


async def do_nothing(_: Runtime, __: Nothing) -> Nothing:
    return Nothing()


async def _close(runtime: Runtime, turn: StoredTurn, request: Publish) -> Published:
    closed = await _write_as_current_run(
        request.stamp, lambda stamp: runtime.ledger.close_turn(turn, request.turn, stamp, request.seconds_worked)
    )
    if not isinstance(closed, Published):
        # Temporal has given the workflow task to another worker, so no one will see this error.
        raise Unavailable("another worker has gone on with this turn")
    runtime.notifier.nudge()
    return closed


async def _write_as_current_run(number: int, change: Callable[[Stamp], Awaitable[T | OtherRun]]) -> T | OtherRun:
    """Makes a stamped write.

    After continue-as-new or a reset, only Temporal's current run may replace another's stamp.
    """
    info = activity.info()
    stamp = Stamp(str(info.workflow_run_id), number)
    outcome = await change(stamp)
    if isinstance(outcome, OtherRun):
        current = await executions.describe(activity.client(), str(info.workflow_id))
        if current and current.run_id == stamp.run_id:
            outcome = await change(replace(stamp, replaces=outcome.run_id))
            if isinstance(outcome, OtherRun):
                raise Unavailable("another run of this turn is writing to the store")
    return outcome
