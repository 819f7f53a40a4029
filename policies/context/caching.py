"""Tells when a provider's prompt cache was lost, and why."""

from headway._types.completion import Tokens
from headway._types.prompt import Exchange, files_of
from headway._types.records import CacheState, Reply
from headway._types.text import digest
from headway.policies.context.compaction import MeasuredPrompt

_LEAST_CACHED_TOKENS = 1024  # Providers cache no shorter prompt.
_LOST_BELOW = 0.8  # The share of the last request that a healthy one reads back. Caches work in blocks.


def state_after(measured: MeasuredPrompt, tokens: Tokens, now: float) -> CacheState | None:
    """Gives what to store with the reply, or None if no cache can be seen."""
    before = _last_reply(measured)
    was_in_use = bool(before and before.cache and before.cache.in_use)
    if (tokens.cached is None and not was_in_use) or (tokens.input or 0) < _LEAST_CACHED_TOKENS:
        return None
    prompt = measured.prompt
    summary = measured.context.summary
    return CacheState(
        instructions=digest(prompt.instructions, length=8),
        tools=digest(*(tool.model_dump_json() for tool in prompt.tools), length=8),
        summary=digest(summary.model_dump_json(), length=8) if summary else "",
        files=len(prompt.files),
        at=round(now),
        in_use=was_in_use or bool(tokens.cached or tokens.cache_written),
    )


def why_lost(measured: MeasuredPrompt, model: str, tokens: Tokens, state: CacheState, kept_seconds: int) -> str | None:
    """Gives None if the request read what the one before had cached, or if nothing was cached."""
    reply = _last_reply(measured)
    before = reply.cache if reply else None
    if not (reply and before and before.in_use and reply.input_tokens and tokens.input):
        return None
    if (tokens.cached or 0) >= _LOST_BELOW * min(reply.input_tokens, tokens.input):
        return None
    idle_seconds = state.at - before.at
    causes = {
        f"the model changed from {reply.model}": reply.model != model,
        "the tools changed": state.tools != before.tools,
        "the instructions changed": state.instructions != before.instructions,
        "the context was compacted": state.summary != before.summary,
        "older files were left out": _files_before(reply, measured) != before.files,
        f"{idle_seconds / 60:.0f} minutes had passed since the last request": idle_seconds > kept_seconds,
    }
    return next((cause for cause, holds in causes.items() if holds), "the provider dropped it, though nothing changed")


def _last_reply(measured: MeasuredPrompt) -> Reply | None:
    return next((item.reply for item in reversed(measured.prompt.items) if isinstance(item, Exchange)), None)


def _files_before(reply: Reply, measured: MeasuredPrompt) -> int:
    count = 0
    for item in measured.prompt.items:
        if isinstance(item, Exchange) and item.reply is reply:
            break
        count += len(files_of(item))
    return count
