"""What one agent's process stands on, and how it starts and stops."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Struct

from harness.host.config import Config
from harness.host.database import Database
from harness.host.health import Health
from harness.host.language import Language, Text, speak, system_language
from harness.host.network import Http
from harness.host.system import limit_hoarding
from harness.host.tasks import Tasks, keep_running

NO_ZONE = Text(
    "is not a time zone. Use a name such as Asia/Shanghai.",
    "不是有效的时区。请写成 Asia/Shanghai 这样的名称。",
)


class LocaleConfig(Struct, frozen=True):
    language: Literal["auto", "en", "zh"] = "auto"
    """The language of fixed messages. `auto` follows the Telegram app, else the system."""
    timezone: str = ""
    """The owner's time zone, such as `Asia/Shanghai`. The default is this machine's."""


class Runtime:
    """Building one starts nothing, so a short command can use it as well as a daemon."""

    def __init__(self, home: Path, name: str, environ: Mapping[str, str] = os.environ) -> None:
        speak(system_language())
        self.home = home
        self.config = Config(home, name, environ)
        self.locale = self.config.section("locale", LocaleConfig)
        self.zone = self._find_zone()
        self.secrets = self.config.secrets
        self.db = Database(home / f"{name}.db")
        self.http = Http()
        self.health = Health()
        self.tasks = Tasks()
        self.closers: list[Callable[[], Awaitable[object]]] = []
        """Awaited at shutdown, last first, once all background work has ended."""
        self._services: dict[str, Callable[[], Awaitable[object]]] = {}
        self._stopping = asyncio.Event()
        self.adopt_language(self.db.get("language") or system_language())

    def adopt_language(self, language: Language) -> None:
        """Speak the language that the owner was seen to use, unless the config names one."""
        speak(language if self.locale.language == "auto" else self.locale.language)

    def local(self, timestamp: float) -> datetime:
        return datetime.fromtimestamp(timestamp, self.zone)

    def service(self, name: str, work: Callable[[], Awaitable[object]]) -> None:
        """Work that runs while the daemon does. If it raises, it is started again."""
        self._services[name] = work

    def start(self) -> None:
        for name, work in self._services.items():
            self.tasks.spawn(keep_running(name, work, self.health.failed))

    def stop(self) -> None:
        self._stopping.set()

    async def serve(self) -> None:
        """Run the services until a signal or `stop`."""
        limit_hoarding()
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(self.stop))
        self.start()
        await self._stopping.wait()

    async def close(self) -> None:
        await self.tasks.close()
        for closer in reversed(self.closers):
            await closer()
        await self.http.close()
        self.db.close()

    def _find_zone(self) -> ZoneInfo:
        try:
            if self.locale.timezone:
                return ZoneInfo(self.locale.timezone)
            import tzlocal

            return tzlocal.get_localzone()
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise self.config.problem("locale.timezone", NO_ZONE()) from None
