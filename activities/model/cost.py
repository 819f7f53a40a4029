"""Works out what a request cost. An unknown cost is None, never zero."""

from headway._setup.catalogue import from_catalogue
from headway._setup.endpoint import Endpoint
from headway._setup.providers import Price
from headway._types.completion import Tokens

# Times the price of input. A provider that reports what it wrote to its cache charges for that.
_CACHE_WRITE_PREMIUM = 1.25
_HOUR_CACHE_WRITE_PREMIUM = 2


def cost_usd(endpoint: Endpoint, tokens: Tokens) -> float | None:
    """Uses the configured price if there is one, then the cost that the provider reported, then the catalogue."""
    price = endpoint.model.price
    if tokens.input is None or tokens.output is None or (tokens.cost_usd is not None and not price):
        return tokens.cost_usd
    cached = min(tokens.cached or 0, tokens.input)
    written = min(tokens.cache_written or 0, tokens.input - cached)
    is_for_an_hour = endpoint.model.cache == "1h" and "claude" in endpoint.model_name  # A gateway may not say so.
    for_an_hour = min(tokens.cache_written_for_an_hour or (written if is_for_an_hour else 0), written)
    if price:
        writing = (
            (written - for_an_hour) * _CACHE_WRITE_PREMIUM + for_an_hour * _HOUR_CACHE_WRITE_PREMIUM
        ) * price.input
        parts = (
            (tokens.input - cached - written) * price.input,
            cached * (price.input if price.cached_input is None else price.cached_input),
            writing if price.cache_write is None else written * price.cache_write,
            tokens.output * price.output,
        )
        return sum(parts) / 1e6 + _fees(endpoint, tokens, price)
    calculation = from_catalogue(
        endpoint,
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=cached,
        cache_write_tokens=written or None,
        cache_write_1h_tokens=for_an_hour or None,
        **_searches(tokens),
    )
    return calculation and float(calculation.total_price)


def _fees(endpoint: Endpoint, tokens: Tokens, price: Price) -> float:
    """Gives the fees for the provider's own tools, as far as they are known."""
    searches = _searches(tokens)
    configured = 0.0 if price.web_search is None else searches.pop("web_searches", 0) * price.web_search / 1000
    calculation = from_catalogue(endpoint, **searches) if searches else None
    return configured + (float(calculation.total_price) if calculation else 0)


def _searches(tokens: Tokens) -> dict[str, int]:
    counts = {"web_searches": tokens.web_searches, "storage_searches": tokens.file_searches}
    return {name: count for name, count in counts.items() if count}
