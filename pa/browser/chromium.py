"""Gets a browser that obeys the address rules: our own, or one that is attached over CDP."""

import asyncio
import contextlib
import json
import shutil
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from playwright.async_api import (
    BrowserContext,
    CDPSession,
    Download,
    Error,
    Page,
    Playwright,
    Route,
    ViewportSize,
    WebSocketRoute,
)
from yarl import URL

from harness.host import paths, system
from harness.host.errors import Problem, describe
from harness.host.home import write_private
from harness.host.language import Text
from pa.addresses import Addresses
from pa.browser.gate import NOWHERE, Gate
from pa.browser.wire import Setup

WINDOW: ViewportSize = {"width": 1024, "height": 768}
LARGEST_DOWNLOAD = 1 << 30
PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "microsoft-edge")
FEATURES_OFF = (
    # The address bar's two hidden pages take a third of the work of starting.
    "WebUIOmniboxPopup", "WebUIOmniboxAimPopup",
    # Only one such list counts, so ours must hold all of Playwright's.
    "AimEnabled", "AvoidCorsURLLoaderRestartOnRedirect", "AvoidUnnecessaryBeforeUnloadCheckSync",
    "DestroyProfileOnBrowserClose", "HttpsFirstBalancedModeAutoEnable", "HttpsUpgrades",
    "LensOverlay", "MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints", "PaintHolding",
    "PreconnectToSearch", "SuppressFullscreenFromUnfocusedView", "TcpPortRandomizationWin",
    "ThirdPartyStoragePartitioning", "msEdgeUpdateLaunchServicesPreferredVersion",
    "msForceBrowserSignIn",
)  # fmt: skip
FLAGS = [
    f"--disable-features={','.join(FEATURES_OFF)}",
    "--proxy-bypass-list=<-loopback>",
    # UDP would go round the gate.
    "--disable-quic",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    # These three call Google even with background networking off, which Playwright sees to.
    f"--gaia-url={NOWHERE}",
    f"--autofill-server-url={NOWHERE}",
    f"--component-updater=url-source={NOWHERE}",
]
PREFERENCES = {
    "alternate_error_pages": {"enabled": False},
    "credentials_enable_service": False,
    "dns_over_https": {"mode": "off"},
    "net": {"network_prediction_options": 2},
    "plugins": {"always_open_pdf_externally": True},
    "profile": {"password_manager_leak_detection": False},
    "safebrowsing": {"enabled": False},
}

MISSING = Text(
    "No browser was found. Install Chrome, Edge or Chromium (on Debian: apt install chromium), "
    "or set `executable` or `attach` under [browser] in config.toml.",
    "没有找到浏览器。请安装 Chrome、Edge 或 Chromium（Debian 上：apt install chromium），"
    "或在 config.toml 的 [browser] 下设置 `executable` 或 `attach`。",
)
NO_SANDBOX = Text(
    "The browser's sandbox cannot start here. Install the system's own Chrome or Chromium "
    "package (on Debian: apt install chromium-sandbox).",
    "浏览器的沙箱无法在此启动。请安装系统自带的 Chrome 或 Chromium 软件包"
    "（Debian 上：apt install chromium-sandbox）。",
)
UNREACHED = Text(
    "No browser answers at browser.attach. Start it with --remote-debugging-port and its own "
    "--user-data-dir.",
    "browser.attach 指定的地址没有浏览器应答。请用 --remote-debugging-port 和单独的 --user-data-dir 启动它。",
)


class Chromium:
    context: BrowserContext

    def __init__(self, setup: Setup) -> None:
        self.config, self.workspace = setup.config, Path(setup.workspace)
        self.failures: dict[str, str] = {}
        """Why each `host:port` could not be reached."""
        self._addresses, self._folder = Addresses(setup.addresses), Path(setup.folder)
        self._jar, self._cookies = self._folder / "cookies.json", ""
        self._ours: dict[str, Page] = {}
        self._blank: Page | None = None
        """The tab that the browser started with, until it is used."""

    @contextlib.asynccontextmanager
    async def running(self, playwright: Playwright) -> AsyncIterator[None]:
        await (self._attach if self.config.attach else self._launch)(playwright)
        self.context.set_default_timeout(self.config.page_seconds * 1000)
        if self.config.folders:
            await self.context.route("file://**", self._vet_file)
        try:
            yield
        finally:
            with contextlib.suppress(Error):
                await self.keep_cookies()
                for page in list(self._ours.values()):
                    await page.close()
                if not self.config.attach:
                    await self.context.close()

    async def new_tab(self) -> Page:
        page, self._blank = self._blank, None
        return page or await self.context.new_page()

    async def keep_cookies(self) -> None:
        """Chromium drops session cookies when it exits, and recent ones when it crashes."""
        if not self.config.attach:
            cookies = json.dumps(await self.context.cookies())
            if cookies != self._cookies:
                write_private(self._jar, cookies)
                self._cookies = cookies

    async def claim(self, page: Page) -> None:
        """In an attached browser, tell a tab of ours from the owner's."""
        if self.config.attach:
            session = await self.context.new_cdp_session(page)
            self._ours[(await session.send("Target.getTargetInfo"))["targetInfo"]["targetId"]] = (
                page
            )
            await page.set_viewport_size(WINDOW)
            await page.route_web_socket("**/*", self._vet_socket)

    async def refusal(self, address: str) -> str:
        """Why the rules forbid an address, or nothing."""
        if address.startswith("file:"):
            parts = urlsplit(address)
            folders = (Path(folder).expanduser().resolve() for folder in self.config.folders)
            path = Path(url2pathname(parts.path)).resolve()
            # A page that the agent wrote could send anything anywhere.
            ours = path.is_relative_to(self._folder.parent)
            if not (parts.netloc or ours) and any(map(path.is_relative_to, folders)):
                return ""
            return "Local files are closed, unless the owner lists them in browser.folders."
        try:
            url = URL(address)
            if url.scheme in ("http", "https", "ws", "wss"):
                await self._addresses.route(url)
        except (Problem, OSError, ValueError) as error:
            return describe(error)
        return ""

    async def _launch(self, playwright: Playwright) -> None:
        gate = Gate(self._addresses, self.failures)
        self._server = await gate.listen()
        preferences = self._folder / "profile" / "Default" / "Preferences"
        if not preferences.exists():
            preferences.parent.mkdir(parents=True, exist_ok=True)
            write_private(preferences, json.dumps(PREFERENCES))
        self.context = await self._start(playwright, self._server.sockets[0].getsockname()[1])
        # Chromium remembers the token once it is asked for it. Playwright's own way to give it
        # would intercept every request and turn the cache off.
        page = self.context.pages[0]
        session = await self.context.new_cdp_session(page)
        answer = {"response": "ProvideCredentials", "username": "pa", "password": gate.token}

        async def go_on(event: dict[str, Any]) -> None:
            await session.send("Fetch.continueRequest", {"requestId": event["requestId"]})

        async def sign_in(event: dict[str, Any]) -> None:
            given = {"requestId": event["requestId"], "authChallengeResponse": answer}
            await session.send("Fetch.continueWithAuth", given)

        session.on("Fetch.requestPaused", go_on)
        session.on("Fetch.authRequired", sign_in)
        only = [{"urlPattern": NOWHERE}]
        await session.send("Fetch.enable", {"handleAuthRequests": True, "patterns": only})
        await page.evaluate("url => fetch(url, {mode: 'no-cors', credentials: 'include'})", NOWHERE)
        await session.detach()
        # A browser with a window would quit with its last tab, so it keeps this one.
        self._blank = page if self.config.headless else None
        with contextlib.suppress(OSError, ValueError, Error):
            await self.context.add_cookies(json.loads(self._jar.read_bytes()))

    async def _start(self, playwright: Playwright, port: int) -> BrowserContext:
        named = [self.config.executable] if self.config.executable else PROGRAMS
        paths = (shutil.which(str(Path(name).expanduser())) for name in named)
        choices: list[dict[str, Any]] = [{"executable_path": path} for path in paths if path]
        if not self.config.executable:  # Playwright knows where each system keeps these.
            choices += [{"channel": channel} for channel in ("chrome", "msedge", "chromium")]
        problem = MISSING()
        for choice in choices:
            try:
                return await playwright.chromium.launch_persistent_context(
                    self._folder / "profile",
                    args=[f"--proxy-server=127.0.0.1:{port}", *FLAGS],
                    headless=self.config.headless,
                    # Chromium refuses to start its sandbox as root.
                    chromium_sandbox=(system.user_ids() or (1, 1))[0] != 0,
                    viewport=WINDOW,
                    **choice,
                )
            except Error as error:
                if "sandboxing failed" in error.message:
                    problem = NO_SANDBOX()
                elif "Browser logs" in error.message:
                    problem = (
                        f"The browser did not start: {error.message[:120]}… {error.message[-400:]}"
                    )
        raise Problem(problem)

    async def _attach(self, playwright: Playwright) -> None:
        """A running browser cannot be given a proxy, so its requests are checked one by one."""
        try:
            browser = await playwright.chromium.connect_over_cdp(self.config.attach)
        except Error:
            raise Problem(UNREACHED()) from None
        self.context, session = browser.contexts[0], await browser.new_browser_cdp_session()

        async def vet(event: dict[str, Any]) -> None:
            request, address = {"requestId": event["requestId"]}, event["request"]["url"]
            with contextlib.suppress(Error):
                why = await self.refusal(address)
                if why and not await self._is_owners(session, event["frameId"]):
                    self.failures[place(address)] = why
                    await session.send(
                        "Fetch.failRequest", request | {"errorReason": "AccessDenied"}
                    )
                else:
                    await session.send("Fetch.continueRequest", request)

        async def give_back(download: Download) -> None:
            if download.page not in self._ours.values():
                with contextlib.suppress(Error, OSError):
                    await keep_download(download, Path.home(), "Downloads")

        # Left alone, Playwright would dismiss the owner's own dialogs and delete their downloads.
        self.context.on("dialog", lambda dialog: None)
        self.context.on("download", give_back)
        session.on("Fetch.requestPaused", vet)
        await session.send("Fetch.enable")

    async def _is_owners(self, session: CDPSession, frame: str) -> bool:
        tabs = (await session.send("Target.getTargets"))["targetInfos"]
        by_hand = {t["targetId"] for t in tabs if t["type"] == "page" and "openerId" not in t}
        return frame in by_hand and frame not in self._ours

    async def _vet_socket(self, socket: WebSocketRoute) -> None:
        if await self.refusal(socket.url):
            await socket.close()
        else:
            socket.connect_to_server()

    async def _vet_file(self, route: Route) -> None:
        await (route.abort() if await self.refusal(route.request.url) else route.continue_())


async def keep_download(download: Download, root: Path, folder: str) -> Path:
    """Move a download, once it is complete, to a new file with a safe name."""
    draft = await download.path()
    try:
        if draft.stat().st_size > LARGEST_DOWNLOAD:
            raise OSError("it is larger than 1 GiB")
        path, file = paths.create(root, folder, download.suggested_filename)
        with file, draft.open("rb") as source:
            await asyncio.to_thread(shutil.copyfileobj, source, file)
        return path
    finally:
        await download.delete()


def place(address: str) -> str:
    """The key of an address in `failures`."""
    with contextlib.suppress(ValueError):
        return f"{URL(address).raw_host}:{URL(address).port}"
    return ""
