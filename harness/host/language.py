"""Fixed messages in English and Chinese. Each is defined beside the code that says it."""

import locale
import os
from typing import Literal, NamedTuple

Language = Literal["en", "zh"]

_language: Language = "en"


def speak(language: Language) -> None:
    """Choose the language of this process."""
    global _language
    _language = language


def system_language() -> Language:
    name = os.environ.get("LC_ALL") or os.environ.get("LANG") or locale.getlocale()[0] or ""
    return "zh" if name.lower().startswith(("zh", "chinese")) else "en"


def spoken() -> Language:
    return _language


class Text(NamedTuple):
    """A message with `str.format` fields: `SAVED(name=name)`."""

    en: str
    zh: str

    def __call__(self, **values: object) -> str:
        return (self.zh if _language == "zh" else self.en).format(**values)
