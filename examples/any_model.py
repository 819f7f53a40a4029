"""Finds a model for the examples: one named in EXAMPLE_MODEL_URL, a provider whose key is set, or a local one."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import local_model

# The one place that names current models. Providers retire them, so a chain moves on from one that is gone.
HOSTED = {
    "ANTHROPIC_API_KEY": ["anthropic/claude-sonnet-5-5", "anthropic/claude-sonnet-5"],
    "OPENAI_API_KEY": ["openai/gpt-6-sol", "openai/gpt-6.1-sol"],
    "GEMINI_API_KEY": ["gemini/gemini-3.8-flash"],
    "OPENROUTER_API_KEY": ["openrouter/openai/gpt-6-sol"],
    "GROQ_API_KEY": ["groq/openai/gpt-oss-120b"],
    "MISTRAL_API_KEY": ["mistral/mistral-small-latest"],
    "DEEPSEEK_API_KEY": ["deepseek/deepseek-flash"],
    "XAI_API_KEY": ["xai/grok-4.7"],
}


def hosted_chain() -> list[str]:
    return [model for variable, models in HOSTED.items() if os.environ.get(variable) for model in models]


@contextmanager
def any_model(hosted: bool = True) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """Yields a chain, and the configuration that it needs."""
    url = os.environ.get("EXAMPLE_MODEL_URL")
    if hosted and not url and hosted_chain():
        yield hosted_chain(), {}
        return
    if not url:
        print("With no hosted model to ask, a small one runs on this machine. It is slow.", file=sys.stderr)
    with nullcontext(url) if url else local_model.serve() as base_url:
        settings = {"context_tokens": 4096, "settings": {"temperature": 0}}
        yield ["local/smollm2"], {"providers": {"local": {"base_url": base_url}}, "models": {"local/smollm2": settings}}
