"""List prices, from the copy of genai-prices that is installed. Nothing is downloaded."""

import re
from contextlib import suppress
from functools import cache
from typing import Any

from judge.spend.costs import Usage

Prices = tuple[float, ...]
"""Dollars for a million input, cached and output tokens."""


def listed_bill(model: str, address: str, usage: Usage) -> float | None:
    """The dollars for one call; None if the model is not listed."""
    import genai_prices  # It takes a quarter of a second.

    tokens = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cached,
        cache_write_tokens=usage.cache_writes,
    )
    model, context = model.removeprefix("models/"), {"service_tier": usage.tier}
    # The provider at that address, or for a proxy the model's maker: `litellm` reads "openai/gpt-5.2" too.
    sellers: list[dict[str, Any]] = [{"provider_api_url": address}, {"provider_id": "litellm"}]
    if ".azure." in address and usage.tier in ("flex", "priority"):
        sellers.reverse()  # The list has the tiers' prices only under OpenAI.
    for seller in sellers:
        with suppress(LookupError):
            return float(genai_prices.calc_price(tokens, model, price_context=context, **seller).total_price)
    return None


@cache
def listed_prices(model: str, address: str, tier: str) -> Prices | None:
    """For a projection, which has too many calls to look each one up."""
    samples = Usage(1000, 0, tier=tier), Usage(1000, 0, cached=1000, tier=tier), Usage(0, 1000, tier=tier)
    bills = [listed_bill(model, address, usage) for usage in samples]
    return None if None in bills else tuple(round(1000 * (bill or 0), 9) for bill in bills)


def gpt_version(model: str) -> tuple[int, int]:
    """(5, 2) for gpt-5.2 and its variants; (0, 0) for other families. Azure spells 3.5 as 35."""
    found = re.search(r"\bgpt-(\d)(?:\.(\d+))?(?!\d)", model)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)
