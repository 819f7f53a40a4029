"""Turns a whole reply into a record. Each call is validated, normalised and signed here, once."""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from headway._store.turns import StoredTurn
from headway._types.errors import HeadwayError, UsageError, problems_in, unknown
from headway._types.observation import Attempt
from headway._types.operations import CallPosition, Replied
from headway._types.prompt import Completion, Exchange, RawCall
from headway._types.records import Reply, ToolCall, call_id
from headway._types.settings import ActionType, TurnSpec
from headway._types.text import digest, preview
from headway.activities.runtime import Runtime
from headway.policies import control_tools, wording
from headway.policies.context.compaction import MeasuredPrompt
from headway.policies.detector.fingerprint import attempt_of
from headway.policies.models import replies
from headway.policies.turn import approval


async def reply_record(
    runtime: Runtime,
    turn: StoredTurn,
    measured: MeasuredPrompt,
    step: int,
    model: str,
    completion: Completion,
    answer: Replied,
) -> Reply:
    raw_calls = () if answer.cut else completion.calls
    prepared = [
        await prepare(runtime, turn.spec, raw, call_id(turn.view.turn_id, CallPosition(step=step, position=position)))
        for position, raw in enumerate(raw_calls)
    ]
    answer = answer.but(
        attempts=tuple(attempt for _, attempt in prepared),
        words=words_digest(completion.text) if prepared else "",
        sees_from=measured.context.first_step(turn.view.turn_id),
    )
    calls = tuple(call for call, _ in prepared)
    reply = Reply(
        step=step, model=model, text=completion.text, calls=calls, reasoning=completion.reasoning, answer=answer
    )
    if (output := runtime.toolbox.outputs.get(turn.spec.agent)) and not (calls or answer.cut):
        own = (unit.item for unit in measured.context.units if unit.record.turn_id == turn.view.turn_id)
        return _typed(reply, output, replies.answer([*(i.reply for i in own if isinstance(i, Exchange)), reply]))
    return reply


async def prepare(runtime: Runtime, spec: TurnSpec, raw: RawCall, own_id: str) -> tuple[ToolCall, Attempt]:
    name, written, problem = preview(raw.name, 64), {}, ""
    declared: ActionType | None = ActionType.UNKNOWN
    try:
        written = replies.arguments_of(raw)
        arguments, declared = await _normalised(runtime, spec, name, written)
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
        raise UsageError(unknown("tool", name, (spec.name for spec in spec.tools)))
    if (bound := await runtime.toolbox.find(spec.agent, name)) is None:
        raise UsageError(f"the tool {name} is no longer available")
    arguments = bound.tool.prepare(written, Path(spec.workspace))
    if contract.approval != "never" and len(json.dumps(arguments)) > approval.MAX_SHOWN_BYTES:
        raise UsageError(f"the arguments are over {approval.MAX_SHOWN_BYTES:,} bytes, too long to show for approval")
    return arguments, bound.action_type


def _typed(reply: Reply, output: TypeAdapter[Any], text: str) -> Reply:
    try:
        value = output.dump_python(output.validate_json(replies.unfenced(text)), mode="json", by_alias=True)
    except ValidationError as error:
        return reply.but(answer=reply.answer.but(invalid=preview(problems_in(error), 500)))
    return reply.but(value=value)
