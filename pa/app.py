"""Where the hub is assembled: one line for each capability."""

import importlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pa.hub import Hub

# Each module has `install(hub, *needs)`, and what that returns is passed to those that name it.
CAPABILITIES: dict[str, tuple[str, ...]] = {
    "pa.basics": (),
    "pa.spending": (),
    "pa.telegram.channel": (),
    "pa.terminal.channel": (),
    "pa.vault": (),
    "pa.files": (),
    "pa.shell": ("pa.files", "pa.vault"),
    "pa.memory.capability": (),
    "pa.coding.capability": ("pa.files", "pa.memory.capability"),
    "pa.notion.capability": ("pa.memory.capability", "pa.coding.capability"),
    "pa.qq.capability": ("pa.coding.capability", "pa.files"),
    "pa.browser.capability": ("pa.files", "pa.vault"),
    "pa.mail.capability": ("pa.files",),
    "pa.web.capability": ("pa.files",),
    "pa.documents.capability": ("pa.files",),
    "pa.voice": ("pa.files",),
    "pa.personas": (),
    "pa.specialists": (),
    "pa.skills": ("pa.files",),
    "pa.mcp.capability": ("pa.memory.capability", "pa.vault"),
    "pa.schedules.capability": ("pa.shell", "pa.coding.capability"),
    "pa.timetable.capability": ("pa.files", "pa.qq.capability", "pa.schedules.capability"),
    "pa.upkeep": (),
}


def assemble(home: Path, environ: Mapping[str, str] = os.environ) -> Hub:
    hub = Hub(home, environ)
    made: dict[str, Any] = {}
    for name, needs in CAPABILITIES.items():
        if (Path(__file__).parent.parent / f"{name.replace('.', '/')}.py").exists():
            made[name] = importlib.import_module(name).install(hub, *map(made.get, needs))
    hub.config.check()
    return hub
