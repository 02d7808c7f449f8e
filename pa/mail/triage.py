"""Tells the owner of new mail that matters, in few messages however much arrives."""

import asyncio
import logging
from collections import defaultdict

import msgspec

from harness.agent.messages import Message, Outside
from harness.agent.model import ModelError, ask
from harness.agent.prompt import read_prompt
from harness.agent.turn import top
from harness.host.language import Text, spoken
from harness.host.text import beginning
from pa.chat import Post
from pa.hub import Hub
from pa.mail.records import Arrival
from pa.markdown import escaped

log = logging.getLogger(__name__)

JUDGED = 50
"""Mails that the model is shown at once. Any more are only counted."""
EXCERPT = 700
LINES = 5
LONGEST_PAUSE = 3600

NEW = Text("Mail from {sender}: {gist}", "来自 {sender} 的邮件：{gist}")
REPLY = Text("Reply from {sender}: {gist}", "{sender} 回复了：{gist}")
BOUNCE = Text("A mail was not delivered, says {sender}: {gist}", "邮件未能送达（{sender}）：{gist}")
MORE = Text("{count} more in the mailbox. Ask me for them.", "邮箱里还有 {count} 封，需要时问我。")


class Triage:
    def __init__(self, hub: Hub, pause: float) -> None:
        self._hub, self._db, self._pause = hub, hub.db, pause
        self._due = asyncio.Event()

    def arrived(self) -> None:
        self._due.set()

    async def run(self) -> None:
        pause = self._pause
        while True:
            while not self._untold():
                pause = self._pause
                self._due.clear()
                await self._due.wait()
            await self._tell()
            await asyncio.sleep(pause)
            pause = min(pause * 2, max(LONGEST_PAUSE, self._pause))

    def _untold(self) -> int:
        return int(self._db.value("SELECT count(*) FROM mail_arrived WHERE untold"))

    async def _tell(self) -> None:
        last = self._db.value("SELECT max(id) FROM mail_arrived WHERE untold")
        sql = "SELECT * FROM mail_arrived WHERE untold ORDER BY answers IS NULL, id LIMIT ?"
        batch = [Arrival.of(row) for row in self._db.rows(sql, JUDGED)]
        unjudged = self._untold() - len(batch)
        gists = await self._judge([arrival for arrival in batch if not arrival.answers])
        with self._db.transaction():
            sql = "UPDATE mail_arrived SET untold = 0 WHERE untold AND id <= ? RETURNING id"
            # A wait may have taken some while the model thought.
            untold = {number for (number,) in self._db.rows(sql, last)}
            lines: defaultdict[str, list[str]] = defaultdict(list, {self._hub.chat.home: []})
            for arrival in batch:
                if arrival.answers and arrival.id in untold:
                    self._bring_back(arrival, lines)
            lines[self._hub.chat.home] += [
                _line(NEW, arrival, gist) for arrival, gist in gists if arrival.id in untold
            ]
            for conversation, news in lines.items():
                more = len(news[LINES:]) + unjudged * (conversation == self._hub.chat.home)
                if shown := news[:LINES] + [MORE(count=more)] * bool(more):
                    self._hub.chat.post(Post("\n\n".join(shown), marked=True), conversation)

    def _bring_back(self, reply: Arrival, lines: defaultdict[str, list[str]]) -> None:
        sql = "SELECT conversation FROM mail_sent WHERE id = ?"
        conversation = top(self._db.value(sql, reply.answers) or self._hub.chat.home)
        letter, news = reply.letter, lines[conversation]
        if len(news) < LINES:
            message = Message("user", "", "[This came back to a mail of yours:]", (reply.outside,))
            self._hub.conversations.record(conversation, message)
        gist = f"{letter.subject} · {letter.text}"
        news.append(_line(BOUNCE if letter.bounce else REPLY, reply, gist))

    async def _judge(self, batch: list[Arrival]) -> list[tuple[Arrival, str]]:
        """The mails that matter, each with its gist. If the model fails, all of them do."""
        if not batch:
            return []
        language = "Chinese" if spoken() == "zh" else "English"
        prompt = read_prompt(__file__, "triage").replace("{language}", language)
        numbered = dict(enumerate(batch, 1))
        text = "\n".join(
            Outside(f"mail {number}", str(each.letter)[:EXCERPT]).labelled()
            for number, each in numbered.items()
        )
        try:
            answer = await ask(self._hub.models, prompt, text, "mail")
            verdict = answer[answer.find("{") : answer.rfind("}") + 1]
            picked = msgspec.json.decode(verdict, type=dict[int, str])
            return [(numbered[number], gist) for number, gist in picked.items()]
        except (ModelError, msgspec.DecodeError, KeyError) as error:
            log.warning("mail is passed on unsorted: %s", error)
            return [(each, each.letter.subject or each.letter.warning) for each in batch]


def _line(form: Text, arrival: Arrival, gist: str) -> str:
    gist = beginning(gist, 240)
    return form(sender=escaped(arrival.letter.sender[:100] or "?"), gist=escaped(gist))
