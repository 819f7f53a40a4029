"""Opens a turn: checks its input, finds out whether it is a duplicate, and gives it its place."""

import time

from temporalio import activity

from headway._setup.file import File, check_together
from headway._types.errors import HeadwayError, InvalidInput, Unavailable, UsageError, parse
from headway._types.files import FileRef
from headway._types.operations import Admitted, Duplicate, Open, Opened, Place, Refused
from headway._types.requests import TurnRequest
from headway._types.settings import Settings, TurnSpec
from headway._types.stored import StoredTurn
from headway._types.text import instant, preview
from headway._types.turn import Stop, StopCode, Turn
from headway.activities import faults
from headway.activities.runtime import Runtime
from headway.activities.tools.results import keep
from headway.activities.turn import executions, order
from headway.activities.turn.spec import spec_for
from headway.policies import wording
from headway.policies.turn import abilities


async def open_turn(runtime: Runtime, given: Open) -> Opened:
    view, asked = Turn(turn_id=str(activity.info().workflow_id), started_at=instant(given.started_at)), ""
    store = await runtime.ledger.id()  # First, since a store that cannot be opened is no fault of the input.
    outcome: Admitted | Refused | Duplicate
    try:
        parent = await _parent(runtime, given.lineage.parent_id) if given.lineage else None
        request = await _request(runtime, given, parent)
        conversation_id, message_id = request.identified(view.turn_id)
        labels = parent.view.labels if parent else request.labels
        view = view.but(conversation_id=conversation_id, message_id=message_id, agent=request.agent, labels=labels)
        asked = preview(runtime.redacted(request.message), 300) if runtime.project.config.previews else ""
        outcome = await _admit(runtime, given, request, view, parent)
    except UsageError as error:
        outcome = Refused(stop=Stop(code=StopCode.INVALID_INPUT, reason=preview(runtime.redacted(str(error)), 2000)))
    return Opened(turn=view, asked=asked, store=store, searchable=await runtime.searchable(), outcome=outcome)


async def _admit(
    runtime: Runtime, given: Open, request: TurnRequest, view: Turn, parent: StoredTurn | None
) -> Admitted | Refused | Duplicate:
    joins_others = request.conversation_id is not None and parent is None
    if joins_others:
        await order.check_same_store(runtime, view.conversation_id)
    await runtime.prefer_another_with(abilities.agent(request.agent), *map(abilities.provider, request.models))
    if request.budget:
        await runtime.ledger.budget(request.budget)  # It must exist.
    spec = await _spec_or_stop(runtime, given, request, view, parent)
    files = await _stored_files(runtime, request, view.conversation_id) if request.files else ()
    context = parent.spec.context if parent else request.context
    placeholder = TurnSpec(agent=request.agent, settings=Settings(), context=context)
    turn = await runtime.ledger.open_turn(
        StoredTurn(
            view=view,
            message="" if request.action else runtime.redacted(request.message),
            # A turn that cannot begin yet still keeps its place in line.
            spec=(placeholder if isinstance(spec, Stop) else spec).but(files=files),
            fingerprint=request.fingerprint,
            root_conversation_id=parent.root_conversation_id if parent else view.conversation_id,
            parent_id=parent.id if parent else None,
            started_at=given.started_at,
        )
    )
    if turn.id != view.turn_id or turn.view.status.ended:
        return Duplicate(original=turn.id)
    if isinstance(spec, Stop):
        fails = (request.on_stuck or runtime.project.agent(request.agent).on_stuck) == "fail"
        return Refused(
            stop=spec, mendable=True, notify=bool(runtime.project.config.escalation.webhook_url), fails=fails
        )
    runtime.remember(turn)
    if joins_others:
        place = await order.take_place(runtime, turn, given.after)
    else:
        place = Place(behind=await runtime.ledger.take_place(turn))
    patterns = await runtime.ledger.patterns(request.agent, time.time())
    return Admitted(
        settings=turn.spec.settings,
        place=place,
        patterns={pattern.action_type: pattern.rule for pattern in patterns},
        action=request.action,
    )


async def _spec_or_stop(
    runtime: Runtime, given: Open, request: TurnRequest, view: Turn, parent: StoredTurn | None
) -> TurnSpec | Stop:
    try:
        return await spec_for(
            runtime, request, view, (given.lineage, parent.spec) if given.lineage and parent else None
        )
    except (UsageError, Unavailable):
        raise
    except HeadwayError as error:  # An MCP server is unreachable.
        return Stop(code=StopCode.TOOL_BLOCKED, reason=runtime.redacted(str(error)))
    except Exception as error:
        return Stop(code=StopCode.INTERNAL_ERROR, reason=faults.reported(runtime, error))


async def _stored_files(runtime: Runtime, request: TurnRequest, conversation_id: str) -> tuple[FileRef, ...]:
    named = {given.digest for given in request.files if given.digest}
    if set(stored := await runtime.ledger.read_files(conversation_id, named)) != named:
        raise InvalidInput(
            f"its files are not in the workers' store ({runtime.ledger}); give the client their HEADWAY_STORE"
        )
    files = [
        File(stored[each.digest] if each.digest else each.content(), each.media_type, each.name)
        for each in request.files
    ]
    check_together(files)
    return await keep(runtime, conversation_id, files)


async def _parent(runtime: Runtime, parent_id: str) -> StoredTurn:
    """Any workflow can start a child, and take any free id. Only an open turn can be a sub-agent's parent."""
    parent = await runtime.ledger.turn(parent_id)
    if (parent is None or parent.view.status.ended) and not await executions.describe(activity.client(), parent_id):
        raise InvalidInput("only a turn can hand another its state; start AgentTurn with one argument")
    return parent or await runtime.stored_turn(parent_id)


async def _request(runtime: Runtime, given: Open, parent: StoredTurn | None) -> TurnRequest:
    if not isinstance(given.request, dict):
        raise InvalidInput('the input must be one JSON object, such as {"agent": "default", "message": "…"}')
    if not (given.lineage and parent):
        return parse(TurnRequest, given.request, "bad input")
    if isinstance(task := given.lineage.task, Stop):
        message = wording.for_manager(parent.view.agent, parent.message, task)
    else:
        message = (await runtime.ledger.read_call(parent, task)).call.arguments["task"]
    return parse(TurnRequest, {**given.request, "message": message, "surface": "subagent"}, "bad task")
