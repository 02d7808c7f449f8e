"""`pa`, as the commands that it shares with `qqbot` see it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from harness.host.program import Program

if TYPE_CHECKING:
    from pa.hub import Hub


def _assemble(home: Path, environ: Mapping[str, str]) -> "Hub":
    from pa.app import assemble

    return assemble(home, environ)


EVERY_PART = {
    "PA_TELEGRAM__TOKEN": "1:unused",
    "PA_BRIDGE__URL": "wss://unused.invalid",
    "PA_MAIL__ADDRESS": "unused@163.com",
    "PA_MAIL__PASSWORD": "unused",
    "PA_NOTION__TOKEN": "unused",
    "PA_NOTION__PAGE": "0" * 32,
    "PA_NOTION__OWNER_ID": "0" * 32,
    "PA_EMBEDDINGS__BASE_URL": "https://unused.invalid/v1",
    "PA_EMBEDDINGS__NAME": "unused",
}

PA = Program("pa", _assemble, ready="control.json", bare=EVERY_PART)
