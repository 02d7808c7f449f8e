"""Prints what genai-prices knows of a model, as JSON: `python prices.py NAME [PROVIDER]`.

It runs as a child, because the library would cost the agent 19 MB for good.
"""

import json
import sys
from datetime import UTC, datetime, timedelta
from typing import Any

from genai_prices import Usage, calc_price

SAMPLE = 10_000
KINDS = {
    "input": Usage(input_tokens=SAMPLE),
    "output": Usage(output_tokens=SAMPLE),
    "cached": Usage(input_tokens=SAMPLE, cache_read_tokens=SAMPLE),
    "caching": Usage(input_tokens=SAMPLE, cache_write_tokens=SAMPLE),
}


def look_up(name: str, provider: str | None = None) -> dict[str, Any]:
    # Some vendors charge by the hour of the week. A cap should reckon with the dearest.
    times = [datetime.now(UTC) + timedelta(hours=hours) for hours in range(0, 7 * 24, 5)]
    price = {}
    try:
        for kind, usage in KINDS.items():
            quotes = [
                calc_price(usage, name, provider_id=provider, genai_request_timestamp=time)
                for time in times
            ]
            price[kind] = float(max(quote.total_price for quote in quotes) * 1_000_000 / SAMPLE)
    except LookupError:
        return {}
    # For Gemini the list gives only the surcharge.
    price["caching"] = max(price["caching"], price["input"])
    return {"price": price if price["input"] else None, "window": quotes[0].model.context_window}


if __name__ == "__main__":
    print(json.dumps(look_up(*sys.argv[1:])))
