"""Records what becomes of a turn: its status, a person's notes and grants, and its answer."""

import json
import time
from typing import Any

from sqlalchemy import Connection
from temporalio import activity

from headway._store import turns
from headway._store.records import Log
from headway._types.errors import UsageError
from headway._types.observation import Outcome
from headway._types.operations import Amend, Amended, CallResult, Note, Nothing, Published
from headway._types.records import Message, Reply, Result, StatusChange
from headway._types.text import digest
from headway._types.turn import Status, Turn
from headway.activities.runtime import Runtime
from headway.activities.telemetry import log
from headway.policies import wording
from headway.policies.models import replies
from headway.policies.turn import inheritance

MAX_ANSWER_BYTES = 1_500_000  # Temporal refuses a payload over 2 MiB.
_MAX_ANSWER_PARTS = 32


async def publish(runtime: Runtime, view: Turn) -> Published:
    session = await runtime.session()
    view = Turn.model_validate_json(runtime.redacted(view.model_dump_json()))
    published = await runtime.store.write(_publish, session.turn.log, view)
    if view.status.ended or view.status.needs_person:
        runtime.forget()
    log.info("status", status=view.status.value, stop_code=view.stop and view.stop.code.value)
    return published


async def add_note(runtime: Runtime, note: Note) -> Nothing:
    message = Message(text=runtime.redacted(note.text), source=note.source)
    await runtime.store.write((await runtime.session()).turn.log.append, {f"note/{note.key}": message})
    return Nothing()


async def amend(runtime: Runtime, wanted: Amend) -> Amended:
    try:
        model = wanted.resume.model and runtime.project.config.endpoint(wanted.resume.model).name
        settings = inheritance.amend(wanted.settings, model, wanted.resume.limits)
    except UsageError as error:
        return Amended(problem=str(error))
    turn = (await runtime.session()).turn
    await runtime.store.write(turns.set_spec, turn.view.turn_id, turn.spec.but(settings=settings))
    return Amended(settings=settings)


async def request_cancel(_: Runtime, __: Nothing) -> Nothing:
    """Through the client, since the server refuses a workflow's own command to cancel itself."""
    info = activity.info()
    await activity.client().get_workflow_handle(str(info.workflow_id), run_id=info.workflow_run_id).cancel()
    return Nothing()


def _publish(connection: Connection, own: Log, view: Turn) -> Published:
    if view.status.ended:
        steps = range(max(1, view.usage.steps - _MAX_ANSWER_PARTS), view.usage.steps + 2)
        found = own.get(connection, *(f"reply/{step}" for step in steps)).values()
        last = sorted((reply for reply in found if isinstance(reply, Reply)), key=lambda reply: reply.step)
        if last and view.status is Status.COMPLETED:
            view = view.but(output=replies.answer(last) if last[-1].value is None else last[-1].value)
        elif last:
            _answer_open_calls(connection, own, last[-1])
    turns.set_view(connection, view, time.time())
    change = StatusChange(status=view.status, stop=view.stop, waiting=view.waiting)
    own.append(connection, {f"status/{view.revision}/{digest(view.waiting, view.stop)}": change})
    following = turns.head(connection, own.conversation_id) if view.status.ended else None
    return Published(output=_small_enough(view.output), next_turn=following)


def _answer_open_calls(connection: Connection, own: Log, reply: Reply) -> None:
    for call in reply.calls:
        started = own.get(connection, f"started/{call.id}/1")
        text, ran = wording.INTERRUPTED if started else wording.NOT_RUN, CallResult(outcome=Outcome(failed=True))
        own.append(connection, {f"result/{call.id}": Result(call_id=call.id, tool=call.name, text=text, ran=ran)})


def _small_enough(output: Any) -> Any:
    if (size := len(json.dumps(output))) <= MAX_ANSWER_BYTES:
        return output
    text = output if isinstance(output, str) else json.dumps(output)
    return f"{text[: MAX_ANSWER_BYTES // 12]}\n[Cut: the answer takes {size:,} bytes. `headway show` has all of it.]"
