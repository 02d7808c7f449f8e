"""Keeps known secret values out of text."""

import base64
import html
import json
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus

from harness.host.errors import Problem

# Hiding anything shorter would mangle ordinary text, and give the value away by doing so.
SHORTEST = 4
DISTINCT = 10
"""From this length on, a form is known even in another case or broken by white space."""


RARE = 8
"""A shorter form, such as a PIN, turns up in large files by chance."""


class Secrets:
    def __init__(self) -> None:
        self._forms: dict[str, tuple[str, str]] = {}

    def add(self, name: str, value: str) -> None:
        """Hide `value` from now on, also in the encodings that pages and programs echo it in."""
        if len(value) < SHORTEST:
            return
        forms = self._forms | {form: (_bare(form), f"[secret:{name}]") for form in _forms(value)}
        # Longest first, or a secret that contains another would be left half visible.
        self._forms = dict(sorted(forms.items(), key=lambda pair: -len(pair[0])))

    def scrub(self, text: str) -> str:
        if not self._forms:
            return text
        squeezed = _bare(text)
        for form, (bare, label) in self._forms.items():
            if bare in squeezed:
                text = text.replace(form, label)
                if len(bare) >= DISTINCT:
                    text = re.sub(r"\s*".join(map(re.escape, bare)), label, text, flags=re.I)
        return text

    def refuse_in(self, name: str, data: bytes) -> None:
        """Raise `Problem` if a file that is about to go to others holds a secret."""
        if any(form.encode() in data for form in self._forms if len(form) >= RARE):
            raise Problem(f"{name} holds a stored secret, so it is not sent. Take that out first.")


def _bare(text: str) -> str:
    return "".join(text.split()).lower()


def _forms(value: str) -> Iterator[str]:
    yield from (value, quote(value), quote(value, safe=""), quote_plus(value), repr(value)[1:-1])
    yield from (html.escape(value), html.escape(value, quote=False))
    yield html.escape(value).replace("&#x27;", "&#39;")
    escaped = json.dumps(value)[1:-1]
    yield from (escaped, escaped.replace("/", "\\/"), json.dumps(value, ensure_ascii=False)[1:-1])
    data = value.encode()
    yield from (data.hex(), "\0".join(value))  # The second is UTF-16, read as if it were UTF-8.
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(data).decode().rstrip("=")
        # Inside a longer text it may begin at any byte of three, and its ends blend in.
        for before in range(3):
            whole = encode(bytes(before) + data).decode()
            middle = whole[(before * 8 + 5) // 6 : (before + len(data)) * 8 // 6]
            if len(middle) >= 8:
                yield middle
