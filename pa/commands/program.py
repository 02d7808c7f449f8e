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


PA = Program("pa", _assemble, ready="control.json")
