"""What the model and the owner can do to a page."""

import asyncio
import mimetypes
import re
import time
from pathlib import Path

from msgspec.structs import replace
from playwright.async_api import ElementHandle, FilePayload, Frame
from yarl import URL

from harness.host import paths
from harness.host.errors import Problem
from pa.addresses import site
from pa.browser import snapshot
from pa.browser.chromium import WINDOW
from pa.browser.seat import Seat
from pa.browser.wire import Move, Step, Target, Touch

LARGEST_UPLOAD = 50_000_000
LONGEST_WAIT = 30
ELEMENT_MS = 5_000
NEEDS_REF = ("click", "fill", "secret", "totp", "new_password", "upload", "hover")
# A copy of the link has its target but none of its handlers, so nothing else can be set off.
FOLLOW = """(link, href) => {
    const copy = Object.assign(document.createElement("a"), {href, target: link.target ?? ""});
    if (link.hasAttribute("download")) copy.download = link.download;
    copy.click();
}"""
KIND = "e => e.tagName == 'INPUT' ? e.type : e.getAttribute('role') ?? e.tagName.toLowerCase()"
# The tallest thing that scrolls is the content, also where the window itself stays put.
SCROLL = """(root, screens) => {
    const scrolls = e => e.scrollHeight > e.clientHeight + 1
        && (e == document.scrollingElement || /auto|scroll/.test(getComputedStyle(e).overflowY));
    let box = root;
    while (box && !scrolls(box)) box = box.parentElement;
    box ??= [...root.querySelectorAll("*")].filter(scrolls).sort((a, b) => b.clientHeight - a.clientHeight)[0];
    box?.scrollBy({top: screens * Math.min(box.clientHeight, innerHeight) * 0.9, behavior: "instant"});
}"""
# A login form has two fields, the second for a password, and perhaps boxes to tick.
LOGIN_PARTS = """elements => {
    const all = [...elements[0].form?.elements ?? []].filter(e => e.checkVisibility());
    const submit = all.find(e => ["submit", "image"].includes(e.type));
    const [name, password, more] = all.filter(e => e.matches(
        "select, textarea, input:not([type=checkbox], [type=submit], [type=image], [type=button], [type=reset])"));
    if (more || password?.type != "password" || !elements.every(e => all.includes(e))) return [];
    return elements.map(e => e == name ? "name" : e == password ? "password"
        : e == submit ? "submit" : e.type == "checkbox" ? "box" : "");
}"""
SCREENS = {"": 1, "down": 1, "up": -1, "bottom": 10_000, "top": -10_000}


async def describe(seat: Seat, steps: list[Step]) -> list[Target]:
    targets = [await _target(seat, step) for step in steps]
    if not any(step.do == "secret" for step in steps):
        return targets
    found = {each.ref: await _element(seat, each.ref) for each in targets if each.ref}
    elements, frames = zip(*found.values(), strict=True)
    parts = await frames[0].evaluate(LOGIN_PARTS, [*elements]) if len(set(frames)) == 1 else []
    named = dict(zip(found, parts, strict=False))
    return [replace(each, part=named.get(each.ref, "")) for each in targets]


async def _target(seat: Seat, step: Step) -> Target:
    if step.ref != "":
        node = seat.find(str(step.ref))
        frame = (await _element(seat, node["ref"]))[1]
        label = f"{node['role']} “{snapshot.label(node)}”"
        return Target(node["ref"], label, frame.url, (_site(frame),), snapshot.link(node))
    # Whatever frame has the focus would get the key, so only keys that write nothing go there.
    if step.do in NEEDS_REF or (step.do == "press" and not re.fullmatch(r"[A-Z]\w+", step.text)):
        raise Problem(f"{step.do} needs a ref.")
    page, dialog = seat.page, seat.dialog
    # There is no telling which frame asked a dialog's question.
    frames = page.frames if step.do == "accept" and step.text else [page.main_frame]
    label = f"“{dialog.message}”" if dialog else ""
    return Target("", label, page.url, tuple(dict.fromkeys(map(_site, frames))))


async def perform(seat: Seat, move: Move) -> None:
    page, value, target = seat.page, move.value, move.target
    if (
        move.do in ("accept", "press")
        and not target.ref
        and _site(page.main_frame) not in target.sites
    ):
        raise Problem("The page has moved to another site.")
    if move.do in ("accept", "dismiss"):
        await seat.answer(move.do == "accept", value)
    elif move.do == "close":
        await page.close()
    elif seat.dialog:
        raise Problem("A dialog is open.")
    elif move.do == "wait":
        await _wait(seat, value)
    elif move.do == "tab":
        seat.show(value)
    elif move.do == "back":
        await seat.unless_dialog(page.go_back(wait_until="commit"))
    elif move.do == "press" and not target.ref:
        await seat.unless_dialog(page.keyboard.press(value))
    else:
        await seat.unless_dialog(_on_element(seat, move))


async def _on_element(seat: Seat, move: Move) -> None:
    value, target = move.value, move.target
    # A handle dies with its document, so what is checked here is what gets acted on.
    element, frame = await _element(seat, target.ref)
    if target.ref and _origin(frame.url) != _origin(target.url):
        raise Problem("The element has moved to another site.")
    match move.do:
        case "click":
            await element.click(timeout=ELEMENT_MS, no_wait_after=True)
        case "follow":
            await element.evaluate(FOLLOW, target.link)
        case "hover":
            await element.hover(timeout=ELEMENT_MS)
        case "press":
            await element.press(value, timeout=ELEMENT_MS, no_wait_after=True)
        case "scroll" if value not in SCREENS:
            raise Problem("scroll takes up, down, top or bottom.")
        case "scroll" if target.ref and not value:
            await element.scroll_into_view_if_needed(timeout=ELEMENT_MS)
        case "scroll":
            await element.evaluate(SCROLL, SCREENS[value])
        case "upload":
            await _upload(seat, element, value)
        case "fill":
            await _fill(element, value)
        case _:
            seat.concealed[target.ref] = True
            seat.remember_secret(value)
            await element.fill(value, timeout=ELEMENT_MS)


async def touch(seat: Seat, given: Touch) -> None:
    """Do what the owner did, as they did it."""
    if given.do == "answer":
        await seat.answer(bool(given.text))
    elif not seat.dialog:
        await seat.unless_dialog(_touch(seat, given))


async def _touch(seat: Seat, given: Touch) -> None:
    page = seat.page
    mouse, size = page.mouse, page.viewport_size or WINDOW
    points = [(x * size["width"], y * size["height"]) for x, y in given.points]
    if points:
        await mouse.move(*points[0])
    match given.do:
        case "tap" | "drag":
            await mouse.down()
            for point in points[1:]:
                await mouse.move(*point, steps=12)
            await mouse.up()
        case "down":
            await mouse.down()
        case "up":
            await mouse.up()
        case "type":
            await page.keyboard.type(given.text)
        case "key":
            await page.keyboard.press(given.text)
        case "scroll":
            await mouse.move(size["width"] / 2, size["height"] / 2)
            await mouse.wheel(0, SCREENS[given.text] * size["height"] * 0.6)
        case "reload":
            await page.reload(wait_until="commit")


async def _element(seat: Seat, ref: str) -> tuple[ElementHandle, Frame]:
    found = await seat.locate(ref).element_handles()
    if not (found and (frame := await found[0].owner_frame())):
        raise Problem("That element is no longer on the page.")
    return found[0], frame


async def _fill(element: ElementHandle, value: str) -> None:
    kind = await element.evaluate(KIND)
    if kind in ("checkbox", "radio", "switch"):
        if (value := value.lower()) not in ("true", "false"):
            raise Problem(f"A {kind} takes true or false.")
        await element.set_checked(value == "true", timeout=ELEMENT_MS)
    elif kind == "select":
        choices = await element.evaluate("e => [...e.options].map(o => o.label.trim())")
        wanted = value.split("\n")
        if not set(wanted) <= set(choices):
            raise Problem(f"Choose from: {' | '.join(choices)}")
        await element.select_option(index=[*map(choices.index, wanted)], timeout=ELEMENT_MS)
    else:
        await element.fill(value, timeout=ELEMENT_MS)


async def _upload(seat: Seat, element: ElementHandle, given: str) -> None:
    files: list[FilePayload] = []
    for path in map(Path, given.split("\n")):
        with paths.open_plain(path) as file:
            content = file.read(LARGEST_UPLOAD)
        kind = mimetypes.guess_type(path)[0] or "application/octet-stream"
        files.append({"name": path.name, "mimeType": kind, "buffer": content})
        if sum(len(each["buffer"]) for each in files) >= LARGEST_UPLOAD:
            raise Problem("An upload must be smaller than 50 MB.")
    if await element.evaluate(KIND) == "file":
        await element.set_input_files(files)
    else:
        async with seat.page.expect_file_chooser(timeout=ELEMENT_MS) as opened:
            await element.click(timeout=ELEMENT_MS)
        chooser = await opened.value
        if await chooser.element.owner_frame() is not await element.owner_frame():
            raise Problem("Another frame asked for the file.")
        await chooser.set_files(files)
    seat.notes.append(f"Attached {', '.join(each['name'] for each in files)}")


async def _wait(seat: Seat, wanted: str) -> None:
    if re.fullmatch(r"\d{0,2}(\.\d+)?", wanted):
        await asyncio.sleep(min(float(wanted or 1), LONGEST_WAIT))
        return
    deadline = time.monotonic() + seat.chromium.config.page_seconds
    while await seat.read() is not None:
        if any(wanted in snapshot.own_text(node) for node in seat.every):
            return
        if time.monotonic() > deadline:
            raise Problem(f"{wanted!r} has not appeared.")
        await asyncio.sleep(0.15)


def _origin(address: str) -> str:
    return "/".join(address.split("/")[:3])


def _site(frame: Frame) -> str:
    """A frame with no address of its own, such as an editor's, belongs to the one around it."""
    if frame.url.startswith(("http://", "https://")):
        return site(URL(frame.url, encoded=True))
    return _site(frame.parent_frame) if frame.parent_frame else frame.url.partition(":")[0]
