"""Puts other people's text into a Markdown message so that it stays text."""

import re
import unicodedata

GLUE = "\ufdd0"
"""A noncharacter. Markdown sees no bold in `**注意：**这` unless a letter stands inside the stars."""


def glued(markdown: str) -> str:
    """With `GLUE` inside its bold marks, to be taken out again after parsing."""
    source = markdown.replace(GLUE, "\ufffd")
    return re.sub(r"\*\*(?![\s*])([^*\n]*[^\s*\\])\*\*", rf"**{GLUE}\1{GLUE}**", source)


def harmless(text: str) -> str:
    """Without the control characters by which outside text could redraw a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def escaped(text: str) -> str:
    """For use inside a line."""
    return re.sub(r"([\\`*_~|$\[\]<>#&=])", r"\\\1", " ".join(text.split()))


def unescaped(text: str) -> str:
    """Undoes `escaped`, for where no Markdown is rendered."""
    return re.sub(r"\\(.)", r"\1", text)


def fenced(text: str) -> str:
    """As a block. Characters that hide or reorder text are spelled out."""
    shown = "".join(
        ascii(char)[1:-1]
        if unicodedata.category(char) in ("Cc", "Cf", "Zl", "Zp") and char not in "\n\t"
        else char
        for char in text
    )
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", shown))])
    return f"{fence}\n{shown}\n{fence}"
