"""Looks a model up in genai-prices, which knows prices and windows."""

from typing import Any

from headway._setup.config import Config
from headway._setup.endpoint import Endpoint
from headway._setup.predefined import PREDEFINED
from headway._types.errors import UsageError

_CATALOGUE_IDS = {"gemini": "google", "vertex": "google", "xai": "x-ai", "bedrock": "aws"}


def from_catalogue(endpoint: Endpoint, **usage: int | None) -> Any:
    """Gives genai-prices' calculation for some usage, or None if it does not know the model."""
    name = endpoint.provider_name
    is_hosted = bool(PREDEFINED.get(name, {}).keys() & {"api_key_env", "auth"})
    provider_id = _CATALOGUE_IDS.get(name, name) if is_hosted else None
    if endpoint.is_on_bedrock or endpoint.is_on_vertex:
        provider_id = "aws" if endpoint.is_on_bedrock else "google"
    if endpoint.provider.local and not provider_id:
        return None

    import genai_prices  # Slow to import, and of no use for a local model.

    used = genai_prices.Usage(**usage)
    try:
        if provider_id:
            return genai_prices.calc_price(used, endpoint.model_name, provider_id=provider_id)
        return genai_prices.calc_price(used, endpoint.model_name, provider_api_url=endpoint.provider.base_url)
    except (LookupError, ValueError):
        return None


def windows_of(config: Config, model: str) -> tuple[int | None, int | None]:
    """Gives the model's configured window, and the catalogue's if none is configured."""
    table = config.models.get(model)
    configured = table.context_tokens if table else None
    return configured, None if configured else listed_window(config, model)


def listed_window(config: Config, model: str) -> int | None:
    try:
        calculation = from_catalogue(config.endpoint(model))
    except UsageError:  # This process does not know the model, which a request to it will report.
        return None
    return calculation.model.context_window if calculation else None
