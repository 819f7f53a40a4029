"""Opens a turn: checks its input, finds out whether it is a duplicate, and gives it its place."""

import asyncio
import time
from dataclasses import replace

from temporalio import activity

from headway._setup.file import File, check_together, contents_of
from headway._telemetry import tracing
from headway._telemetry.logs import log
from headway._temporal import executions
from headway._types.errors import Busy, HeadwayError, InvalidInput, NoSuchConversation, Unavailable, UsageError, parse
from headway._types.files import MAX_BYTES_TOGETHER, FileRef
from headway._types.operations import Admitted, Duplicate, NotAdmitted, Open, Opened
from headway._types.requests import TurnRequest
from headway._types.settings import Settings, TurnSpec
from headway._types.stored import StoredTurn
from headway._types.text import instant, preview
from headway._types.turn import Stop, StopCode, Turn
from headway.activities import faults
from headway.activities.runtime import Runtime
from headway.activities.turn import order
from headway.activities.turn.spec import spec_for, with_own_instructions
from headway.policies import wording
from headway.policies.detector.patterns import warnings_for_tools
from headway.policies.turn import abilities, deferral, joining

# A client that has no store reads these marks in the stop's evidence, and raises the error that they stand for.
_MARKS = {Busy: joining.REJECTED_AS_BUSY, NoSuchConversation: joining.NOT_THE_OWNER}


async def open_turn(runtime: Runtime, opening: Open) -> Opened:
    view = Turn(turn_id=str(activity.info().workflow_id), started_at=instant(opening.started_at))
    message_preview = ""
    store = await runtime.ledger.id()  # First, since a store that cannot be opened is no fault of the input.
    outcome: Admitted | NotAdmitted | Duplicate
    try:
        parent = await _parent(runtime, opening.lineage.parent_id) if opening.lineage else None
        request = await _request(runtime, opening, parent)
        conversation_id, message_id = request.identified(view.turn_id)
        labels = parent.view.labels if parent else request.labels
        view = view.but(conversation_id=conversation_id, message_id=message_id, agent=request.agent, labels=labels)
        view = view.but(owner=await _owner_of(runtime, request, conversation_id, parent))
        turn, stop = await _store_turn(runtime, opening, request, view, parent)
        message_preview = preview(turn.message, 300) if runtime.project.config.previews else ""
        outcome = await _admit(runtime, opening, request, turn, stop)
        if isinstance(outcome, Duplicate) and turn.view.message_id != message_id:
            outcome = outcome.but(joined=True)
            message_preview = ""
    except UsageError as error:
        reason = preview(runtime.redacted(str(error)), 2000)
        log.info("the turn is refused", reason=reason)  # A schedule has no caller to tell.
        evidence = tuple(mark for kind, mark in _MARKS.items() if isinstance(error, kind))
        if sender := view.owner or _named_owner(opening.request):
            await runtime.ledger.note_leftover(sender, view.turn_id, await runtime.namespaces.of(activity.client()))
        outcome = NotAdmitted(stop=Stop(code=StopCode.INVALID_INPUT, reason=reason, evidence=evidence))
    return Opened(turn=view, asked=message_preview, store=store, searchable=await runtime.searchable(), outcome=outcome)


async def _owner_of(
    runtime: Runtime, request: TurnRequest, conversation_id: str, parent: StoredTurn | None
) -> str | None:
    """A turn that names no owner is from a trusted caller, and has its conversation's owner."""
    if parent:
        return parent.view.owner
    if request.owner is None and request.conversation_id is not None:
        return await runtime.ledger.owner_of(conversation_id)
    return request.owner


def _named_owner(request: object) -> str | None:
    """The owner in an input that could not be parsed."""
    owner = request.get("owner") if isinstance(request, dict) else None
    return owner if isinstance(owner, str) else None


async def _store_turn(
    runtime: Runtime, opening: Open, request: TurnRequest, view: Turn, parent: StoredTurn | None
) -> tuple[StoredTurn, Stop | None]:
    """Stores the turn, and gives it with the stop that keeps it from beginning, if there is one.

    A turn that cannot begin still keeps its place in the queue.
    """
    has_a_queue = request.conversation_id is not None and parent is None
    if has_a_queue:
        await order.check_same_store(runtime, view.conversation_id, opening)
    agents = (*(parent.spec.hooked if parent else ()), request.agent)
    await runtime.prefer_another_with(*map(abilities.agent, agents), *map(abilities.provider, request.models))
    if parent and parent.spec.hooked:
        await runtime.require(parent.spec)
    if request.budget:
        await runtime.ledger.budget(request.budget)  # It must exist.
    turn = StoredTurn(
        view=view,
        message="",
        spec=TurnSpec(
            agent=request.agent,
            settings=Settings(),
            context=(parent.spec if parent else request).context,
            if_busy=request.if_busy,
            result_of=request.result_of or "",
        ),
        fingerprint=request.fingerprint,
        root_conversation_id=parent.root_conversation_id if parent else view.conversation_id,
        parent_id=parent.id if parent else None,
        started_at=opening.started_at,
        namespace=await runtime.namespaces.of(activity.client()),
    )
    if has_a_queue and not await order.is_recorded(runtime, opening):  # First, since the hooks may take a while.
        await runtime.ledger.record_message(replace(turn, spec=turn.spec.but(unopened=True)))
    if await _has_prepared_copy(runtime, request, view, parent):
        return await runtime.ledger.open_turn(turn), None
    prepared = await _spec_and_message(runtime, opening, request, view, parent)
    stop = None
    if isinstance(prepared, Stop):
        stop = prepared
    else:
        spec, message = prepared
        caller = parent.spec.trace.own if parent and parent.spec.trace else opening.traceparent
        spec = spec.but(trace=tracing.begin_turn(view, caller), task_queue=activity.info().task_queue)
        turn = replace(turn, spec=spec, message=message)
    async with runtime.file_memory.reserved(MAX_BYTES_TOGETHER if request.files else 0):
        files = await _store_files(runtime, request, view) if request.files else ()
    turn = await runtime.ledger.open_turn(replace(turn, spec=turn.spec.but(files=files)))
    return turn, stop


async def _has_prepared_copy(runtime: Runtime, request: TurnRequest, view: Turn, parent: StoredTurn | None) -> bool:
    """Says whether a retry or a duplicate has a spec stored already, so that the application's code need not rerun."""
    agent = runtime.project.agent(request.agent)
    if not (agent.hooks or agent.instructions_from or callable(agent.instructions) or (parent and parent.spec.hooked)):
        return False
    earlier = await runtime.ledger.earlier_copy(view)
    return earlier is not None and bool(earlier.spec.settings.chain)


async def _admit(
    runtime: Runtime, opening: Open, request: TurnRequest, turn: StoredTurn, stop: Stop | None
) -> Admitted | NotAdmitted | Duplicate:
    """Gives the turn its place in the queue, unless it is a duplicate or its settings could not be resolved."""
    if turn.id != activity.info().workflow_id or turn.view.status.ended:
        return Duplicate(original=turn.id)
    if stop and not turn.spec.settings.chain:
        fails = (request.on_stuck or runtime.project.agent(request.agent).on_stuck) == "fail"
        return NotAdmitted(
            stop=stop, mendable=True, notify=bool(runtime.project.config.escalation.webhook_url), fails=fails
        )
    runtime.remember(turn)
    if request.conversation_id is not None and turn.parent_id is None:
        place = await order.first_place(runtime, turn, opening)
    else:
        place = await runtime.ledger.take_place(turn)
    patterns = await runtime.ledger.patterns(request.agent, time.time())
    return Admitted(
        settings=turn.spec.settings,
        place=place,
        patterns={pattern.action_type: pattern.rule for pattern in patterns if not pattern.tool},
        tool_patterns=warnings_for_tools(patterns),
        action=request.action,
        result_of=turn.spec.result_of,
    )


async def _spec_and_message(
    runtime: Runtime, opening: Open, request: TurnRequest, view: Turn, parent: StoredTurn | None
) -> tuple[TurnSpec, str] | Stop:
    """Resolves the turn's spec, and passes its message through `on_message`. Gives a stop if either fails."""
    try:
        family = (opening.lineage, parent.spec) if opening.lineage and parent else None
        spec = await spec_for(runtime, request, view, family)
        message = ""
        if request.result_of:  # The message is headway's own notice. The outcome meets its hooks when it is taken.
            spec = await _continuing_its_job(runtime, spec, view, request.result_of)
            message = request.message
        elif request.message and not request.action:
            verdict = await runtime.hooks(view, spec).on_message(request.message)
            if verdict.stop:
                return verdict.stop
            message = verdict.text or wording.EMPTIED
        return await with_own_instructions(runtime, spec, view, message), message
    except (UsageError, Unavailable):
        raise
    except HeadwayError as error:  # An MCP server is unreachable.
        return Stop(code=StopCode.TOOL_BLOCKED, reason=str(error))
    except Exception as error:
        return Stop(code=StopCode.INTERNAL_ERROR, reason=faults.reported(runtime, error))


async def _continuing_its_job(runtime: Runtime, spec: TurnSpec, view: Turn, deferred_id: str) -> TurnSpec:
    """Makes a turn part of the job whose deferred call has started it."""
    call = await runtime.ledger.deferred_state(deferred_id)
    top = await runtime.ledger.turn(call.top_turn_id) if call else None
    if not (top and top.view.conversation_id == view.conversation_id and joining.fits(top, spec.agent, spec.context)):
        raise InvalidInput("result_of names no call of this conversation's; give a result with `complete` instead")
    limits = deferral.continued_limits(spec.settings.limits, top.spec.settings.limits)
    return spec.but(settings=spec.settings.but(limits=limits), result_of=deferred_id, job_id=deferral.job_of(top))


async def _store_files(runtime: Runtime, request: TurnRequest, view: Turn) -> tuple[FileRef, ...]:
    digests = {file.digest for file in request.files if file.digest}
    stored = await runtime.ledger.read_files(view.conversation_id, digests)
    if set(stored) != digests:
        raise InvalidInput(
            f"its files are not in the workers' store ({runtime.ledger}); give the client their HEADWAY_STORE"
        )
    files = [
        File(stored[each.digest] if each.digest else each.content(), each.media_type, each.name)
        for each in request.files
    ]
    check_together(files)
    contents = await asyncio.to_thread(contents_of, files)
    await runtime.ledger.add_message_files(view.conversation_id, view.owner, contents)
    return tuple(file._ref for file in files)


async def _parent(runtime: Runtime, parent_id: str) -> StoredTurn:
    """Reads a sub-agent's parent. It must be checked, since any workflow can start a child and take any free id."""
    parent = await runtime.ledger.turn(parent_id)
    if (parent is None or parent.view.status.ended) and not await executions.describe(activity.client(), parent_id):
        raise InvalidInput("only a turn can hand another its state; start AgentTurn with one argument")
    return parent or await runtime.stored_turn(parent_id)


async def _request(runtime: Runtime, opening: Open, parent: StoredTurn | None) -> TurnRequest:
    """Parses the workflow's input. A sub-agent's message is taken from its parent's call or stop."""
    if not isinstance(opening.request, dict):
        raise InvalidInput('the input must be one JSON object, such as {"agent": "default", "message": "…"}')
    if not (opening.lineage and parent):
        request = parse(TurnRequest, opening.request, "bad input")
        if request.owner is not None and request.conversation_id is not None:
            # The ledger checks this again under the lock. This check comes before any code reads the conversation.
            await runtime.ledger.check_owner(request.conversation_id, request.owner)
        if request.action and request.context is None:
            last = await runtime.ledger.latest_turn(str(request.conversation_id))
            if last:
                # The action's summary request must use the tenant's key, and count against the tenant's budget.
                labels = request.labels or last.view.labels
                budget = request.budget or last.spec.budget
                return request.but(context=last.spec.context, labels=labels, budget=budget)
        return request
    task = opening.lineage.task
    if isinstance(task, Stop):
        message = wording.for_manager(parent.view.agent, parent.message, task)
    else:
        message = (await runtime.ledger.read_call(parent, task)).call.arguments["task"]
    return parse(TurnRequest, {**opening.request, "message": message, "surface": "subagent"}, "bad task")
