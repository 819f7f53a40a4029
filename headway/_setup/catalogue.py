"""Looks a model up in genai-prices, which knows prices and windows."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from headway._setup.config import Config
from headway._setup.endpoint import Endpoint
from headway._setup.predefined import PREDEFINED
from headway._types.errors import UsageError

_CATALOGUE_IDS = {"gemini": "google", "vertex": "google", "xai": "x-ai", "bedrock": "aws"}


@dataclass(frozen=True)
class _Listing:
    """Where to look for a model in the catalogue: under a provider's id if it has one, or else under its address."""

    model: str
    provider_id: str | None
    base_url: str


def from_catalogue(endpoint: Endpoint, **usage: int | None) -> Any:
    """Gives genai-prices' calculation for some usage, or None if it does not know the model."""
    listing = _listing_of(endpoint)
    return _calculate(listing, **usage) if listing else None


def windows_of(config: Config, model: str) -> tuple[int | None, int | None]:
    """Gives the model's configured window, and the catalogue's if none is configured."""
    table = config.models.get(model)
    configured = table.context_tokens if table else None
    return configured, None if configured else listed_window(config, model)


def listed_window(config: Config, model: str) -> int | None:
    """Gives the model's context window in the catalogue, or None if it is not listed."""
    try:
        listing = _listing_of(config.endpoint(model))
    except UsageError:  # This process does not know the model, which a request to it will report.
        return None
    return _window_of(listing) if listing else None


@lru_cache(maxsize=1024)  # Every request needs its model's window, and the catalogue is searched by pattern.
def _window_of(listing: _Listing) -> int | None:
    calculation = _calculate(listing)
    return calculation.model.context_window if calculation else None


def _listing_of(endpoint: Endpoint) -> _Listing | None:
    """Gives None for a local model, which the catalogue cannot know."""
    name = endpoint.provider_name
    is_hosted = bool(PREDEFINED.get(name, {}).keys() & {"api_key_env", "auth"})
    provider_id = _CATALOGUE_IDS.get(name, name) if is_hosted else None
    if endpoint.is_on_bedrock or endpoint.is_on_vertex:
        provider_id = "aws" if endpoint.is_on_bedrock else "google"
    if endpoint.provider.local and not provider_id:
        return None
    return _Listing(endpoint.model_name, provider_id, endpoint.provider.base_url)


def _calculate(listing: _Listing, **usage: int | None) -> Any:
    import genai_prices  # Slow to import, and of no use for a local model.

    used = genai_prices.Usage(**usage)
    try:
        if listing.provider_id:
            return genai_prices.calc_price(used, listing.model, provider_id=listing.provider_id)
        return genai_prices.calc_price(used, listing.model, provider_api_url=listing.base_url)
    except (LookupError, ValueError):  # The catalogue does not list the provider or the model.
        return None
