"""What a request cost. Unknown is None, never zero."""

from headway._setup.providers import PREDEFINED, Endpoint
from headway._types.completion import Tokens

_CATALOGUE_IDS = {"gemini": "google", "xai": "x-ai"}


def cost_usd(endpoint: Endpoint, tokens: Tokens) -> float | None:
    if tokens.input is None or tokens.output is None:
        return None
    cached = min(tokens.cached or 0, tokens.input)
    if price := endpoint.model.price:
        cached_price = price.input if price.cached_input is None else price.cached_input
        return ((tokens.input - cached) * price.input + cached * cached_price + tokens.output * price.output) / 1e6
    name = endpoint.provider_name
    predefined = name in PREDEFINED and name != "ollama"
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
            found = genai_prices.calc_price(usage, endpoint.model_name, provider_id=_CATALOGUE_IDS.get(name, name))
        else:
            found = genai_prices.calc_price(usage, endpoint.model_name, provider_api_url=endpoint.provider.base_url)
    except (LookupError, ValueError):
        return None
    return float(found.total_price)
