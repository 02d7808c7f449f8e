"""`config.toml` on its way into a backup, and out of one. Its comments and layout are kept."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit

from harness.host.config import SECRET_KEYS, Key, leaves

# An address with a password or a query, or an argument such as --api-key.
_HOLDS_KEY = re.compile(
    r"(\w+://)?[^/\s]*:[^/\s]*@|\w+://\S*\?\S*=|--[\w-]*(key|token|secret|password)\b"
)
_COMMENTED_OUT = re.compile(rf"#.*\b({'|'.join(SECRET_KEYS)})\s*=.*")


def without_secrets(text: str) -> tuple[str, list[str]]:
    """The text, and the dotted keys that were taken out. Raises `ValueError` if it is no TOML."""
    document, keys = tomlkit.parse(text), []
    for key, _ in _secrets(text):
        del _table(document, key)[key[-1]]
        keys.append(".".join(key))
    lines = tomlkit.dumps(document).splitlines(keepends=True)
    return "".join(line for line in lines if not _COMMENTED_OUT.match(line.lstrip())), keys


def settled(text: str, old_home: str, home: str, present: str) -> str:
    """The text with paths that lead into this home, and with the secrets of its `present` config."""
    document = tomlkit.parse(text)
    for key, value in leaves(document.unwrap()):
        if isinstance(value, str) and re.match(rf"{re.escape(old_home)}[/\\]", value):
            inner = value.removeprefix(old_home).replace("\\", "/").lstrip("/")
            _table(document, key)[key[-1]] = str(Path(home, inner))
    with suppress(ValueError):
        for key, value in _secrets(present):
            with suppress(KeyError):
                _table(document, key).setdefault(key[-1], value)
    return tomlkit.dumps(document)


def _secrets(text: str) -> Iterator[tuple[Key, Any]]:
    for key, value in leaves(tomlkit.parse(text).unwrap()):
        items = value if isinstance(value, list) else [value]
        if (
            key[-1] in SECRET_KEYS
            or (key[-1] == "env" and "=" in str(value))
            or not {"env", "headers"}.isdisjoint(key[1:-1])
            or any(_HOLDS_KEY.match(str(each).strip()) for each in items)
        ):
            yield key, value


def _table(document: Any, key: Key) -> Any:
    for part in key[:-1]:
        document = document[part]
    return document
