"""Keeps known secret values out of text."""

import base64
import html
import json
from urllib.parse import quote, quote_plus

# Hiding anything shorter would mangle ordinary text, and give the value away by doing so.
SHORTEST = 4


class Secrets:
    def __init__(self) -> None:
        self._labels: dict[str, str] = {}

    def add(self, name: str, value: str) -> None:
        """Hide `value` from now on, also in the encodings that pages and programs echo it in."""
        if len(value) < SHORTEST:
            return
        forms = (
            value,
            quote(value, safe=""),
            quote_plus(value),
            html.escape(value),
            json.dumps(value)[1:-1],
            base64.b64encode(value.encode()).decode().rstrip("="),
        )
        labels = self._labels | dict.fromkeys(forms, f"[secret:{name}]")
        # Longest first, or a secret that contains another would be left half visible.
        self._labels = dict(sorted(labels.items(), key=lambda pair: -len(pair[0])))

    def scrub(self, text: str) -> str:
        for form, label in self._labels.items():
            text = text.replace(form, label)
        return text
