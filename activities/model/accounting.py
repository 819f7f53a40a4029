"""The account of one request: its row in the store, its span and its metrics."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from temporalio import activity

from headway._setup.providers import Endpoint
from headway._types.completion import Tokens
from headway._types.operations import Answer, Degenerated, Failed
from headway._types.records import RequestRow
from headway._types.turn import Turn, Usage
from headway.activities.model.cost import cost_usd
from headway.activities.model.transport import Response
from headway.activities.telemetry import span
from headway.policies.context import sizing

_REASONING_SETTINGS = ("reasoning_effort", "reasoning", "thinking")


def account(
    row: RequestRow, endpoint: Endpoint, size: sizing.Size, response: Response, answer: Answer
) -> tuple[RequestRow, Usage]:
    tokens = response.tokens
    scale = (size.total if tokens.input is None else tokens.input) / max(size.total, 1)
    instructions, results = int(size.instructions * scale), int(size.results * scale)
    row = row.but(
        outcome=answer.kind,
        finish_reason=response.finish_reason,
        reasoning_setting=next(filter(None, map(endpoint.model.settings.get, _REASONING_SETTINGS)), None),
        streamed_chars=response.chars,
        input_tokens=tokens.input,
        instruction_tokens=instructions,
        history_tokens=round(size.total * scale) - instructions - results,
        tool_result_tokens=results,
        output_tokens=tokens.output,
        cached_tokens=tokens.cached,
        cost_usd=cost_usd(endpoint, tokens),
    )
    if isinstance(answer, Failed):
        failure = answer.failure
        row = row.but(error_class=failure.error_class, error=failure.message, retry_after_s=failure.retry_after_s)
    elif isinstance(answer, Degenerated):
        row = row.but(error=f"its {answer.where} repeated {answer.excerpt!r}")
    if isinstance(answer, Failed) and not response.chars and tokens.input is None:
        return row, Usage(model_requests=1)  # Refused outright, so nothing was billed.

    # A budget must not be escaped by a provider that reports no usage, or by a stream that we cut.
    billed = Tokens(
        size.total if tokens.input is None else tokens.input,
        response.chars // sizing.CHARS_PER_TOKEN if tokens.output is None else tokens.output,
        tokens.cached,
    )
    spent = Usage(
        model_requests=1,
        input_tokens=tokens.input or 0,
        output_tokens=tokens.output or 0,
        cached_tokens=tokens.cached or 0,
        cost_usd=cost_usd(endpoint, billed) if row.cost_usd is None else row.cost_usd,
    )
    return row, spent.but(estimated_tokens=(billed.input or 0) + (billed.output or 0) - spent.total_tokens)


@contextmanager
def request_span(endpoint: Endpoint, view: Turn) -> Iterator[Callable[[RequestRow], None]]:
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": endpoint.provider_name,
        "gen_ai.request.model": endpoint.model_name,
        "gen_ai.agent.name": view.agent,
        "gen_ai.conversation.id": view.conversation_id,
    }
    with span(f"chat {endpoint.model_name}", attributes) as add:
        yield lambda row: add(
            {
                "gen_ai.usage.input_tokens": row.input_tokens,
                "gen_ai.usage.output_tokens": row.output_tokens,
                "gen_ai.response.finish_reasons": row.finish_reason and [row.finish_reason],
                "error.type": row.error_class and row.error_class.value,
            }
        )


def report_open_breakers(count: int) -> None:
    activity.metric_meter().create_gauge("headway_open_breakers", "Circuit breakers that are not closed").set(count)
