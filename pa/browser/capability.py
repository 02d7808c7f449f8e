"""Plugs the browser into the hub. Nothing here imports Playwright: the driver does."""

from harness.agent.prompt import read_prompt
from harness.agent.tools import Family, Tool
from pa.addresses import Addresses
from pa.browser.handover import Handovers
from pa.browser.process import Process
from pa.browser.seats import Seats
from pa.browser.tools import Tools
from pa.browser.wire import BrowserConfig, Setup
from pa.files import Files
from pa.hub import Hub
from pa.vault import Vault


def install(hub: Hub, files: Files, vault: Vault) -> None:
    config, folder = hub.config.section("browser", BrowserConfig), hub.home.resolve() / "browser"
    process = Process(
        hub, Setup(config, Addresses.of(hub).config, str(folder), str(files.workspace))
    )
    seats = Seats(hub, process)
    tools = Tools(hub, files, vault, seats, Handovers(hub, seats, folder / "pictures"))
    offered = [
        Tool.of(tools.browser_open),
        Tool.of(tools.browser_act),
        Tool.of(tools.browser_read, reads=True),
        Tool.of(tools.browser_hand_over),
    ]

    async def load() -> list[Tool]:
        hub.tasks.spawn(process.warm_up())
        return offered

    guide = read_prompt(__file__, "guide")
    hub.tools.add_family(
        Family("browser", "log in, fill forms, use web apps", offered, guide, load)
    )
    hub.health.watch("browser", check=process.check, detail=process.status)
    hub.closers.append(process.stop)
