"""Rotating logs with secrets taken out."""

import logging
from logging.handlers import RotatingFileHandler
from pathlib import Path

from harness.host.secrets import Secrets


class _Scrubbed(logging.Formatter):
    def __init__(self, secrets: Secrets) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        self._secrets = secrets

    def format(self, record: logging.LogRecord) -> str:
        return self._secrets.scrub(super().format(record))


def start_logging(path: Path, secrets: Secrets, *, console: bool) -> None:
    path.parent.mkdir(exist_ok=True)
    handlers: list[logging.Handler] = [
        RotatingFileHandler(path, maxBytes=2 << 20, backupCount=3, encoding="utf-8")
    ]
    if console:
        handlers.append(logging.StreamHandler())
    for handler in handlers:
        handler.setFormatter(_Scrubbed(secrets))
    logging.basicConfig(level=logging.INFO, handlers=handlers, force=True)
    # These log every request, and Telegram's addresses hold the bot's token.
    for name in ("httpx", "httpcore", "websockets"):
        logging.getLogger(name).setLevel(logging.WARNING)
