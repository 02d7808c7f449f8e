"""Fixed messages in English and Chinese. Each is defined beside the code that says it."""

from typing import Literal, NamedTuple

Language = Literal["en", "zh"]

_language: Language = "en"


def speak(language: Language) -> None:
    """Choose the language of this process."""
    global _language
    _language = language


def spoken() -> Language:
    return _language


class Text(NamedTuple):
    """A message with `str.format` fields: `SAVED(name=name)`."""

    en: str
    zh: str

    def __call__(self, **values: object) -> str:
        return (self.zh if _language == "zh" else self.en).format(**values)
