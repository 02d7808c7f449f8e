"""Where the hub is assembled: one line for each capability."""

import os
from collections.abc import Mapping
from pathlib import Path

import pa.basics
import pa.browser.capability
import pa.coding.capability
import pa.documents.capability
import pa.file_tools
import pa.files
import pa.mail.capability
import pa.mcp.capability
import pa.memory.capability
import pa.notion.capability
import pa.personas
import pa.qq.capability
import pa.schedules.capability
import pa.shell
import pa.skills
import pa.specialists
import pa.spending
import pa.telegram.channel
import pa.terminal.channel
import pa.timetable.capability
import pa.upkeep
import pa.vault
import pa.voice
import pa.web.capability
from pa.hub import Hub


def assemble(home: Path, environ: Mapping[str, str] = os.environ) -> Hub:
    hub = Hub(home, environ)
    pa.basics.install(hub)
    pa.spending.install(hub)
    pa.telegram.channel.install(hub)
    pa.terminal.channel.install(hub)
    vault = pa.vault.install(hub)
    files = pa.files.install(hub)
    pa.file_tools.install(hub, files)
    shell = pa.shell.install(hub, files, vault)
    memory = pa.memory.capability.install(hub)
    coding = pa.coding.capability.install(hub, files, memory)
    pa.notion.capability.install(hub, memory, coding)
    bridge = pa.qq.capability.install(hub, coding, files)
    pa.browser.capability.install(hub, files, vault)
    pa.mail.capability.install(hub, files)
    pa.web.capability.install(hub, files)
    pa.documents.capability.install(hub, files)
    pa.voice.install(hub, files)
    pa.personas.install(hub)
    pa.specialists.install(hub)
    pa.skills.install(hub, files)
    pa.mcp.capability.install(hub, memory, vault)
    schedules = pa.schedules.capability.install(hub, shell, coding)
    pa.timetable.capability.install(hub, files, bridge, schedules)
    pa.upkeep.install(hub)
    hub.config.check()
    return hub
