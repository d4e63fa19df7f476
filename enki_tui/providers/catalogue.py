"""Prices and context windows: the user's own figures, else those that ship with genai-prices. Nothing is fetched.

The first look-up imports that package, which takes a third of a second: call these off the event loop.
"""

import contextlib
from typing import TYPE_CHECKING

from enki_tui.config.endpoints import Endpoint
from enki_tui.core.entries import Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


def window(endpoint: Endpoint) -> int | None:
    listed = _look_up(endpoint, Usage())
    return listed.model.context_window if listed else None


def input_tiers(endpoint: Endpoint) -> list[int]:
    """The counts of input tokens past which a whole request costs more."""
    listed = None if endpoint.model_settings.price else _look_up(endpoint, Usage())
    return [tier.start for tier in getattr(listed and listed.model_price.input_mtok, "tiers", ())]


def cost(endpoint: Endpoint, usage: Usage) -> float | None:
    """The cost in US dollars, or None if the price is not known."""
    if price := endpoint.model_settings.price:
        fresh = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
        read_rate = price.input if price.cached is None else price.cached
        write_rate = price.input if price.cache_write is None else price.cache_write
        cache = usage.cached_tokens * read_rate + usage.cache_write_tokens * write_rate
        return (fresh * price.input + cache + usage.output_tokens * price.output) / 1e6
    if endpoint.provider_settings.local:
        return 0
    if usage.cost_usd is not None:
        return usage.cost_usd
    listed = _look_up(endpoint, usage)
    if listed is None or (not listed.total_price and (usage.input_tokens or usage.output_tokens)):
        return None
    return float(listed.total_price)


def _look_up(endpoint: Endpoint, usage: Usage) -> "PriceCalculation | None":
    # A vendor's price and window do not apply to the same model on the user's own server.
    if endpoint.preset and not endpoint.preset.hosted:
        return None
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=max(usage.input_tokens, usage.cached_tokens + usage.cache_write_tokens),
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
    )
    with contextlib.suppress(LookupError, ValueError):
        return genai_prices.calc_price(counts, endpoint.model, provider_api_url=endpoint.base_url)
    with contextlib.suppress(LookupError, ValueError):
        # Only its own list knows Bedrock's names for models, also where a gateway is in between.
        is_bedrock = endpoint.cloud and endpoint.cloud.name == "bedrock"
        return genai_prices.calc_price(counts, endpoint.model, provider_id="aws" if is_bedrock else None)
    return None
