"""Reads a stored reply into the transcript. Each call is validated, normalised and signed here, once."""

import asyncio
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from headway._telemetry.logs import log
from headway._types.completion import RawCall
from headway._types.errors import HeadwayError, InvalidInput, StoreUnreachable, describe_error, problems_in, unknown
from headway._types.failure import ErrorClass, Failure
from headway._types.observation import Attempt, CallPosition
from headway._types.operations import Failed, ModelRequest, Replied, Uninterpreted
from headway._types.prompt import Exchange
from headway._types.records import Received, Reply, Summary, ToolCall, call_id
from headway._types.settings import ActionType, TurnSpec
from headway._types.stored import StoredTurn
from headway._types.text import clip, preview
from headway.activities import faults
from headway.activities.hooks import HookFailed, TurnHooks
from headway.activities.model.compact import plan_for
from headway.activities.runtime import Runtime, Session
from headway.activities.threads import Exited, call_with_time_limit
from headway.activities.tools.binding import schema_digest
from headway.activities.work import users_code
from headway.policies import control_tools, wording
from headway.policies.context.transcript import Context
from headway.policies.detector.fingerprint import attempt_of, words_digest
from headway.policies.models import repair, replies, slips
from headway.policies.redaction import without_credentials
from headway.policies.turn import abilities

_HEAVY_CHARS = 50_000  # Past this, reading arguments would hold up other turns.


async def interpret(
    runtime: Runtime, session: Session, ask: ModelRequest, received: Received
) -> Replied | Failed | Uninterpreted:
    """Turns a stored completion into a reply or a summary, and adds that to the transcript."""
    turn = session.turn
    record: Reply | Summary
    called = {call.name for call in received.completion.calls if abilities.is_own_tool(turn.spec, call.name)}
    await runtime.require(turn.spec, *(abilities.tool(turn.spec.agent, name) for name in called))
    hooks = runtime.hooks(turn.view, turn.spec)
    shown = ""
    try:
        if ask.compaction:
            record = (await plan_for(runtime, session, ask.compaction)).summary(received.completion.text)
            record = record.but(unchecked=bool(hooks.at("on_answer")))
            if record.unread_chars:
                log.warning("the history is too long for all of it to be summarised", unread_chars=record.unread_chars)
        else:
            context = session.context
            record = await _reply(runtime, turn, ask, received, context)
            is_screened = bool(record.calls and (hooks.at("before_call") or hooks.at("after_call")))
            record = record.but(answer=record.answer.but(screened=is_screened))
            if hooks.at("on_answer"):
                record = await _pass_through_on_answer(runtime, hooks, record, _whole_answer(record, turn, context))
                shown = "" if record.unchecked else record.text
    except StoreUnreachable:
        raise
    except Exception as error:
        return Uninterpreted(cause=faults.reported(runtime, error))
    outdated = Failure(error_class=ErrorClass.TRANSIENT, message="the transcript changed while the model replied")
    return await runtime.ledger.accept_reply(turn, ask, record, shown) or Failed(failure=outdated)


async def _reply(runtime: Runtime, turn: StoredTurn, ask: ModelRequest, received: Received, context: Context) -> Reply:
    """Makes the reply's record, with its calls prepared. A reply without calls is checked as an answer."""
    completion = received.completion
    answer = received.answer
    spec = await runtime.tools_of(turn).up_to_date(turn.spec, context.found)
    turn_now = replace(turn, spec=spec)
    prepared = [
        await prepare(runtime, turn_now, raw, call_id(turn.id, CallPosition(step=ask.step, position=position)))
        for position, raw in enumerate(() if answer.cut else completion.calls)
    ]
    recorded = turn.spec.settings.contracts
    stricter = {name: contract for name, contract in spec.settings.contracts.items() if contract != recorded.get(name)}
    reply = Reply(
        step=ask.step,
        model=ask.model,
        text=completion.text,
        calls=tuple(call for call, _ in prepared),
        reasoning=completion.reasoning,
        # The provider would refuse a native reply that was cut short, unless the provider itself paused it.
        native=None if answer.cut and answer.slip != "pause" else completion.native,
        request=received.request,
        prefix=received.prefix,
        size=received.size,
        input_tokens=received.input_tokens,
        omitted=received.omitted,
        cache=received.cache,
        answer=answer.but(
            attempts=tuple(attempt for _, attempt in prepared),
            words=words_digest(completion.text) if prepared else "",
            contracts={call.name: stricter[call.name] for call, _ in prepared if call.name in stricter},
            sees_from=context.first_step(turn.id),
        ),
    )
    if prepared or answer.cut:
        return reply
    if completion.thoughts.strip() and not reply.text.strip():
        return reply.but(native=None, answer=reply.answer.but(slip="only_thought", invalid="it only thought"))
    output = runtime.toolbox.outputs.get(spec.agent)
    if output:
        text = _whole_answer(reply, turn, context)
        reply = await _validated(runtime, reply, output, text)
        if not reply.answer.invalid:
            return reply
    if slips.is_call_as_text(reply.text, [tool.name for tool in spec.tools]):
        return reply.but(answer=reply.answer.but(slip="call_as_text", invalid="it wrote a tool call as text"))
    if slips.is_echo(reply.text, context.notices):
        return reply.but(answer=reply.answer.but(slip="echo", invalid="it only repeated headway's own words"))
    return reply


def _whole_answer(last: Reply, turn: StoredTurn, context: Context) -> str:
    """Gives the answer's whole text, which may have begun in earlier replies that were cut short."""
    own = (unit.item for unit in context.units if unit.record.turn_id == turn.id)
    return replies.answer([*(item.reply for item in own if isinstance(item, Exchange)), last])


async def _pass_through_on_answer(runtime: Runtime, hooks: TurnHooks, reply: Reply, text: str) -> Reply:
    if not reply.answer.is_answer:
        return reply.but(unchecked="text" if reply.calls else "all")
    verdict = await hooks.on_answer(text)
    if not verdict.passed:
        refusal = reply.answer.but(slip="refused", invalid=clip(verdict.text, 2000), stop=verdict.stop)
        return reply.but(answer=refusal, value=None, value_source="", unchecked="all")
    if verdict.text != reply.text:
        reply = reply.but(text=verdict.text, native=None)
    output = runtime.toolbox.outputs.get(hooks.spec.agent)
    if output is None:
        return reply.but(value=verdict.text)
    typed = await _validated(runtime, reply, output, verdict.text)
    if typed.answer.invalid:
        raise TypeError(f"on_answer gave an answer that does not fit its type: {typed.answer.invalid}")
    return typed


async def prepare(runtime: Runtime, turn: StoredTurn, raw: RawCall, own_id: str) -> tuple[ToolCall, Attempt]:
    """Parses, validates and signs one call. What is wrong with an invalid call goes in its `problem`."""
    spec = turn.spec
    name = repair.tool_name(preview(raw.name, 64), [tool.name for tool in spec.tools])
    call = ToolCall(id=own_id, name=name, written={}, arguments={}, wire_id=raw.wire_id, extra=raw.extra)
    declared: ActionType | None = ActionType.UNKNOWN
    try:
        is_large = len(raw.arguments) > _HEAVY_CHARS
        written = await asyncio.to_thread(replies.arguments_of, raw) if is_large else replies.arguments_of(raw)
        call = call.but(written=written, arguments=written)
        if raw.masked:
            raise InvalidInput("the arguments hold a secret, which is neither stored nor passed to a tool")
        call, declared = await _normalised_or_repaired(runtime, turn, call)
    except (Exited, HookFailed, StoreUnreachable):
        raise
    except Exception as error:  # The user's own validator or normaliser may raise anything to refuse a call.
        message = str(error) if isinstance(error, ValueError | HeadwayError) else describe_error(error)
        call = call.but(problem=without_credentials(preview(message, 2000)) or "bad arguments")
    attempt = signed(spec, call, declared)
    if not call.problem and control_tools.stop_code(call.name):
        attempt = attempt.but(
            reason=preview(call.arguments["reason"], 500) if spec.settings.previews else wording.HIDDEN
        )
    if not call.problem and call.name == control_tools.EXPLAIN_RETRY:
        attempt = attempt.but(reason=words_digest(call.arguments["reason"]))
    return call, attempt


def signed(spec: TurnSpec, call: ToolCall, declared: ActionType | None) -> Attempt:
    """Makes the call's attempt, whose signature is what the loop detector compares."""
    attempt = attempt_of(call.name, call.arguments, declared, spec.workspace).but(valid=not call.problem)
    return attempt if spec.settings.previews else attempt.but(preview=f"{call.name}(…)")


async def _normalised_or_repaired(
    runtime: Runtime, turn: StoredTurn, call: ToolCall
) -> tuple[ToolCall, ActionType | None]:
    """Normalises a call, and repairs its arguments only if they are invalid as the model wrote them."""
    try:
        return await _normalised(runtime, turn, call)
    except InvalidInput:
        schema = next((tool.parameters for tool in turn.spec.tools if tool.name == call.name), None)
        if schema is None:
            raise
        repaired = await asyncio.to_thread(repair.arguments, call.written, schema)
        if repaired == call.written:
            raise
    return await _normalised(runtime, turn, call.but(written=repaired))


async def _normalised(runtime: Runtime, turn: StoredTurn, call: ToolCall) -> tuple[ToolCall, ActionType | None]:
    spec = turn.spec
    name = call.name
    contract = spec.settings.contracts.get(call.name)
    controls = control_tools.CONTROL_TOOLS if spec.settings.has_controls else {}
    control = control_tools.subagent() if contract and contract.agent else controls.get(name)
    if control:
        return call.but(arguments=control.checked(call.written)), control.action
    if contract is None:
        problem = unknown("tool", name, (spec.name for spec in spec.tools))
        may_be_unfound = runtime.toolbox.of(spec.agent).has_tools_on_demand
        raise InvalidInput(f"{problem.rstrip('?')}. {wording.FIND_IT_FIRST}" if may_be_unfound else problem)
    bound = await runtime.tools_of(turn).find(name)
    if bound is None:
        raise InvalidInput(f"the tool {name} is no longer available")
    normalise = partial(bound.tool.prepared, call, Path(spec.workspace))
    # Only the user's code needs a claim in the store. Most tools are validated by pydantic alone, and skip that.
    run = runtime.users_code.call if bound.tool.validates_with_users_code else call_with_time_limit
    call = await run(f"the normaliser of {name}", normalise, users_code.SECONDS)
    return call.but(fits=schema_digest(bound.tool.spec)), bound.action_type


async def _validated(runtime: Runtime, reply: Reply, output: TypeAdapter[Any], text: str) -> Reply:
    """Validates the answer against the agent's output type, whose validators are the user's code."""
    validate = partial(_with_typed_value, reply, output, text)
    typed: Reply = await runtime.users_code.call("the answer's validator", validate)
    return typed


def _with_typed_value(reply: Reply, output: TypeAdapter[Any], text: str) -> Reply:
    source = replies.unfenced(text)
    try:
        value = output.dump_python(output.validate_json(source), mode="json", by_alias=True)
    except ValidationError as error:
        return reply.but(answer=reply.answer.but(invalid=preview(problems_in(error), 500)))
    return reply.but(value=value, value_source="" if from_json(source) == value else source)
