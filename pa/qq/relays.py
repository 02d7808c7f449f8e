"""What a request from QQ may cause: a coding job, or a card that waits for the owner's tap.

No model takes part. All that goes back is a `Stage`, which has no room for anything private.
"""

import hashlib
import time
from pathlib import Path

import msgspec
from msgspec import Struct

from bridge.frames import File, Greeting, Progress, Relay, Stage
from bridge.link import Link
from harness.agent.conversations import Incoming
from harness.agent.messages import OWNER, Message, Origin, Outside
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.timing import DAY
from pa.chat import STALE_BUTTON, Button, Post
from pa.coding.jobs import Coding
from pa.coding.records import Job, Request
from pa.hub import Hub
from pa.markdown import escaped, fenced
from pa.qq.tools import list_errors

LONGEST = 10_000
"""Characters of a request that are kept. The card shows all of them."""
MOST_CARDS = 20
"""Members' requests of the last day that may wait at once. Older cards may never be tapped."""
AGENT, DECLINE = "agent", "no"
DISCARDED = ("discarding", "discarded")
IMAGES = (".png", ".jpg", ".gif", ".webp")

STAGES: dict[str, Stage] = {
    "queued": "started",
    "running": "started",
    "verified": "verified",
    "unverified": "unverified",
    "needs_answer": "question",
    "no_change": "unchanged",
    "failed": "failed",
    "merged": "merged",
    "deployed": "deployed",
    "rolled_back": "reverted",
    "cancelled": "dropped",
    "discarded": "dropped",
}

FROM_OWNER = Text(
    "Your QQ account asks, in the group {group}:", "你的 QQ 账号在群 {group} 中提出："
)
IN_PRIVATE = Text("Your QQ account asks, in private:", "你的 QQ 账号在私聊中提出：")
FROM_MEMBER = Text(
    "A member of the QQ group {group} asks. It is account {user}, not yours, named “{name}”:",
    "QQ 群 {group} 的一位成员提出请求。账号是 {user}（不是你的），昵称“{name}”：",
)
WITH = Text("With it, from {author}:", "附带的内容，来自 {author}：")
SHARED = Text("a forward or a card", "转发或卡片")
START = Text("Start a job on {project}", "在 {project} 上开始任务")
GO_ON = Text("Continue job {job}", "继续任务 {job}")
TO_AGENT = Text("Give it to the agent", "交给助手")
NO = Text("Decline", "拒绝")
STARTED = Text(
    "Job {job} on {project} has this request from QQ.",
    "来自 QQ 的请求已交给 {project} 的任务 {job}。",
)
GIVEN = Text("Given to the agent.", "已交给助手。")
DECLINED = Text("Declined.", "已拒绝。")
NOT_STARTED = Text("No job could be started: {why}", "未能开始任务：{why}")

MIGRATIONS = [
    """CREATE TABLE relays (
        id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, ask BLOB NOT NULL, at REAL NOT NULL,
        stage TEXT NOT NULL DEFAULT '', job INTEGER, outcome TEXT);
    CREATE INDEX relays_of_job ON relays (job)"""
]


class _Ask(Struct, frozen=True):
    """A relay as it is kept."""

    group: str
    user: str
    words: str
    quotes: tuple[tuple[str, str], ...]
    """Author and text."""
    images: tuple[str, ...]
    errors: tuple[str, str]
    """The bot's recent errors, without and with their messages."""
    projects: tuple[str, ...]
    """Those that it may be about."""
    job: int | None
    """The job that it carries on."""


class Relays:
    def __init__(self, hub: Hub, link: Link, coding: Coding, owner: str) -> None:
        hub.db.migrate("relays", MIGRATIONS)
        self._hub, self._db, self._link = hub, hub.db, link
        self._coding, self._owner = coding, owner
        link.on(Relay, self._take)
        link.watchers.append(self._greet)
        coding.listeners.append(self._follow)
        hub.chat.buttons["relay"] = self._decide

    def _open_projects(self) -> tuple[str, ...]:
        return tuple(name for name, each in self._coding.projects.all().items() if each.bridge)

    def _greet(self, connected: bool) -> None:
        if connected:
            self._link.send(Greeting(self._open_projects(), self._hub.zone.key or ""))

    def _take(self, relay: Relay) -> None:
        owner = relay.said.author == self._owner
        waiting = "SELECT count(*) FROM relays WHERE stage = 'waiting' AND at > ?"
        if not owner and self._db.value(waiting, time.time() - DAY) >= MOST_CARDS:
            return self._link.send(Progress(relay.key, "declined"))
        ask = self._keep(relay)
        sql = "INSERT OR IGNORE INTO relays (key, ask, at) VALUES (?, ?, ?)"
        if not (number := self._db.insert(sql, relay.key, msgspec.json.encode(ask), time.time())):
            return None
        why = ""
        if owner and len(ask.projects) == 1 and relay.project in ("", *ask.projects):
            project, alone = ask.projects[0], all(who == self._owner for who, _ in ask.quotes)
            # Others' words may steer a job only where it can leak nothing, and never merge it.
            if alone or self._coding.offline(project):
                try:
                    started = self._start(number, ask, project, own=alone, offline=not alone)
                    return self._hub.chat.post(Post(started, quiet=True))
                except Problem as problem:
                    why = NOT_STARTED(why=escaped(str(problem)))
        # Until the tap, none of its words enter the agent's history or memory.
        chat, note = self._hub.chat, f"[A card shows the owner a request from QQ chat {ask.group}.]"
        chat.send(chat.home, self._card(number, ask, relay.name[:60], why))
        self._hub.conversations.record(chat.home, Message("user", note=note))
        return self._report(number, "waiting")

    def _keep(self, relay: Relay) -> _Ask:
        projects, job = self._open_projects() if relay.coding else (), None
        number = self._db.value("SELECT job FROM relays WHERE key = ?", relay.follows)
        if number and (earlier := self._coding.get(number)).project in projects:
            projects = (earlier.project,)
            if relay.said.author == self._owner and earlier.state not in DISCARDED:
                job = earlier.id
        elif relay.project in projects:
            projects = (relay.project,)
        passages, texts, room = (relay.said, *relay.quotes[:30]), [], LONGEST
        for passage in passages:
            texts.append((passage.author, passage.text[:room]))
            room -= len(texts[-1][1])
        images = tuple(self._save(image) for passage in passages for image in passage.images[:4])
        bare, full = (list_errors(self._hub, relay.errors[-10:], messages=m) for m in (False, True))
        return _Ask(relay.group, *texts[0], tuple(texts[1:]), images, (bare, full), projects, job)

    def _save(self, image: File) -> str:
        suffix = Path(image.name).suffix if image.name.endswith(IMAGES) else ".png"
        path = self._hub.home / "qq" / f"{hashlib.sha256(image.data).hexdigest()[:24]}{suffix}"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(image.data)
        return str(path)

    def _card(self, number: int, ask: _Ask, name: str, why: str) -> Post:
        own = FROM_OWNER if ask.group.isdigit() else IN_PRIVATE
        heading = own if ask.user == self._owner else FROM_MEMBER
        lines = [heading(group=ask.group, user=ask.user, name=escaped(name)), fenced(ask.words)]
        for author, text in ask.quotes:
            lines += [WITH(author=author or SHARED()), fenced(text)]
        labels = (GO_ON(job=ask.job) if ask.job else START(project=p) for p in ask.projects)
        choices = [*enumerate(labels), (AGENT, TO_AGENT()), (DECLINE, NO())]
        buttons = tuple(Button(label, "relay", f"{number}:{choice}") for choice, label in choices)
        return Post("\n".join([*lines, why]).strip(), buttons, 1, ask.images, marked=True)

    async def _decide(self, conversation: str, arg: str) -> str:
        named, _, choice = arg.partition(":")
        if not (row := self._db.row("SELECT id, ask, outcome FROM relays WHERE id = ?", named)):
            raise Problem(STALE_BUTTON())
        number, stored, outcome = row
        if outcome:
            return str(outcome)
        ask = msgspec.json.decode(stored, type=_Ask)
        with self._db.transaction():
            if choice == DECLINE:
                return self._settle(number, "declined", DECLINED())
            if choice == AGENT:
                self._hub.conversations.submit(Incoming(conversation, OWNER, self._message(ask)))
                return self._settle(number, "accepted", GIVEN())
            return self._start(number, ask, ask.projects[int(choice)], own=ask.user == self._owner)

    def _words(self, ask: _Ask) -> tuple[str, tuple[Outside, ...]]:
        """The owner's own words, and everyone else's."""
        own = ask.user == self._owner
        quotes = ask.quotes if own else ((ask.user, ask.words), *ask.quotes)
        outside = (Outside(f"QQ account {who}" if who else "shared in QQ", t) for who, t in quotes)
        return ask.words if own else "", tuple(outside)

    def _message(self, ask: _Ask) -> Message:
        note = (
            f"[The owner asks you to deal with this request from the QQ chat {ask.group}. "
            "Your answer goes to the owner; the group hears only what you send with qq_post.]"
        )
        text, outside = self._words(ask)
        return Message("user", text, note, outside, ask.images, derived=True)

    def _start(
        self, number: int, ask: _Ask, project: str, *, own: bool, offline: bool = False
    ) -> str:
        text, outside = self._words(ask)
        # An error's message can repeat what a member wrote, so a job that may merge gets none.
        if errors := ask.errors[not own]:
            outside += (Outside("the QQ bot's recent errors", errors),)
        origin = Origin("qq_owner" if ask.user == self._owner else "qq_member", ask.user)
        text = text or "Deal with the report from QQ that comes with this."
        request = Request(text, origin, own, outside, ask.images, offline)
        coding = self._coding
        job = coding.follow_up(ask.job, request) if ask.job else coding.start(project, request)
        self._db.run("UPDATE relays SET job = ? WHERE id = ?", job.id, number)
        return self._settle(number, "started", STARTED(job=job.id, project=escaped(project)))

    def _settle(self, number: int, stage: Stage, outcome: str) -> str:
        self._db.run("UPDATE relays SET outcome = ? WHERE id = ?", outcome, number)
        self._report(number, stage)
        return outcome

    def _follow(self, job: Job) -> None:
        number = self._db.value("SELECT max(id) FROM relays WHERE job = ?", job.id)
        project = self._coding.projects.all().get(job.project)
        if (
            number
            and job.state in STAGES
            and not (job.state == "merged" and project and project.deploy)
        ):
            self._report(number, STAGES[job.state])

    def _report(self, number: int, stage: Stage) -> None:
        sql = "UPDATE relays SET stage = ?1 WHERE id = ?2 AND stage != ?1 RETURNING key"
        if key := self._db.value(sql, stage, number):
            self._link.send(Progress(key, stage))
