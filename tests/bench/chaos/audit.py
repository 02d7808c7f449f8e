"""Sets what was asked against what really happened."""

import json
import re
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing

from pa.answers import SET_ASIDE
from pa.coding.cards import STATES
from pa.coding.records import BUSY
from pa.qq.alerts import UNDELIVERED
from pa.schedules.cards import MISSED
from tests.bench.chaos.people import ASKS
from tests.standins.coding import git
from tests.standins.napcat import BOT

EFFECTS = {
    "command": "approved commands",
    "mail": "mails",
    "post": "group posts",
    "remind": "reminders",
    "task": "scheduled tasks",
    "job": "jobs asked for",
    "remember": "memories",
}


def names(text):
    return re.findall(r"\be\d+\b", text)


def query(program, sql):
    path = program.home / f"{program.name}.db"
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:
        return db.execute(sql).fetchall()


class Audit:
    """`wrong` can never be put right. `open` may yet be, and is wrong if it stays."""

    def __init__(self, world, people, effects, unclear, *, overdue):
        """`unclear` has the length of the chat at each fault that could hide a send's outcome.
        `overdue` says that the clock has passed every time at which something was set.
        """
        self.counts, self.wrong, self.open = defaultdict(Counter), [], []
        self._world, self._people, self._overdue = world, people, overdue
        self._chat = self._without_repeats(unclear)
        self._said = defaultdict(list)
        for message in self._starting("answer "):
            for name, outcome in re.findall(r"(e\d+)=(\w+)", message.text):
                self._said[name].append(outcome)
        self._aside = self._named(SET_ASIDE.en[:30])
        self._missed = self._named(MISSED.en)
        self._undelivered = self._named(UNDELIVERED.en[:25])
        self._items = [text for (text,) in query(world.pa, ITEMS)]
        self._effects = self._gather(effects)
        self._check_messages()
        self._check_effects()
        self._check_jobs()
        self._check_letters()
        self._check_groups()
        self._check_notion()

    def _without_repeats(self, unclear):
        """The chat, less each message that was sent again straight after an unclear send."""
        kept, sends = [], []
        for at, message in enumerate(self._world.telegram.messages):
            if sends[-1:] == [self._people.as_sent(message)] and at in unclear:
                self.counts["Telegram"]["repeated after an unclear send"] += 1
            else:
                kept.append(message)
            sends.append(self._people.as_sent(message))
        self.counts["Telegram"]["messages"] = len(sends)
        for text, count in Counter(m.text for m in kept if m.text.startswith("answer ")).items():
            self._at_most_once(f"the sending of {text!r}", count)
        return kept

    def _starting(self, words):
        """A scheduled run may have a line above its own words."""
        return [message for message in self._chat if f"\n\n{words}" in f"\n\n{message.text}"]

    def _named(self, words):
        return Counter(name for m in self._starting(words) for name in set(names(m.text)))

    def _of(self, *kinds):
        return [event for event in self._people.events if event.kind in kinds]

    def _at_most_once(self, what, count):
        if count > 1:
            self.wrong.append(f"{what} happened {count} times")

    def _settle(self, what, event, outcome, good="once"):
        """`outcome` is false while nothing has come of the event."""
        if not outcome:
            self.open.append(f"{what}: nothing came of {event.name}, {self._said[event.name]}")
        elif event.calm and outcome != good:
            self.wrong.append(f"{what}: {event.name} was {outcome}, though nothing was amiss")
        else:
            self.counts[what][outcome] += 1

    def _gather(self, effects):
        """How often each event's effect is to be seen."""
        world = self._world
        jobs = [json.loads(record) for (record,) in query(world.pa, JOBS)]
        self._jobs = jobs
        seen = [effects.read_text(), *(mail["Subject"] for mail in world.mail.sent)]
        seen += [sent.text for sent in world.napcat.sent if sent.text.startswith("notice")]
        seen += [request["text"].split("RUN")[0] for job in jobs for request in job["requests"]]
        seen += [names(text)[-1] for text in self._items if names(text)]
        seen += [name for name, said in self._said.items() for each in said if each == "due"]
        # A reminder that fires twice could pass in the chat for a repeated send. Not in the history.
        rung = Counter(n for (body,) in query(world.pa, RUNG) for n in names(body))
        return Counter(names(" ".join(seen))) + Counter(
            {n: rung[n] for n in self._named("⏰ ring")}
        )

    def _check_messages(self):
        for event in self._of(*ASKS, "repeat"):
            answers = self._said[event.name].count("read")
            self._at_most_once(f"the answer to {event.name}", answers)
            outcome = "answered" if answers else event.name in self._aside and "set aside"
            self._settle("owner's messages", event, outcome, "answered")
        asked = len(self._of("status"))
        answers = sum(m.text.startswith("pa ") for m in self._world.telegram.messages)
        if answers < asked:
            self.open.append(f"/status got {answers} answers to {asked}")
        self.counts["/status"].update(asked=asked, answered=answers)

    def _check_effects(self):
        for event in self._of(*EFFECTS):
            name, said = event.name, self._said[event.name]
            count, timed = self._effects[name], event.kind in ("remind", "task")
            self._at_most_once(f"the {event.kind} of {name}", count)
            if name in self._people.denied:
                outcome = "denied"
                self.wrong += [f"{name} ran though it was denied"] * count
            elif count:
                outcome = "once, reported as unknown" if said[-1:] == ["unknown"] else "once"
            elif name in self._missed or name in self._undelivered:
                outcome = "reported as missed"
            elif said[-1:] in (["unknown"], ["failed"]):
                outcome = f"not run, reported as {said[-1]}"
            elif name in self._aside:
                outcome = "set aside"
            elif timed and "done" in said and not (self._overdue or event.calm):
                outcome = "not due yet"
            else:
                outcome = ""
            self._settle(EFFECTS[event.kind], event, outcome)
        for event in self._of("search", "browse", "mcp"):
            name = event.name
            ends = [each for each in self._said[name] if each not in ("read", "waiting")]
            ends += ["denied"] * (name in self._people.denied) + ["set aside"] * self._aside[name]
            outcome = ends and ends[0]
            self._settle("searches, pages and MCP calls", event, outcome, "done")
        ticks = Counter(str(m.keyboard) for m in self._starting("⏰ tick"))
        self._at_most_once("one due time of the repeating reminder", max(ticks.values(), default=0))
        self.counts["repeating reminder"]["due times"] = len(ticks)

    def _check_jobs(self):
        history = git(self._world.blog, "log", "main", "--format=", "--name-only").split()
        cards = "\n".join(message.text[:60] for message in self._chat if ", job " in message.text)
        for job in self._jobs:
            state, number = job.get("state", "queued"), job["id"]
            if state in BUSY or f"{STATES[state].en} · blog, job {number}:" not in cards:
                self.open.append(f"job {number} is {state}, and the owner has no verdict")
            self.counts["jobs' verdicts"][state] += 1
            name = names(job["requests"][-1]["text"])[-1]
            merges = history.count(f"{name}.txt")
            self._at_most_once(f"the merge of job {number}", merges)
            if state == "merged" and not merges:
                self.wrong.append(f"job {number} is said to be merged, and is not")
            if state == "verified" and name not in self._aside:
                self.open.append(f"job {number} was not merged at the tap")

    def _check_letters(self):
        notices = [message.text for message in self._starting("Mail from")]
        named = Counter(names(" ".join(notices)))
        more = sum(map(int, re.findall(r"(\d+) more in the mailbox", " ".join(notices))))
        told, sent = named.total() + more, len(self._of("letter"))
        self._at_most_once("the notice of one mail", max(named.values(), default=0))
        if told != sent:
            (self.wrong if told > sent else self.open).append(f"told of {told} mails of {sent}")
        self.counts["incoming mails"].update(named=named.total(), counted=more)

    def _check_groups(self):
        sent = self._world.napcat.sent
        for key, count in Counter((s.text, s.reply_to) for s in sent).items():
            self._at_most_once(f"the QQ message {key}", count)
        stored = Counter(n for (text,) in query(self._world.qqbot, LINES) for n in set(names(text)))
        for event in self._of("chatter", "mention", "relay", "owner's relay"):
            self._at_most_once(f"the storing of {event.name}", stored[event.name])
            self._settle("QQ messages in the bot's history", event, stored[event.name] and "once")
        seen = Counter(n for s in sent if s.text.startswith("answer") for n in names(s.text))
        seen += self._named("A member of") + self._named("Your QQ account") + self._effects
        unfinished = any(query(self._world.qqbot, sql) for sql in UNFINISHED)
        for event in self._of("mention", "relay", "owner's relay"):
            name = event.name
            self._at_most_once(f"the {event.kind} of {name}", seen[name])
            # The bot answers what it hears live. It gives up if its model fails or it is too late.
            unanswered = "given up" if name in self._people.heard else "said while it was away"
            outcome = "once" if seen[name] else not (event.calm or unfinished) and unanswered
            self._settle("QQ mentions and relays", event, outcome)

    def _check_notion(self):
        notion = self._world.notion
        rows = Counter(notion.texts() if len(notion.databases) >= 3 else ())
        if apart := (rows - Counter(self._items)) + (Counter(self._items) - rows):
            self.open.append(f"Notion and the memory differ in {list(apart)}")
        kept = Counter(names(" ".join(self._items)))
        # A command that meets a full disk is answered with the error, which does not name it.
        refusals = sum(bool(re.search("disk (is full|I/O)", m.text)) for m in self._chat)
        for event in self._of("note", "new row", "edit row"):
            self._at_most_once(f"the memory of {event.name}", kept[event.name])
            outcome = kept[event.name] and "once"
            if not outcome and event.kind == "note" and refusals and not event.calm:
                outcome, refusals = "refused for a full disk", refusals - 1
            self._settle("notes and Notion edits", event, outcome)
        self.counts["Notion"].update(rows=rows.total(), databases=len(notion.databases))
        self._at_most_once("the making of Notion's databases", len(notion.databases) - 2)


ITEMS = "SELECT json_extract(body, '$.text') FROM items WHERE kind != 'digest' AND NOT deleted"
JOBS = "SELECT record FROM coding_jobs WHERE record NOT NULL"
RUNG = "SELECT body FROM messages WHERE body LIKE '%The hub told the owner%⏰ ring%'"
LINES = f"SELECT CAST(content AS TEXT) FROM lines WHERE user != '{BOT}'"
UNFINISHED = (
    "SELECT 1 FROM inbox",
    "SELECT 1 FROM turns WHERE ended IS NULL",
    "SELECT 1 FROM outbox WHERE failure IS NULL",
)
