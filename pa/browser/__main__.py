"""Starts the driver. Its imports and Playwright's server each take a while, so they overlap."""

import asyncio
import os
from importlib import import_module

from playwright.async_api import async_playwright


async def main() -> None:
    loading = asyncio.create_task(asyncio.to_thread(import_module, "pa.browser.driver"))
    async with async_playwright() as playwright:
        await (await loading).serve(playwright)
    os._exit(0)  # A thread may still be waiting for input.


if __name__ == "__main__":
    asyncio.run(main())
