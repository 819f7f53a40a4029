"""Sends one request outside any turn, for `diagnose` and `replay`. Nothing is stored, and no tool runs."""

from dataclasses import dataclass, replace

from headway._store.ledger.requests import blank_row
from headway._types.completion import Completion
from headway._types.errors import InvalidInput
from headway._types.failure import Failure
from headway._types.observation import Attempt
from headway._types.operations import Answer, Failed, ModelRequest, Replied
from headway._types.records import ToolCall
from headway._types.stored import StoredTurn
from headway._types.turn import Usage
from headway.activities import faults
from headway.activities.hooks import HookFailed
from headway.activities.model import accounting
from headway.activities.model.compact import measure, token_budget_for
from headway.activities.model.interpret import prepare
from headway.activities.model.prompts import fitted, with_file_data, without_refused
from headway.activities.model.transport import ProviderResponse
from headway.activities.runtime import Runtime
from headway.policies.context.transcript import Context
from headway.policies.models import replies


@dataclass(frozen=True)
class ModelResponse:
    """What a model answered to one context, with its calls validated as a turn would validate them."""

    verdict: Answer
    usage: Usage
    text: str = ""
    calls: tuple[tuple[ToolCall, Attempt], ...] = ()


async def ask_once(runtime: Runtime, turn: StoredTurn, context: Context, model: str) -> ModelResponse:
    """Sends one request, with no retry. Raises InvalidInput if the model cannot be asked at all."""
    try:
        endpoint = await runtime.endpoint(model, turn.view, turn.spec.context)
    except HookFailed as error:
        raise InvalidInput(f"cannot ask {model}: {faults.reported(runtime, error)}") from None
    if problem := endpoint.key_problem:
        raise InvalidInput(f"cannot ask {model}: {problem}")
    budget = token_budget_for(runtime, turn, model, None)
    accepted = await without_refused(runtime, turn, context.for_a_model(endpoint.accepts, budget), model)
    measured = await measure(runtime, turn, accepted.context, model, budget)
    prompt = await with_file_data(runtime, turn, fitted(turn, endpoint, measured))
    response = ProviderResponse()
    await runtime.providers.send(endpoint, prompt, turn.spec.settings.detector.repeated_chars, response)
    result = response.result
    verdict: Answer
    if isinstance(result, Completion):
        verdict = replies.judge(result, response.tokens.output)
    else:
        verdict = Failed(failure=result) if isinstance(result, Failure) else result
    row = blank_row(turn, ModelRequest(number=0, step=0, model=model), 0)
    _, usage = accounting.account(row, endpoint, measured.size, response, verdict)
    if not (isinstance(result, Completion) and isinstance(verdict, Replied) and verdict.cut is None):
        return ModelResponse(verdict, usage)
    turn = await with_todays_tools(runtime, turn, context)
    return ModelResponse(
        verdict, usage, result.text, tuple([await prepare(runtime, turn, call, "") for call in result.calls])
    )


async def with_todays_tools(runtime: Runtime, turn: StoredTurn, context: Context) -> StoredTurn:
    return replace(turn, spec=await runtime.tools_of(turn).up_to_date(turn.spec, context.found))
