"""What the tests of memory share."""

import json
import re

import pytest

from pa.memory import capability
from tests.standins.model import say

DISTIL, DIGEST, REFLECT = "You keep the long-term", "You write the journal", "You look back"


@pytest.fixture
async def open_memory(open_hub, monkeypatch):
    """Like `open_hub`, but gives the hub's `Memory` too."""
    made, init = [], capability.Memory.__init__
    monkeypatch.setattr(capability.Memory, "__init__", lambda *a: (init(*a), made.append(a[0]))[0])

    async def open_it(**settings):
        return await open_hub(**settings), made[-1]

    return open_it


@pytest.fixture
async def opened(open_memory):
    return await open_memory()


@pytest.fixture
def hub(opened):
    return opened[0]


@pytest.fixture
def memory(opened):
    return opened[1]


def asked(model, prompt):
    return [seen.last for seen in model.requests if seen.system.startswith(prompt)]


def distiller(*rules):
    """A model that distils by rules: (the owner's words, the item's text, the text it replaces).

    Its digest repeats all that it was shown.
    """

    def respond(seen):
        if seen.system.startswith(DIGEST):
            return say(seen.last)
        if not seen.system.startswith(DISTIL):
            return None
        items = [
            {
                "text": text,
                "sources": [int(number)],
                "replaces": re.findall(rf"\[(\w+)\] fact.*{old}", seen.last) if old else [],
                "terms": "住址" if "Lives" in text else "",
            }
            for words, text, old in rules
            for number in re.findall(rf"\[(\d+)\] .* owner: .*{words}", seen.last)
        ]
        return say(f"```json\n{json.dumps({'items': items})}\n```")

    return respond


def texts(memory, *kinds):
    return sorted(item.text for item in memory.items.latest(kinds))
