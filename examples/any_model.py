"""Finds a model for the examples: one named in EXAMPLE_MODEL_URL, a provider whose key is set, or a local one."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import local_model

HOSTED = {
    "ANTHROPIC_API_KEY": "anthropic/claude-sonnet-4-5",
    "OPENAI_API_KEY": "openai/gpt-5",
    "GEMINI_API_KEY": "gemini/gemini-2.5-flash",
    "OPENROUTER_API_KEY": "openrouter/openai/gpt-5",
    "GROQ_API_KEY": "groq/llama-3.3-70b-versatile",
    "MISTRAL_API_KEY": "mistral/mistral-small-latest",
    "DEEPSEEK_API_KEY": "deepseek/deepseek-chat",
    "TOGETHER_API_KEY": "together/meta-llama/Llama-3.3-70B-Instruct-Turbo",
    "XAI_API_KEY": "xai/grok-4",
}


@contextmanager
def any_model() -> Iterator[tuple[list[str], dict[str, Any]]]:
    """Yields a chain, and the configuration that it needs."""
    url = os.environ.get("EXAMPLE_MODEL_URL")
    if not url and (chain := [model for variable, model in HOSTED.items() if os.environ.get(variable)]):
        yield chain, {}
        return
    if not url:
        print("No provider's key is set, so a small model runs on this machine. It is slow.", file=sys.stderr)
    with nullcontext(url) if url else local_model.serve() as base_url:
        settings = {"context_tokens": 4096, "settings": {"temperature": 0}}
        yield ["local/smollm2"], {"providers": {"local": {"base_url": base_url}}, "models": {"local/smollm2": settings}}
