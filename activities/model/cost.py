"""Works out what a request cost. An unknown cost is None, never zero."""

from headway._setup.providers import PREDEFINED, Endpoint
from headway._types.completion import Tokens

_CATALOGUE_IDS = {"gemini": "google", "xai": "x-ai", "bedrock": "aws"}
_CACHE_WRITE_PREMIUM = 1.25


def cost_usd(endpoint: Endpoint, tokens: Tokens) -> float | None:
    """Uses the configured price if there is one, then the cost that the provider reported, then the catalogue."""
    price = endpoint.model.price
    if tokens.input is None or tokens.output is None or (tokens.cost_usd is not None and not price):
        return tokens.cost_usd
    cached = min(tokens.cached or 0, tokens.input)
    if price:
        written = min(tokens.cache_written or 0, tokens.input - cached)
        premium = _CACHE_WRITE_PREMIUM if endpoint.dialect == "anthropic" or "claude" in endpoint.model_name else 1
        parts = (
            (tokens.input - cached - written) * price.input,
            cached * (price.input if price.cached_input is None else price.cached_input),
            written * (price.input * premium if price.cache_write is None else price.cache_write),
            tokens.output * price.output,
        )
        return sum(parts) / 1e6
    name = endpoint.provider_name
    predefined = "api_key_env" in PREDEFINED.get(name, {})
    if endpoint.provider.local and not predefined:
        return None

    import genai_prices  # Slow to import, and of no use for a local model.

    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=cached,
        cache_write_tokens=tokens.cache_written,
    )
    try:
        if predefined:
            calculation = genai_prices.calc_price(
                usage, endpoint.model_name, provider_id=_CATALOGUE_IDS.get(name, name)
            )
        else:
            calculation = genai_prices.calc_price(
                usage, endpoint.model_name, provider_api_url=endpoint.provider.base_url
            )
    except (LookupError, ValueError):  # The catalogue cannot price this model, so the cost is unknown.
        return None
    return float(calculation.total_price)
