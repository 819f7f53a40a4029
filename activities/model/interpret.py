"""Reads a stored reply into the transcript. Each call is validated, normalised and signed here, once."""

import asyncio
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from headway._types.completion import RawCall
from headway._types.errors import HeadwayError, InvalidInput, problems_in, unknown
from headway._types.failure import ErrorClass, Failure
from headway._types.observation import Attempt
from headway._types.operations import CallPosition, Failed, ModelRequest, Replied, Uninterpreted
from headway._types.prompt import Exchange
from headway._types.records import Received, Reply, Summary, ToolCall, call_id
from headway._types.settings import ActionType, TurnSpec
from headway._types.stored import StoredTurn
from headway._types.text import digest, preview
from headway.activities import faults
from headway.activities.model.compact import plan_for
from headway.activities.runtime import Runtime, Session
from headway.activities.threads import Exited, in_thread
from headway.policies import control_tools, wording
from headway.policies.context.transcript import Context, context_of
from headway.policies.detector.fingerprint import attempt_of
from headway.policies.models import replies
from headway.policies.turn import abilities, approval

_USER_CODE_SECONDS = 30
_HEAVY_CHARS = 50_000  # Past this, reading arguments would hold up other turns.

T = TypeVar("T")


async def interpret(
    runtime: Runtime, session: Session, ask: ModelRequest, received: Received
) -> Replied | Failed | Uninterpreted:
    turn = session.turn
    kept: Reply | Summary
    called = {call.name for call in received.completion.calls if abilities.is_own_tool(turn.spec, call.name)}
    await runtime.require(turn.spec, *(abilities.tool(turn.spec.agent, name) for name in called))
    try:
        if ask.compaction:
            kept = plan_for(runtime, session, ask.compaction).summary(received.completion.text)
        else:
            kept = await _reply(runtime, turn, ask, received, context_of(session.records))
    except Exception as error:
        return Uninterpreted(cause=faults.reported(runtime, error))
    outdated = Failure(error_class=ErrorClass.TRANSIENT, message="the transcript changed while the model replied")
    return await runtime.ledger.accept_reply(turn, ask, kept) or Failed(failure=outdated)


async def _reply(runtime: Runtime, turn: StoredTurn, ask: ModelRequest, received: Received, context: Context) -> Reply:
    completion, answer = received.completion, received.answer
    prepared = [
        await prepare(runtime, turn.spec, raw, call_id(turn.id, CallPosition(step=ask.step, position=position)))
        for position, raw in enumerate(() if answer.cut else completion.calls)
    ]
    reply = Reply(
        step=ask.step,
        model=ask.model,
        text=completion.text,
        calls=tuple(call for call, _ in prepared),
        reasoning=completion.reasoning,
        size=received.size,
        input_tokens=received.input_tokens,
        answer=answer.but(
            attempts=tuple(attempt for _, attempt in prepared),
            words=words_digest(completion.text) if prepared else "",
            sees_from=context.first_step(turn.id),
        ),
    )
    if (output := runtime.toolbox.outputs.get(turn.spec.agent)) and not (prepared or answer.cut):
        own = (unit.item for unit in context.units if unit.record.turn_id == turn.id)
        text = replies.answer([*(item.reply for item in own if isinstance(item, Exchange)), reply])
        return await _users_code("the answer's validator", lambda: _typed(reply, output, text))
    return reply


async def _users_code(what: str, work: Callable[[], T]) -> T:
    try:
        async with asyncio.timeout(_USER_CODE_SECONDS) as limit:
            return await in_thread(work)
    except TimeoutError:
        if limit.expired():
            raise Exited(f"{what} did not return in {_USER_CODE_SECONDS} s") from None
        raise


async def prepare(runtime: Runtime, spec: TurnSpec, raw: RawCall, own_id: str) -> tuple[ToolCall, Attempt]:
    name, written, problem = preview(raw.name, 64), {}, ""
    declared: ActionType | None = ActionType.UNKNOWN
    try:
        heavy = len(raw.arguments) > _HEAVY_CHARS
        written = await asyncio.to_thread(replies.arguments_of, raw) if heavy else replies.arguments_of(raw)
        arguments, declared = await _normalised(runtime, spec, name, written)
    except Exited:
        raise
    except (ValueError, HeadwayError) as error:
        arguments, problem = written, str(error)
    except Exception as error:  # From the user's own validator or normaliser.
        arguments, problem = written, f"{type(error).__name__}: {error}"
    problem = runtime.redacted(preview(problem, 2000))
    call = ToolCall(
        id=own_id,
        name=name,
        written=written,
        arguments=arguments,
        problem=problem,
        wire_id=raw.wire_id,
        extra=raw.extra,
    )
    attempt = attempt_of(name, arguments, declared, spec.workspace).but(valid=not problem)
    if not problem and control_tools.stop_code(name):
        attempt = attempt.but(reason=preview(arguments["reason"], 500) if spec.settings.previews else wording.HIDDEN)
    if not problem and name == control_tools.EXPLAIN_RETRY:
        attempt = attempt.but(reason=words_digest(arguments["reason"]))
    return call, attempt if spec.settings.previews else attempt.but(preview=f"{name}(…)")


def words_digest(text: str) -> str:
    return digest(text.lower().split(), length=8) if text.strip() else ""


async def _normalised(
    runtime: Runtime, spec: TurnSpec, name: str, written: dict[str, Any]
) -> tuple[dict[str, Any], ActionType | None]:
    contract = spec.settings.contracts.get(name)
    control = control_tools.subagent() if contract and contract.agent else control_tools.CONTROL_TOOLS.get(name)
    if control:
        return control.checked(written), control.action
    if contract is None:
        raise InvalidInput(unknown("tool", name, (spec.name for spec in spec.tools)))
    if (bound := await runtime.toolbox.find(spec.agent, name)) is None:
        raise InvalidInput(f"the tool {name} is no longer available")
    arguments = await _users_code(
        f"the normaliser of {name}", lambda: bound.tool.prepare(written, Path(spec.workspace))
    )
    if contract.approval != "never" and len(json.dumps(arguments)) > approval.MAX_SHOWN_BYTES:
        raise InvalidInput(f"the arguments are over {approval.MAX_SHOWN_BYTES:,} bytes, too long to show for approval")
    return arguments, bound.action_type


def _typed(reply: Reply, output: TypeAdapter[Any], text: str) -> Reply:
    try:
        value = output.dump_python(output.validate_json(replies.unfenced(text)), mode="json", by_alias=True)
    except ValidationError as error:
        return reply.but(answer=reply.answer.but(invalid=preview(problems_in(error), 500)))
    return reply.but(value=value)
