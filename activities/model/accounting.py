"""Accounts for one request: its row in the store, its span and its metrics."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from temporalio import activity

from headway._setup.endpoint import Endpoint
from headway._telemetry.logs import log
from headway._telemetry.tracing import span
from headway._types.completion import Tokens
from headway._types.operations import Answer, Degenerated, Failed
from headway._types.prompt import Prompt
from headway._types.records import RequestRow
from headway._types.stored import StoredTurn
from headway._types.turn import Usage
from headway.activities.model.cost import cost_usd
from headway.activities.model.transport import ProviderResponse
from headway.policies.context import sizing

_REASONING_SETTINGS = ("reasoning_effort", "reasoning", "thinking")
# The GenAI conventions' names for providers, by the end of their hosts.
_PROVIDERS = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    "azure.com": "azure.ai.openai",
    "rep.googleapis.com": "gcp.vertex_ai",
    "api.aws": "aws.bedrock",
    "amazonaws.com": "aws.bedrock",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral_ai",
    "api.deepseek.com": "deepseek",
    "api.x.ai": "x_ai",
}
_PREDEFINED = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}

_warned_of_truncation: deque[str] = deque(maxlen=100)  # Models' names.


def account(
    row: RequestRow, endpoint: Endpoint, size: sizing.Size, response: ProviderResponse, answer: Answer
) -> tuple[RequestRow, Usage]:
    """Fills in the request's row, and works out the usage to charge to the turn."""
    tokens = response.tokens
    scale = (size.total if tokens.input is None else tokens.input) / max(size.total, 1)
    instructions = int(size.instructions * scale)
    results = int(size.results * scale)
    settings = map(endpoint.model.settings.get, _REASONING_SETTINGS)
    row = row.but(
        outcome=answer.kind,
        finish_reason=response.finish_reason,
        reasoning_setting=next(filter(None, settings), endpoint.model.reasoning_effort),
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
        return row, Usage(model_requests=1)  # The provider refused the request outright, so nothing was billed.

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
def request_span(endpoint: Endpoint, turn: StoredTurn) -> Iterator[Callable[[RequestRow, ProviderResponse], None]]:
    """Opens the request's span, and yields a function that adds the outcome to it."""
    address = urlsplit(endpoint.base_url)
    own_name = _PREDEFINED.get(endpoint.provider_name, endpoint.provider_name)
    host = address.hostname or ""
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": next((name for end, name in _PROVIDERS.items() if host.endswith(end)), own_name),
        "gen_ai.request.model": endpoint.model_name,
        "server.address": host,
        "server.port": address.port or (443 if address.scheme == "https" else 80),
    }
    with span(turn, f"chat {endpoint.model_name}", attributes) as add:
        yield lambda row, response: add(
            {
                "gen_ai.usage.input_tokens": row.input_tokens,
                "gen_ai.usage.output_tokens": row.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": row.cached_tokens,
                "gen_ai.response.id": response.labels.get("id"),
                "gen_ai.response.model": response.labels.get("model"),
                "gen_ai.response.finish_reasons": row.finish_reason and [row.finish_reason],
                "error.type": row.error_class and row.error_class.value,
            }
        )


def warn_if_truncated(endpoint: Endpoint, prompt: Prompt, size: sizing.Size, tokens: Tokens) -> None:
    """A local server may drop the start of a prompt that is too long for it, and say nothing."""
    if endpoint.name not in _warned_of_truncation and sizing.seems_truncated(prompt, size, tokens.input):
        _warned_of_truncation.append(endpoint.name)
        log.warning(
            f"{endpoint.name} counted {tokens.input} tokens in a request of about {size.total}, "
            "so its server may be cutting prompts short; raise the server's context length, "
            "and set the model's context_tokens to it"
        )


def report_open_breakers(count: int) -> None:
    activity.metric_meter().create_gauge("headway_open_breakers", "Circuit breakers that are not closed").set(count)
