"""Those who use the two agents, and the models that serve them.

Each event has a name such as `e12`, which all that comes of it carries.
"""

import asyncio
import itertools
import json
import re
from dataclasses import dataclass

from harness.agent.calls import HELD, UNKNOWN
from pa.policy import WAITING
from tests.standins.mail import letter
from tests.standins.model import call, say
from tests.standins.napcat import GROUP, OTHER_GROUP, OWNER
from tests.standins.telegram import png

ASKS = {
    "chat": 280,
    "photo": 8,
    "document": 8,
    "search": 15,
    "browse": 2,
    "mcp": 2,
    "command": 50,
    "mail": 40,
    "post": 40,
    "remind": 35,
    "task": 20,
    "job": 8,
    "remember": 25,
}
"""What the owner asks of the model, and how often."""
OTHERS = {
    "note": 20,
    "status": 10,
    "letter": 40,
    "new row": 12,
    "edit row": 12,
    "chatter": 250,
    "mention": 100,
    "relay": 15,
    "owner's relay": 3,
}
TAPS = ("Once", "Try again", "Merge", "Decline")
TOPICS = 6
GOAL_AGAIN = "The request that you are working on"
CARRIED = r"outcome (e\d+)=(\w+)"
RESULT = r"\[called [^\n]*?\b(e\d+)\b[^\n]*\n\ntool: (.*?)(?=\n\n(?:user|assistant): |\Z)"


@dataclass(frozen=True)
class Event:
    name: str
    kind: str
    calm: bool
    """Nothing was wrong while it ran, so it must simply succeed."""


class People:
    def __init__(self, world, random, effects):
        self.events, self.denied = [], set()
        self.heard = set()
        """What the bot's model has been asked about."""
        self._world, self._random, self._effects = world, random, effects
        self._serial, self._tapped, self._first = itertools.count(), set(), {}

    async def act(self, kind, *, calm=False):
        world, number = self._world, len(self.events)
        name, telegram, napcat = f"e{number}", world.telegram, world.napcat
        words, topic = f"please {kind} {name} 谢谢", {"thread": self._random.randrange(TOPICS)}
        if kind.endswith("row") and not self._edit_notion(kind, name):
            kind = "chatter"
        self.events.append(Event(name, kind, calm))
        match kind:
            case "photo":
                telegram.send_photo(png(), words, **topic)
            case "document":
                telegram.send_document(words.encode(), "笔记.txt", words, **topic)
            case "note":
                telegram.say(f"/notes fact {name}", **topic)
            case "status":
                telegram.say("/status", **topic)
            case "letter":
                world.mail.drop([letter(f"invoice {name}")])
            case "chatter":
                group = self._random.choice((GROUP, OTHER_GROUP))
                await napcat.say(f"哈哈 {name}", user=20_000 + number % 7, group=group)
            case "mention" | "relay":
                await napcat.say(napcat.mention, words, user=30_000 + number)
            case "owner's relay":
                await napcat.say(napcat.mention, f"please fix {name}\n{_task(name)}", user=OWNER)
            case _ if kind in (*ASKS, "repeat"):
                telegram.say(words, **topic)

    def _edit_notion(self, kind, name):
        """False if there is nothing to edit yet."""
        notion = self._world.notion
        if len(notion.databases) < 3:
            return False
        if kind == "new row":
            return bool(notion.add_row(Memory=f"fact {name}"))
        if not (texts := [text for text in notion.texts() if text.startswith("fact")]):
            return False
        old = self._random.choice(texts)
        notion.edit(notion.row(old), Memory=f"corrected {name}, once {old}")
        return True

    def as_sent(self, message):
        """What tells one Telegram message from another, before any tap changed it."""
        return self._first.setdefault(
            message.id, (message.thread, message.text, str(message.keyboard))
        )

    async def tap(self):
        """The owner answers each card, now and then with a no or a double tap, and tries again
        only when told that the disk is at fault.
        """
        telegram, pressed = self._world.telegram, {}
        while True:
            for method, given in telegram.calls:
                if method == "answerCallbackQuery" and "disk" in given.get("text", ""):
                    self._tapped.discard(pressed[given["callback_query_id"]])
            telegram.calls.clear()
            for card in [m for m in telegram.messages if m.keyboard and m.id not in self._tapped]:
                self._tapped.add(card.id)
                self.as_sent(card)
                data = {b["text"]: b["callback_data"] for row in card.keyboard for b in row}
                label = next((label for label in TAPS if label in data), None)
                if label == "Once" and (name := self._to_deny(card)):
                    self.denied.add(name)
                    label = "Deny"
                for _ in range(bool(label) * (1 + (card.id % 5 == 0))):
                    pressed[telegram.press(card, data[label])] = card.id
            await asyncio.sleep(0.05)

    def _to_deny(self, card):
        number = int(re.search(r"\be(\d+)", card.text)[1])
        return number % 11 == 0 and not self.events[number].calm and f"e{number}"

    def think(self, seen):
        """The agent's model: each request gets its call, once, and then all get one answer.

        It keeps no state, so it repeats nothing unless the history that it is shown has a gap.
        """
        if not seen.tools:
            return self._background(seen)
        ends = [n for n, m in enumerate(seen.messages) if m.role == "assistant" and not m.calls]
        asked, outcomes, called = [], {}, {}
        for message in seen.messages[max(ends, default=-1) + 1 :]:
            if message.role == "user":
                asked += _requests(message.text.partition(GOAL_AGAIN)[0])
                for name, outcome in re.findall(CARRIED, message.text):
                    outcomes.setdefault(name, []).append(outcome)
            for made in message.calls:
                called[made.id] = next(iter(re.findall(r"\be\d+\b", str(made.arguments))), "")
            if message.role == "tool" and called[message.call_id] and HELD not in message.text:
                outcomes.setdefault(called[message.call_id], []).append(_outcome(message.text))
        for kind, name in asked:
            if kind == "mcp" and name not in outcomes and "mcp_odd__filler_0" not in seen.tools:
                return call("load_tools", family="mcp_odd")
            if name not in outcomes and (reply := self._call(kind, name)):
                return reply
        told = [f"{name}={kind if kind == 'due' else 'read'}" for kind, name in asked]
        told += [f"{name}={each}" for name, all in outcomes.items() for each in all]
        return say(f"answer {next(self._serial)}: {' '.join(told)}")

    def _call(self, kind, name):
        run = {"title": f"task {name}", "instruction": f"please due {name}", "when": "in 2s"}
        return {
            "search": call("web_search", query=name),
            "browse": call("browser_open", url=f"{self._world.site.url}/help?{name}"),
            "mcp": call("mcp_odd__filler_0", query=name),
            "command": call("shell", command=f"echo {name} >> {self._effects}", access="host"),
            "mail": call("mail_send", to=[f"{name}@example.org"], subject=name, body="你好"),
            "post": call("qq_post", group=str(GROUP), text=f"notice {name}"),
            "remind": call("remind", text=f"ring {name}", when="in 2s", more=True),
            "repeat": call(
                "remind", text=f"tick {name}", when="* * * * *", at_night=True, more=True
            ),
            "task": call("schedule_task", **run),
            "job": call("code", project="blog", task=f"{name}\n{_task(name)}"),
            "remember": call("remember", text=f"fact {name}"),
        }.get(kind)

    def _background(self, seen):
        if "running summary" in seen.system:
            return say(_summary(seen.last.rpartition("assistant: answer ")[2]))
        if "You sort the new mail" in seen.system:
            mails = re.findall(r'source="mail (\d+)".*?(invoice e\d+)', seen.last, re.DOTALL)
            return say(json.dumps(dict(mails)))
        return say('{"items": []}' if "list" in seen.system else "Nothing of note.")

    def think_for_bot(self, seen):
        if seen.tools == ["say"]:
            return call("say", messages=[f"banter {next(self._serial)}"])
        asked = _requests("\n".join(m.text for m in seen.messages if m.role == "user"))
        kinds, names = {kind for kind, _ in asked}, [name for _, name in asked]
        self.heard.update(names)
        if seen.tools and {"relay", "fix"} & kinds:
            return call("relay", coding="fix" in kinds)
        return say(f"answer {next(self._serial)}: {' '.join(names)}")


def _task(name):
    return f"RUN echo done > {name}.txt"


def _requests(text):
    own = re.sub(r"<outside .*?</outside>", "", text, flags=re.DOTALL)
    return re.findall(r"^ ?please (\w+) (e\d+)", own, re.MULTILINE)


def _summary(unanswered):
    """All that is needed to go on: the requests, and what came of their calls."""
    results = re.findall(RESULT, unanswered, re.DOTALL)
    outcomes = re.findall(CARRIED, unanswered)
    outcomes += [(name, _outcome(text)) for name, text in results if HELD not in text]
    lines = [f"please {kind} {name}" for kind, name in _requests(unanswered)]
    return "\n".join(["So far:", *lines, *(f"outcome {name}={how}" for name, how in outcomes)])


def _outcome(result):
    if UNKNOWN in result or "may or may not" in result:
        return "unknown"
    if WAITING in result:
        return "waiting"
    failed = re.search(r"^(Error|Not run)|\[Exit code (?!0)", result, re.MULTILINE)
    return "failed" if failed else "done"
