"""Estimates a request's size in tokens, and the room that a model has for it."""

from dataclasses import dataclass

from headway._types.prompt import Exchange, Prompt, UserText, files_of
from headway._types.settings import Limits

# These two decide when to compact, if no window is configured. No request is ever held back on their account.
ASSUMED_WINDOW = 128_000  # For a model that the catalogue does not list.
LARGEST_DEFAULT_WINDOW = 200_000  # Past this, each step costs more, some providers raise the rate, and recall fades.
DEFAULT_RESERVE = 8192
SMALLEST_GUESS = 1024
CHARS_PER_TOKEN = 4
_FRAMING = 4  # The tokens that a chat template puts around each message, call and result.
_SMALLEST_WINDOW = 2048


@dataclass(frozen=True)
class Size:
    instructions: int
    history: int
    results: int

    @property
    def total(self) -> int:
        return self.instructions + self.history + self.results


@dataclass(frozen=True)
class TokenBudget:
    tokens: int  # For input.
    reserve: int
    compact_at: int
    refuse_at: int | None  # Known only for a configured window.
    is_known: bool = False  # The window is configured or learned, and not assumed.


def tokens(text: str) -> int:
    return (len(text) if text.isascii() else len(text.encode())) // CHARS_PER_TOKEN


def item_size(item: UserText | Exchange) -> tuple[int, int]:
    """Tokens of history, and of tool results."""
    files = sum(file.tokens for file in files_of(item))
    if isinstance(item, UserText):
        return tokens(item.text) + files + _FRAMING, 0
    calls = sum(tokens(f"{call.name}{call.written}") + _FRAMING for call in item.reply.calls)
    results = sum(tokens(output.text) + _FRAMING for output in item.results)
    return tokens(item.reply.text) + calls + _FRAMING, files + results


def size_of(prompt: Prompt) -> Size:
    fixed = tokens(prompt.instructions) + sum(tokens(tool.model_dump_json()) for tool in prompt.tools)
    sizes = [item_size(item) for item in prompt.items]
    return Size(fixed, sum(history for history, _ in sizes), sum(results for _, results in sizes))


def corrected(size: int, prompt: Prompt, model: str) -> int:
    """Anchors an estimate on what the provider counted for this model's last request."""
    replies = (item.reply for item in reversed(prompt.items) if isinstance(item, Exchange))
    last = next((reply for reply in replies if reply.model == model and reply.input_tokens and reply.size), None)
    if last is None or last.input_tokens is None:
        return size
    # A server that truncates in silence reports too few, so the correction downwards is limited.
    ratio = min(max(last.input_tokens / last.size, 0.75), 4)
    if size < last.size:
        return round(size * ratio)
    return round(max(last.input_tokens + (size - last.size) * ratio, size * 0.75))


def seems_truncated(prompt: Prompt, size: Size, counted: int | None) -> bool:
    """Says whether a server counted so few tokens that it has probably cut the prompt. Files' tokens vary too much."""
    if not counted or counted < _SMALLEST_WINDOW // 2:  # Some gateways report a placeholder.
        return False
    text_tokens = size.total - sum(file.tokens for file in prompt.files)
    return text_tokens > _SMALLEST_WINDOW and counted < text_tokens * 0.55


def token_budget(
    limits: Limits, model_window: int | None, learned: int | None = None, message: str = "", listed: int | None = None
) -> TokenBudget:
    """Gives the room for a request. The window may be configured, learned from an overflow, or in the catalogue."""

    def reserve_in(window: int) -> int:
        wanted = limits.reserve_for_output or limits.max_output_tokens
        return wanted if wanted and wanted < window else min(DEFAULT_RESERVE, window // 4)

    configured = min(filter(None, (limits.context_tokens, model_window)), default=None)
    assumed = min(listed, LARGEST_DEFAULT_WINDOW + tokens(message)) if listed else ASSUMED_WINDOW + tokens(message)
    window = min(filter(None, (configured, learned)), default=assumed)
    free = window - reserve_in(window)
    refuse_at = configured - reserve_in(configured) if configured else None
    return TokenBudget(
        free, reserve_in(window), int(free * limits.compact_ratio), refuse_at, bool(configured or learned)
    )


def taught_window(stated: int | None, estimate: int) -> int:
    return stated or max(int(estimate * 0.9), SMALLEST_GUESS)


def result_chars(limits: Limits, budget: TokenBudget) -> int:
    """Gives how much of one result a model is shown, which is at most a third of its room."""
    return max(200, min(limits.max_result_chars, budget.tokens * CHARS_PER_TOKEN // 3))
