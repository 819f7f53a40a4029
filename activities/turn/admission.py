"""Opens a turn: checks its input, finds out whether it is a duplicate, and gives it its place."""

import time

from temporalio import activity

from headway._store import learning, turns
from headway._store.turns import StoredTurn
from headway._types.errors import HeadwayError, StoreUnreachable, UsageError, parse
from headway._types.operations import Admitted, Duplicate, Lineage, Open, Opened, Refused
from headway._types.records import Redelivery, Reply
from headway._types.requests import TurnRequest
from headway._types.text import preview
from headway._types.turn import Stop, StopCode, Turn
from headway.activities.runtime import Runtime
from headway.activities.turn import order
from headway.activities.turn.spec import spec_for
from headway.policies import wording


async def open_turn(runtime: Runtime, given: Open) -> Opened:
    view, asked = Turn(turn_id=str(activity.info().workflow_id)), ""
    outcome: Admitted | Refused | Duplicate
    try:
        parent = await _parent(runtime, given.lineage) if given.lineage else None
        request = await _request(runtime, given, parent)
        conversation_id, message_id = request.identified(view.turn_id)
        view = view.but(conversation_id=conversation_id, message_id=message_id, agent=request.agent)
        asked = preview(runtime.redacted(request.message), 300) if runtime.project.config.previews else ""
        outcome = await _admit(runtime, given, request, view, parent)
    except UsageError as error:
        outcome = Refused(stop=Stop(code=StopCode.INVALID_INPUT, reason=runtime.redacted(str(error))))
    except StoreUnreachable:
        raise
    except HeadwayError as error:  # An MCP server is unreachable.
        stop = Stop(code=StopCode.TOOL_BLOCKED, reason=runtime.redacted(str(error)))
        outcome = Refused(stop=stop, mendable=True, notify=bool(runtime.project.config.escalation.webhook_url))
    store, searchable = await runtime.store.id(), await runtime.searchable
    return Opened(turn=view, asked=asked, store=store, searchable=searchable, outcome=outcome)


async def _admit(
    runtime: Runtime, given: Open, request: TurnRequest, view: Turn, parent: StoredTurn | None
) -> Admitted | Duplicate:
    joins_others = request.conversation_id is not None and parent is None
    if joins_others:
        await order.check_same_store(runtime, view.conversation_id)
    turn = StoredTurn(
        view=view,
        message="" if request.action else runtime.redacted(request.message),
        spec=await spec_for(runtime, request, (given.lineage, parent.spec) if given.lineage and parent else None),
        fingerprint=request.fingerprint,
        root_conversation_id=parent.root_conversation_id if parent else view.conversation_id,
        parent_id=parent.view.turn_id if parent else None,
        started_at=given.started_at,
    )
    if earlier := await runtime.store.write(turns.add, turn):
        _check_same_message(turn, earlier)
        if earlier.view.turn_id != view.turn_id or earlier.view.status.ended:
            again = {f"redelivery/{given.started_at}": Redelivery(workflow_id=view.turn_id)}
            await runtime.store.write(earlier.log.append, again)
            return Duplicate(original=earlier.view.turn_id)
        turn = earlier  # This is a second attempt at opening it.
    runtime.remember(turn)
    if joins_others:
        await order.let_earlier_turns_open(runtime, given.started_at)
    patterns = await runtime.store.read(learning.learned, request.agent, time.time())
    return Admitted(
        settings=turn.spec.settings,
        place=await order.take_place(runtime, turn),
        patterns={pattern.action_type: pattern.rule for pattern in patterns},
        action=request.action,
    )


def _check_same_message(turn: StoredTurn, earlier: StoredTurn) -> None:
    new, old = turn.view, earlier.view
    if (new.conversation_id, new.message_id) != (old.conversation_id, old.message_id):
        raise UsageError(f"the workflow id {new.turn_id} was used for another message; choose a new one")
    if turn.fingerprint != earlier.fingerprint:
        raise UsageError(f"the message id {new.message_id} was already used with another text; choose a new id")


async def _parent(runtime: Runtime, lineage: Lineage) -> StoredTurn:
    if (parent := await runtime.store.read(turns.get, lineage.parent_id)) is None:
        raise runtime.wrong_store(f"the turn {lineage.parent_id}")
    return parent


async def _request(runtime: Runtime, given: Open, parent: StoredTurn | None) -> TurnRequest:
    if not isinstance(given.request, dict):
        raise UsageError('the input must be one JSON object, such as {"agent": "default", "message": "…"}')
    if not (given.lineage and parent):
        return parse(TurnRequest, given.request, "bad input")
    if isinstance(task := given.lineage.task, Stop):
        message = wording.for_manager(parent.view.agent, parent.message, task)
    else:
        (reply,) = (await runtime.store.read(parent.log.get, f"reply/{task.step}")).values()
        assert isinstance(reply, Reply)
        message = reply.calls[task.position].arguments["task"]
    return parse(TurnRequest, {**given.request, "message": message, "surface": "subagent"}, "bad task")
