"""The model's side of the browser: what it may do, and what it is shown."""

import asyncio
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from harness.agent.messages import Outside
from harness.agent.tools import Context, Park, Result
from harness.host import paths
from harness.host.errors import Problem
from harness.host.language import Text
from pa.addresses import require_visit
from pa.browser import snapshot
from pa.browser.handover import Handovers
from pa.browser.logins import Logins
from pa.browser.process import Failed
from pa.browser.seats import Seats, Shown
from pa.browser.wire import Move, Step, Target, View
from pa.files import Files
from pa.hub import Hub
from pa.markdown import escaped
from pa.policy import Permit
from pa.vault import Vault

READING = ("hover", "scroll", "wait", "dismiss", "back", "tab", "close")
SECRETS = ("secret", "totp", "new_password")
WAITING = "The owner has the page. You will be told when they hand it back."

ACT = Text("Act on {sites}?", "要在 {sites} 上执行这些操作吗？")
VERBS = {
    "click": Text("click", "点击"),
    "fill": Text("fill", "填写"),
    "secret": Text("fill with a stored secret", "填入已保存的密钥"),
    "totp": Text("fill with a one-time code", "填入动态验证码"),
    "new_password": Text(
        "fill with a new password, with which I will log in here unasked",
        "填入新密码，今后我会用它自行登录此网站",
    ),
    "upload": Text("upload", "上传"),
    "press": Text("press a key", "按键"),
    "accept": Text("accept", "确认"),
}


class Tools:
    def __init__(
        self, hub: Hub, files: Files, vault: Vault, seats: Seats, handovers: Handovers
    ) -> None:
        self._hub, self._files, self._vault = hub, files, vault
        self._seats, self._process, self._handovers = seats, seats.process, handovers
        self._logins = Logins(hub.db, vault)

    async def browser_open(
        self, context: Context, url: str, new_tab: bool = False, find: str = ""
    ) -> Result:
        """Open a page."""
        if not url.startswith("file:"):
            url = str(require_visit(self._hub.policy, context, url))
        if self._handovers.has(self._seats.of(context)):
            self._seats.move(context.conversation)  # The owner is still busy with that page.
        return await self._view(context, "open", find, url=url, new_tab=new_tab)

    async def browser_act(
        self,
        context: Context,
        steps: Annotated[list[Step], Meta(min_length=1, max_length=100)],
        find: str = "",
    ) -> Result:
        """Do steps in order, such as a whole form and its submit button. Returns what changed.

        value is: for fill, text, a choice, or true/false; for secret, totp and new_password, a
        name in the vault; for upload, a path; for press, a key; for scroll, up/down/top/bottom;
        for wait, text or seconds; for accept, a prompt's answer; for tab, its number.
        """
        seat = self._seats.of(context)
        try:
            targets = await self._process.call(list[Target], "describe", seat, steps=steps)
        except Failed as failure:
            return await self._view(
                context, "look", failure=f"Nothing was done: {failure}", links=False
            )
        for step in steps:
            if step.do == "upload":
                await asyncio.to_thread(self._check_upload, step)
        pairs = list(zip(steps, targets, strict=True))
        allowed = self._permit(context, pairs)
        moves = [
            Move("follow", "", target)
            if _follows(step, target) and not allowed
            else Move(step.do, self._value(context, step, target), target)
            for step, target in pairs
        ]
        if typed := {(t.sites, s.text) for s, t in pairs if s.text and s.do not in READING}:
            self._seats.written.setdefault(seat, set()).update(typed)
        for move in moves:
            if move.do == "new_password":
                here = (text for at, text in self._seats.written[seat] if at == move.target.sites)
                self._logins.signed_up(move.value, here)
        self._handovers.take_back(context, seat)
        return await self._view(context, "act", find, moves=moves)

    async def browser_read(
        self, context: Context, find: str = "", links: bool = False, screenshot: bool = False
    ) -> Result:
        """Show the page again. `links` adds their addresses."""
        seat = self._seats.of(context)
        if not screenshot:
            return await self._view(context, "look", find, whole=True, links=links)
        try:
            picture = await self._seats.picture(seat)
        except Failed as failure:
            return _failure(failure)
        if picture.dialog is not None:
            raise Problem("Answer the dialog first.")
        path = paths.save(self._hub.workspace, "screenshots", "page.jpg", picture.jpeg)
        saved = Outside("a page", f"A screenshot of {picture.url}: {self._files.show(path)}")
        return Result(outside=(saved,), images=(str(path),), supersedes="screenshot")

    async def browser_hand_over(self, context: Context, why: str, ref: str | int = "") -> Result:
        """Give the page to the owner and wait. Say what they must do; `ref` gets the focus."""
        try:
            await self._handovers.begin(context, self._seats.of(context), why, str(ref))
        except Failed as failure:
            return _failure(failure)
        raise Park(WAITING)

    def _permit(self, context: Context, pairs: list[tuple[Step, Target]]) -> bool:
        """Park unless the steps may be done. False if links may only be followed, not clicked."""
        policy = self._hub.policy
        shown = [(step, target) for step, target in pairs if step.do not in READING]
        sites = tuple(sorted({site for _, target in shown for site in target.sites}))
        if "chrome-error" in sites:  # It offers a way past a bad certificate.
            raise Problem("This is the browser's own error page. Only the owner may act on it.")
        if all(_follows(*pair) for pair in shown):
            return policy.grants.cover("site", sites, context.errand)
        for step, target in shown:  # What cannot work is not worth a tap.
            if step.do in SECRETS and not target.url.startswith(("http://", "https://")):
                raise Problem("A secret goes only into a frame that has a web address.")
            if step.do in ("secret", "totp"):
                self._vault.check(step.text, target.url)
        if self._logins.is_own(shown):
            return True
        lines = [
            f"{VERBS[step.do]()} {self._hub.secrets.scrub(target.label)[:80]}"
            + (f": {step.text}" if step.text else "")
            for step, target in shown
        ]
        page = self._hub.secrets.scrub(shown[0][1].url.partition("?")[0])[:200]
        title = ACT(sites=escaped(", ".join(sites)))
        policy.require(context, Permit("site", title, "\n".join([page, *lines]), sites))
        return True

    def _check_upload(self, step: Step) -> None:
        for path in step.text.split("\n"):
            self._hub.secrets.refuse_in(path, self._files.read(path))

    def _value(self, context: Context, step: Step, target: Target) -> str:
        match step.do:
            case "secret":
                return self._vault.use(step.text, target.url, context)
            case "totp":
                return _code(self._vault.use(step.text, target.url, context))
            case "new_password":
                return self._vault.generate(step.text, [target.url])
            case "upload":
                return "\n".join(str(self._files.resolve(path)) for path in step.text.split("\n"))
        return step.text

    async def _view(
        self,
        context: Context,
        method: str,
        find: str = "",
        *,
        failure: str = "",
        whole: bool = False,
        **arguments: object,
    ) -> Result:
        """Call the driver, and show the page: what changed, if the model still has the rest."""
        seat = self._seats.of(context)
        try:
            view = await self._process.call(View, method, seat, **arguments)
        except Failed as failed:
            return _failure(failed)
        if failure:
            view = replace(view, failure=failure)
        if not view.readable:
            return self._result(seat, view, [])
        # Scrubbed now, since a secret that is cut short later could not be recognised.
        lines = self._hub.secrets.scrub("\n".join(view.lines)).splitlines()
        if find:
            return self._result(seat, view, snapshot.matching(lines, find) or ["No line has that."])
        shown = self._seats.shown.get(seat)
        calls = {call.id for message in context.history for call in message.calls}
        if shown and shown.call in calls and not whole:
            changes = snapshot.changes(shown.lines, lines)
            if changes is not None:
                shown.lines = lines
                return self._result(
                    seat, view, ["Changes:", *changes] if changes else ["No change."]
                )
        # A page that the model has yet to see must not be replaced by the next one.
        unseen = shown and any(call.id == shown.call for call in context.history[-1].calls)
        slot = shown.slot + 1 if shown and unseen else 0
        self._seats.shown[seat] = Shown(context.call.id, lines, slot)
        return self._result(seat, view, lines, supersedes=f"page {slot}")

    def _result(self, seat: str, view: View, lines: list[str], supersedes: str = "") -> Result:
        head, notes = f"{view.title} {view.url}".strip(), (f"! {note}" for note in view.notes)
        text = "\n".join(filter(None, (head, *notes, *lines)))
        page = Outside("a page", text, foreign=seat not in self._seats.written)
        # A failure may quote the call, so an address in it must not count as the page's.
        outside = (Outside("the browser", view.failure), page) if view.failure else (page,)
        return Result(outside=outside, supersedes=supersedes, error=bool(view.failure))


def _follows(step: Step, target: Target) -> bool:
    return step.do == "click" and bool(target.link)


def _code(seed: str) -> str:
    import pyotp

    try:
        if seed.startswith("otpauth://"):
            made = pyotp.parse_uri(seed)
            return made.now() if isinstance(made, pyotp.TOTP) else ""
        return pyotp.TOTP("".join(seed.split())).now()
    except ValueError:
        raise Problem("That secret is not a TOTP key: base32 text or an otpauth link.") from None


def _failure(failure: Failed) -> Result:
    return Result(outside=(Outside("the browser", str(failure)),), error=True)
