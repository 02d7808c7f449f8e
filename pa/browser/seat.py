"""One conversation's tabs: what happens in them, when they have settled, and what they show."""

import asyncio
import contextlib
import itertools
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from playwright.async_api import Dialog, Download, Error, Frame, Locator, Page, Request, Response

from harness.host.errors import Problem
from pa.browser import snapshot
from pa.browser.chromium import Chromium, keep_download, place
from pa.browser.snapshot import Node
from pa.browser.wire import View

T = TypeVar("T")

MOST_TABS = 8
MOST_DOWNLOADS = 20
DEEPEST = 100
"""Chromium cannot pass on a tree that is much deeper."""
MOST_CHARACTERS = 1_000_000
SETTLE_SECONDS = 3
HIDDEN = "•••"
NO_PAGE = "No page is open. Use browser_open."
STUCK = "The page does not respond. Read it again later, or open it again."
LOADING = "The page is still loading. Wait if something is missing."
# Waits for 40 ms with no change. In a document that came within the last `age` ms, they count from
# the last thing that it loaded. True if all of it has been parsed.
QUIET = """age => new Promise(done => {
    const now = performance.now(), [page] = performance.getEntriesByType("navigation");
    const ends = performance.getEntriesByType("resource").map(each => each.responseEnd);
    const last = Math.max(page?.domContentLoadedEventEnd || now, ...ends);
    const end = () => { watcher.disconnect(); done(document.readyState != "loading"); };
    // The browser lists no more than 250 loads.
    let timer = setTimeout(end, now < age && ends.length < 250 ? last + 40 - now : 40);
    const watcher = new MutationObserver(() => { clearTimeout(timer); timer = setTimeout(end, 40); });
    watcher.observe(document, {subtree: true, childList: true, characterData: true, attributes: true});
    setTimeout(end, 400);
})"""


class Seat:
    def __init__(self, chromium: Chromium) -> None:
        self.chromium = chromium
        self.lock = asyncio.Lock()
        self.tabs: dict[int, Page] = {}
        """The one in front comes last."""
        self.notes: deque[str] = deque(maxlen=200)
        self.dialog: Dialog | None = None
        self.nodes: dict[str, Node] = {}
        """The front tab's elements as last seen, by Playwright's reference."""
        self.every: list[Node] = []
        """The same, and those that have no reference."""
        self.hidden: set[str] = set()
        """Secrets that were typed in."""
        self.concealed: dict[str, bool] = {}
        """Whether each field holds a password or a secret."""
        self.on_change: Callable[[], None] = lambda: None
        """Called when another tab comes to the front, or a dialog opens."""
        self._numbers: dict[str, int] = {}
        self._count, self._tab_count = itertools.count(1), itertools.count(1)
        self._flying: dict[Request, float] = {}
        self._downloads: dict[Download, float] = {}
        self._downloads_left = MOST_DOWNLOADS
        self._event = asyncio.Event()
        self._seen: Page | None = None
        self._stuck = False

    @property
    def page(self) -> Page:
        if not self.tabs:
            raise Problem(NO_PAGE)
        return next(reversed(self.tabs.values()))

    async def open(self, url: str, new_tab: bool) -> None:
        if why := await self.chromium.refusal(url):
            raise Problem(why)
        if self.tabs and not new_tab and (self._stuck or self.dialog):
            await self.page.close()
            new_tab = True
        if new_tab or not self.tabs:
            await self._adopt(await self.chromium.new_tab())
        try:
            await self.unless_dialog(self.page.goto(url, wait_until="commit"))
        except Error as error:
            if "Timeout" in error.message:  # A page that is about to go answers nothing.
                session = await self.chromium.context.new_cdp_session(self.page)
                await self.unless_dialog(session.send("Page.stopLoading"))
            if "Download is starting" not in error.message:
                raise
            await self.until(lambda: bool(self._downloads or self.notes), 2)

    def show(self, tab: str) -> None:
        if not (tab.isdecimal() and int(tab) in self.tabs):
            raise Problem(f"There is no tab {tab!r}.")
        self.tabs[int(tab)] = self.tabs.pop(int(tab))
        self._changed()

    async def close(self) -> None:
        for page in list(self.tabs.values()):
            await page.close()

    def find(self, ref: str) -> Node:
        """An element by its number, or else by its exact text."""
        if ref.isdecimal():
            found = [n for key, n in self.nodes.items() if self._numbers.get(key) == int(ref)]
        else:
            found = [n for n in self.nodes.values() if snapshot.own_text(n) == ref]
        if len(found) != 1:
            raise Problem(f"{ref!r} is not one element of the page as it is now.")
        return found[0]

    def locate(self, ref: str) -> Locator:
        return self.page.locator(f"aria-ref={ref}" if ref else ":root")

    async def unless_dialog(self, work: Awaitable[T]) -> T | None:
        """A dialog holds up whatever is asked of its page. Work that meets one gives None."""
        task = asyncio.ensure_future(work)
        task.add_done_callback(self._work_ended)
        try:
            await self.until(lambda: task.done() or bool(self.dialog), self._patience + 5)
            if not (task.done() or self.dialog):
                self._stuck = True
                raise Problem(STUCK)
            return task.result() if task.done() else None
        finally:
            if not self.dialog:
                task.cancel()

    async def answer(self, accept: bool, text: str = "") -> None:
        dialog, self.dialog = self.dialog, None
        if not dialog:
            raise Problem("No dialog is open.")
        await (dialog.accept(text or dialog.default_value) if accept else dialog.dismiss())

    async def until(self, condition: Callable[[], bool], seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self._event.clear()
                    await self._event.wait()
        return condition()

    async def settle(self, began: float) -> None:
        """Wait until what was set off since `began` has loaded and the page holds still."""
        deadline = time.monotonic() + SETTLE_SECONDS

        def idle(only_pages: bool = False) -> bool:
            flying = [request for request, at in self._flying.items() if at >= began]
            pages = [r for r in flying if r.is_navigation_request() and _is_top(r)]
            saving = any(at >= began for at in self._downloads.values())
            return bool(self.dialog) or not (saving or (pages if only_pages else flying))

        while self.tabs and not self.dialog:
            if not await self.until(lambda: idle(only_pages=True), self._patience):
                break
            await self.until(idle, deadline - time.monotonic())
            page, parsed = self.page, None
            with contextlib.suppress(Error, TimeoutError):  # It moved on, or is busy.
                quiet = page.evaluate(QUIET, (time.monotonic() - began) * 1000)
                parsed = await self.unless_dialog(asyncio.wait_for(quiet, 1))
            if parsed and idle() and self.tabs and page is self.page:
                break
            if time.monotonic() > deadline:
                self.notes += [LOADING] * (parsed is False)
                break

    async def look(self, links: bool = False) -> View:
        tree, title = await asyncio.gather(self.read(), self._title()) if self.tabs else (None, "")
        notes = self.take_notes()
        if self._downloads:
            notes.append("A download is still running. Wait, and it will be reported.")
        if not self.tabs:
            return View(notes=(*notes, NO_PAGE), readable=False)
        if len(self.tabs) > 1:
            tabs = (f"{n}{'*' * (p is self.page)} {p.url}" for n, p in sorted(self.tabs.items()))
            notes.append(f"Tabs: {', '.join(tabs)}")
        if self.dialog:
            notes.append(f"A {self.dialog.type} waits for accept or dismiss: {self.dialog.message}")
        if tree is None:
            return View(self.page.url, notes=tuple(map(self.hide, notes)), readable=False)
        text = self.hide("\n".join(snapshot.render(tree, self._number, links)))
        if len(text) > MOST_CHARACTERS:
            text = text[:MOST_CHARACTERS].rpartition("\n")[0]
            notes.append(f"Only the first {MOST_CHARACTERS} characters of the page can be read.")
        if any(node["depth"] >= DEEPEST for node in self.every):
            notes.append(f"What is nested more than {DEEPEST} deep shows only in a screenshot.")
        url, title, *notes = map(self.hide, (self.page.url, title, *notes))
        return View(url, title, tuple(text.splitlines()), tuple(notes))

    async def read(self) -> list[Node | str] | None:
        """The front tab's tree, with passwords hidden. None while a dialog is open."""
        page, self._stuck = self.page, True
        tree: list[Node | str] | None = None
        if not self.dialog:
            tree = await self.unless_dialog(page.aria_snapshot_json(mode="ai", depth=DEEPEST))
        self._stuck = False
        if tree is None:
            return None
        if page is not self._seen:  # Tabs use the same references for different things.
            self._seen, self._numbers, self.concealed = page, {}, {}
        self.every = snapshot.locate(tree, page.url)
        self.nodes = {node["ref"]: node for node in self.every if "ref" in node}
        self._numbers = {ref: n for ref, n in self._numbers.items() if ref in self.nodes}
        filled = [n for n in self.every if n["role"] in snapshot.FIELDS and n.get("text")]
        await asyncio.gather(*map(self._conceal, filled))
        return tree

    def take_notes(self) -> list[str]:
        notes = [self.hide(note) for note in dict.fromkeys(self.notes)]
        self.notes.clear()
        self._downloads_left = MOST_DOWNLOADS
        return notes[-MOST_DOWNLOADS - 5 :]

    def hide(self, text: str) -> str:
        for value in sorted(self.hidden, key=len, reverse=True):
            text = text.replace(value, HIDDEN)
        return text

    def remember_secret(self, value: str) -> None:
        if len(value) >= 4:  # Hiding anything shorter would mangle the page.
            self.hidden.add(" ".join(value.split()))

    def request_began(self, request: Request) -> None:
        if request.resource_type in ("document", "xhr", "fetch", "script"):
            self._flying[request] = time.monotonic()

    def request_ended(self, request: Request) -> None:
        if self._flying.pop(request, None):
            self._event.set()

    @property
    def _patience(self) -> float:
        return self.chromium.config.page_seconds

    async def _title(self) -> str:
        with contextlib.suppress(Error, Problem):
            return await self.unless_dialog(self.page.title()) or ""
        return ""

    async def _prepare(self, frame: Frame) -> None:
        """Counting loads Playwright's script, which the snapshot would have to wait for."""
        if self.lock.locked():
            with contextlib.suppress(Error):
                await frame.locator(":root").count()

    def _number(self, node: Node) -> int:
        """Numbers are never used twice, so a stale one cannot hit another element."""
        if node["ref"] not in self._numbers:
            self._numbers[node["ref"]] = next(self._count)
        return self._numbers[node["ref"]]

    async def _conceal(self, field: Node) -> None:
        """Playwright reports a password like any other text."""
        ref = field.get("ref", "")
        if ref and ref not in self.concealed:
            with contextlib.suppress(Error):
                kind = await self.locate(ref).get_attribute("type", timeout=2000)
                self.concealed[ref] = (kind or "").lower() == "password"
        if self.concealed.get(ref, True):
            field["text"] = HIDDEN

    async def _adopt(self, page: Page) -> None:
        number = next(self._tab_count)
        page.on("popup", self._adopt)
        page.on("framenavigated", self._prepare)
        page.on("dialog", self._meet_dialog)
        page.on("download", self._save)
        page.on("response", self._note_status)
        page.on("requestfailed", self._note_failure)
        page.on("crash", self._note_crash)
        page.on("close", lambda _: self._forget(number))
        self.tabs[number] = page
        self._changed()
        with contextlib.suppress(Error):
            await self.chromium.claim(page)
            if len(self.tabs) > MOST_TABS:
                await next(iter(self.tabs.values())).close()

    def _forget(self, number: int) -> None:
        page = self.tabs.pop(number, None)
        if self.dialog and self.dialog.page is page:
            self.dialog = None
        self._flying.clear()
        self._changed()

    def _work_ended(self, task: "asyncio.Future[T]") -> None:
        if not task.cancelled():
            task.exception()  # If a dialog came between, nobody is left to hear of it.
        self._event.set()

    def _changed(self) -> None:
        self._event.set()
        self.on_change()

    async def _meet_dialog(self, dialog: Dialog) -> None:
        if dialog.type in ("confirm", "prompt"):
            self.dialog = dialog
            self._changed()
            return
        if dialog.type == "alert":
            self.notes.append(f"The page said: {dialog.message}")
        with contextlib.suppress(Error):
            await dialog.accept()

    def _note_status(self, response: Response) -> None:
        if response.status >= 400 and response.request.is_navigation_request():
            self.notes.append(f"HTTP {response.status} from {response.url}")

    def _note_failure(self, request: Request) -> None:
        if why := self.chromium.failures.get(place(request.url)):
            self.notes.append(f"Not loaded from {place(request.url)}: {why}")

    async def _note_crash(self, page: Page) -> None:
        self.notes.append(f"The tab crashed and was closed. It was at {page.url}")
        with contextlib.suppress(Error):
            await page.close()

    async def _save(self, download: Download) -> None:
        self._downloads[download] = time.monotonic()
        self._downloads_left -= 1
        try:
            if self._downloads_left < 0:
                await download.cancel()
                self.notes.append(f"Downloads past {MOST_DOWNLOADS} at a time were refused.")
                return
            workspace = self.chromium.workspace
            path = await keep_download(download, workspace, "downloads")
            name, size = path.relative_to(workspace).as_posix(), path.stat().st_size
            self.notes.append(f"Downloaded {name} ({size} bytes)")
        except (Error, OSError) as error:
            self.notes.append(f"The download of {download.suggested_filename} failed: {error}")
        finally:
            del self._downloads[download]
            self._event.set()


def page_of(request: Request) -> Page | None:
    """None for a pop-up's first request, which comes before its page does."""
    with contextlib.suppress(Error):
        return request.frame.page
    return None


def _is_top(request: Request) -> bool:
    return not (page_of(request) and request.frame.parent_frame)
