"""A model's price and window: from the config, else looked up once and stored."""

import asyncio
import logging
import subprocess
import sys
import time
from pathlib import Path

import msgspec
from msgspec import Struct

from harness.agent.budget import Price
from harness.agent.providers.vendors import Endpoint
from harness.host import system
from harness.host.network import is_loopback
from harness.host.runtime import Runtime
from harness.host.timing import DAY

log = logging.getLogger(__name__)

FRESH = 7 * DAY
SCRIPT = Path(__file__).with_name("prices.py")


class Listing(Struct):
    price: Price | None = None
    window: int | None = None
    at: float = 0


class Catalogue:
    def __init__(self, runtime: Runtime) -> None:
        self._db, self._tasks = runtime.db, runtime.tasks

    def window(self, endpoint: Endpoint) -> int:
        return endpoint.window or self._stored(endpoint).window or endpoint.vendor.window

    async def price(self, endpoint: Endpoint) -> Price | None:
        if endpoint.price or endpoint.vendor.free:
            return endpoint.price or Price(0, 0)
        if not endpoint.provider and is_loopback(endpoint.host):
            return None  # A model on this machine does not cost what its maker charges.
        listing = self._stored(endpoint)
        if not listing.at:
            return (await self._refresh(endpoint)).price
        if time.time() - listing.at > FRESH:
            self._tasks.spawn(self._refresh(endpoint))
        return listing.price

    async def _refresh(self, endpoint: Endpoint) -> Listing:
        found = await asyncio.to_thread(_look_up, endpoint)
        listing = found or self._stored(endpoint)
        listing.at = time.time()
        self._db.set(f"listing:{endpoint.identity}", msgspec.to_builtins(listing))
        return listing

    def _stored(self, endpoint: Endpoint) -> Listing:
        return msgspec.convert(self._db.get(f"listing:{endpoint.identity}", {}), Listing)


def _look_up(endpoint: Endpoint) -> Listing | None:
    command = [sys.executable, "-P", str(SCRIPT), endpoint.name, *endpoint.vendor.prices.split()]
    try:
        done = subprocess.run(
            command, capture_output=True, check=True, timeout=60, env=system.environment()
        )
        return msgspec.json.decode(done.stdout, type=Listing)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        log.warning("could not look up the price of %s: %s", endpoint.name, error)
        return None
