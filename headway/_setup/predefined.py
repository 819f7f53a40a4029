"""The providers that need no table in the configuration."""

import os
from collections.abc import Mapping
from typing import Any

LOCAL_SERVERS = ("ollama", "vllm", "llamacpp", "lmstudio")
UNKNOWN_PROJECT = "GOOGLE_CLOUD_PROJECT"  # It stands in Vertex's address while that variable is unset.


def _hosted(base_url: str, api_key_env: str, **quirks: object) -> dict[str, object]:
    return {"base_url": base_url, "api_key_env": api_key_env, **quirks}


_SOURCES_OF_CREDENTIALS = ("api_key_env", "api_key_from", "auth")
_COMPLETION_TOKENS = "max_completion_tokens"

# A `[providers.NAME]` table of the same name amends one of these.
PREDEFINED: dict[str, dict[str, object]] = {
    "anthropic": _hosted("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", dialect="anthropic"),
    "openai": _hosted("https://api.openai.com/v1", "OPENAI_API_KEY", output_limit_field=_COMPLETION_TOKENS),
    "gemini": _hosted("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    "openrouter": _hosted("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "groq": _hosted("https://api.groq.com/openai/v1", "GROQ_API_KEY", reasoning="never"),
    "mistral": _hosted("https://api.mistral.ai/v1", "MISTRAL_API_KEY", reasoning="never", stream_usage=False),
    "deepseek": _hosted("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", reasoning="always"),
    "together": _hosted("https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    "xai": _hosted("https://api.x.ai/v1", "XAI_API_KEY"),
    "ollama": {"base_url": "http://localhost:11434/v1"},
    "vllm": {"base_url": "http://localhost:8000/v1"},
    "llamacpp": {"base_url": "http://localhost:8080/v1"},
    "lmstudio": {"base_url": "http://localhost:1234/v1"},
    "bedrock": _hosted("https://bedrock-mantle.{region}.api.aws/v1", "AWS_BEARER_TOKEN_BEDROCK"),
    "vertex": {"base_url": "https://{host}/v1beta1/projects/{project}/locations/{region}", "auth": "google"},
    # Each Azure resource has its own address, so this one is usable once `base_url` is given.
    "azure": {"api_key_env": "AZURE_OPENAI_API_KEY", "api_key_header": "api-key"}
    | {"output_limit_field": _COMPLETION_TOKENS},
}


def predefined(name: str, table: Mapping[str, Any]) -> dict[str, Any]:
    """A table, over the predefined provider of its name."""
    known = dict(PREDEFINED.get(name, {}))
    url = str(table.get("base_url", ""))
    if name == "bedrock":
        region = table.get("region") or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        known["base_url"] = str(known["base_url"]).format(region=region or "us-east-1")
        is_a_gateway = url and "amazonaws.com" not in url and ".api.aws" not in url
        if is_a_gateway and not os.environ.get(str(known["api_key_env"])):  # A gateway may need no key.
            del known["api_key_env"]
    if name == "vertex":
        known["base_url"] = _on_vertex(str(known["base_url"]), table.get("region"))
        # A table from before `vertex` was predefined names a gateway, or Vertex's chat completions.
        if url and ("/locations/" not in url or "/endpoints/" in url):
            del known["auth"]
    if any(table.get(source) for source in _SOURCES_OF_CREDENTIALS):
        known = {field: value for field, value in known.items() if field not in _SOURCES_OF_CREDENTIALS}
    return known | dict(table)


def _on_vertex(template: str, region: object) -> str:
    region = region or os.environ.get("GOOGLE_CLOUD_LOCATION", "").strip() or "global"
    if region == "global":
        host = "aiplatform.googleapis.com"
    elif region in ("us", "eu"):
        host = f"aiplatform.{region}.rep.googleapis.com"
    else:
        host = f"{region}-aiplatform.googleapis.com"
    project = os.environ.get("GOOGLE_CLOUD_PROJECT", "").strip() or UNKNOWN_PROJECT
    return template.format(host=host, project=project, region=region)
