"""The tools that search the web and read what is there."""

import asyncio
import mimetypes
import tempfile
from pathlib import Path

import aiohttp
from yarl import URL

from harness.agent.messages import Outside
from harness.agent.tools import Context, Result, Tool
from harness.agent.web_search import WebSearch
from harness.host import paths
from harness.host.errors import Problem, describe
from harness.host.network import chunks
from harness.host.offload import Offload
from pa.addresses import Addresses, require_visit
from pa.files import Files
from pa.hub import Hub

LARGEST, SECONDS = 30 << 20, 60
LONGEST = 300_000
"""Characters that are stored; the model pages through them."""
HEADERS = {
    "User-Agent": "Mozilla/5.0 (compatible; pa)",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
}


class Fetcher:
    def __init__(self, hub: Hub, files: Files) -> None:
        self._hub, self._files = hub, files
        self._addresses, self._offload = Addresses.of(hub), Offload()

    async def web_fetch(self, context: Context, url: str) -> Outside | Result:
        """Read a web page or PDF. Copy links exactly."""
        address = require_visit(self._hub.policy, context, url)
        try:
            with tempfile.TemporaryDirectory() as folder:
                async with asyncio.timeout(SECONDS):
                    response, path = await self._download(address, Path(folder))
                text = await self._read(response, path)
        except (Problem, aiohttp.ClientError, OSError, ValueError) as error:
            # After a redirect, even the name of the host is someone else's text.
            return Result("Error: not read.", (Outside(url, describe(error)),), error=True)
        if len(text) > LONGEST:
            text = f"{text[:LONGEST]}\n[Cut after {LONGEST} of {len(text)} characters.]"
        return Outside(str(response.url), text, foreign=True)

    async def _download(self, url: URL, folder: Path) -> tuple[aiohttp.ClientResponse, Path]:
        async with self._addresses.get(self._hub.http, url, HEADERS) as response:
            if not response.ok:
                raise Problem(f"HTTP {response.status}. Try another source, or the browser.")
            given = response.content_disposition
            name = (given and given.filename) or response.url.name
            suffix = mimetypes.guess_extension(response.content_type) or ""
            if suffix in self._files.readers and self._suffix(name) is None:
                name = f"{name or 'file'}{suffix}"
            path, file = paths.create(folder, "", name)
            with file:
                async for chunk in chunks(response, LARGEST):
                    file.write(chunk)
            return response, path

    async def _read(self, response: aiohttp.ClientResponse, path: Path) -> str:
        kind = response.content_type
        # A page may well be called report.pdf, as on a code host or behind a login.
        if "html" not in kind and (suffix := self._suffix(path.name)):
            return await self._files.readers[suffix](path)
        if kind.startswith("text/") or kind.endswith(("json", "xml", "javascript")):
            arguments = (str(path), str(response.url), response.charset, "html" in kind)
            return str(await self._offload("pa.web.page:read", *arguments))
        saved = await asyncio.to_thread(
            lambda: paths.save(self._files.workspace, "downloads", path.name, path.read_bytes())
        )
        return f"[A file of type {kind}, saved as {self._files.show(saved)}.]"

    def _suffix(self, name: str) -> str | None:
        """The suffix, if there is a reader for it."""
        suffix = Path(name).suffix.lower()
        return suffix if suffix in self._files.readers else None


def install(hub: Hub, files: Files) -> None:
    hub.tools.add(WebSearch(hub).tool, Tool.of(Fetcher(hub, files).web_fetch, reads=True))
