"""How a watch looks at a command, a page or this machine, without the model."""

import asyncio
import os
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import aiohttp

from harness.host import processes, system
from harness.host.errors import Problem, describe
from harness.host.language import Text
from harness.host.network import TooLarge, chunks
from pa.addresses import Addresses, parse
from pa.hub import Hub
from pa.schedules.jobs import Command, Page, Server
from pa.shell import Shell

LARGEST = 10 << 20
SECONDS = 30
EASES = 0.95
"""A figure that was too high must fall this far below its limit, or it would alarm on and off."""

UNAPPROVED = Text(
    "its command, or what can steer it, is no longer what you approved. Ask me to set it up again",
    "它的命令或能影响命令的文件已不同于你批准时的样子，请让我重新设置",
)


class Unreachable(Problem):
    """The message may hold the site's own words."""


class Lapsed(Problem):
    """The approval no longer holds, so trying again is no use."""


class Sight(NamedTuple):
    text: str
    faults: tuple[str, ...] = ()
    """A lasting name for each thing that is wrong."""


class Download(NamedTuple):
    data: bytes
    kind: str
    charset: str | None


class Probes:
    def __init__(self, hub: Hub, shell: Shell) -> None:
        self._hub, self._shell, self._addresses = hub, shell, Addresses.of(hub)

    async def look(
        self, probe: Command | Page | Server, changes: bool, faults: Collection[str] = ()
    ) -> Sight:
        """Raises `Problem` only if the rules forbid the look."""
        match probe:
            case Command():
                return await self._command(probe)
            case Page():
                return await self._page(probe, changes)
            case Server():
                return await self._server(probe, faults)

    async def download(self, address: str) -> Download:
        try:
            async with (
                asyncio.timeout(SECONDS),
                self._addresses.get(self._hub.http, parse(address)) as response,
            ):
                if response.status >= 400:
                    raise Unreachable(f"HTTP {response.status}")
                data = b"".join([chunk async for chunk in chunks(response, LARGEST)])
                return Download(data, response.content_type, response.charset)
        except (aiohttp.ClientError, OSError, TooLarge) as error:
            raise Unreachable(describe(error)) from None

    async def _command(self, probe: Command) -> Sight:
        permit = await self._shell.permit(probe.line, probe.access)
        if permit and permit.fingerprint != probe.approved:
            raise Lapsed(UNAPPROVED())
        finished = await self._shell.run(probe.line, probe.access)
        if not (finished.code or finished.exceeded):
            return Sight(finished.output)
        verdict = f"Over its {finished.exceeded} limit" if finished.exceeded else "Failed"
        return Sight(f"{verdict}, exit code {finished.code}.\n{finished.output}", ("command",))

    async def _page(self, probe: Page, changes: bool) -> Sight:
        try:
            page = await self.download(probe.address)
        except Unreachable as error:
            return Sight(str(error), ("address",))
        return Sight(await asyncio.to_thread(_words, page) if changes else "It answers.")

    async def _server(self, probe: Server, before: Collection[str]) -> Sight:
        lines, faults = [], []
        for name, used in (await asyncio.to_thread(_usage, self._hub.home)).items():
            lines.append(f"{name}: {used:.0f}%")
            limit = 200 if name == "load" else probe.percent
            if used >= limit * (EASES if name in before else 1):
                faults.append(name)
        for name in probe.services:
            argv, env = system.service_check_argv(name), system.environment()
            finished = await processes.run(argv, cwd=self._hub.home, env=env, seconds=SECONDS)
            state = f"NOT running. {finished.output.strip()}" if finished.code else "running"
            lines.append(f"service {name}: {state}")
            faults += [f"service {name}"] * bool(finished.code)
        return Sight("\n".join(lines), tuple(faults))


def difference(old: str, new: str) -> str:
    """The lines that went and came, each under the line before it. A new order is no change.

    A true diff would take seconds on a long table.
    """
    shown = []
    for sign, text, other in (("-", old, new), ("+", new, old)):
        spare, above = Counter(other.splitlines()), ""
        for line in text.splitlines():
            spare[line] -= 1
            if spare[line] < 0:
                shown += [above, f"{sign}{line}"]
            above = "" if spare[line] < 0 else f" {line[:100]}"
    return "\n".join(filter(None, shown))


def _words(page: Download) -> str:
    """What a reader sees: scripts and links differ at each visit."""
    from bs4 import BeautifulSoup

    if "html" not in page.kind:
        return page.data.decode(errors="replace")
    soup = BeautifulSoup(page.data, "lxml", from_encoding=page.charset)
    return re.sub(r"[^\S\n]+", " ", soup.get_text("\n", strip=True))


def _usage(home: Path) -> dict[str, float]:
    """In percent. Load is that of the last five minutes, for each processor."""
    import psutil

    usage = {
        "memory": psutil.virtual_memory().percent,
        "load": 100 * psutil.getloadavg()[1] / (psutil.cpu_count() or 1),
    }
    # An image or a disc is always full. In a container, the home's disk is in no list.
    disks = {
        part.device: Path(part.mountpoint)
        for part in reversed(psutil.disk_partitions())
        if "rw" in part.opts.split(",")
    }
    folders = {path.stat().st_dev: path for path in (home, *disks.values()) if os.path.isdir(path)}
    return usage | {
        f"disk {path}": psutil.disk_usage(str(path)).percent for path in folders.values()
    }
