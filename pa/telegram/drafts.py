"""Shows a reply as it is written, and that the agent is at work. All of it is best effort."""

import asyncio
import string
import time
from dataclasses import dataclass, field

from telegram.error import BadRequest, InvalidToken, TelegramError

from harness.agent.events import Called, Ended, Event, Retried, Wrote
from harness.agent.messages import OWNER, whole
from harness.agent.turn import Turn
from pa.hub import Hub
from pa.telegram.api import Api, flood_wait
from pa.telegram.rendering import Piece, render, split

FIRST, PACE = 0.25, 0.6
"""Seconds before the first sign, which a quick turn never costs, and between later ones."""
RENEW = 4
"""Telegram shows typing for five seconds."""
WORD = string.ascii_letters + string.digits + string.punctuation


@dataclass
class _Draft:
    written: list[str] = field(default_factory=list)
    task: asyncio.Task[None] = field(init=False)


class Drafts:
    def __init__(self, hub: Hub, api: Api) -> None:
        self._hub, self._api = hub, api
        self._drafts: dict[str, _Draft] = {}

    def follow(self, turn: Turn, event: Event) -> None:
        name = turn.conversation
        if not name.startswith("telegram:") or turn.nested or turn.origin != OWNER:
            return
        if isinstance(event, Ended):
            if ended := self._drafts.pop(name, None):
                ended.task.cancel()
            return
        if not (draft := self._drafts.get(name)):
            draft = self._drafts[name] = _Draft()
            draft.task = self._hub.tasks.spawn(self._show(turn, draft))
        if isinstance(event, Wrote):
            draft.written.append(event.text)
        elif isinstance(event, Retried | Called):
            draft.written.clear()

    async def _show(self, turn: Turn, draft: _Draft) -> None:
        bot, where = self._api.bot, self._api.to(turn.conversation)
        shown, renew_at, drafting = "", 0.0, True
        pause = FIRST
        while True:
            await asyncio.sleep(pause)
            pause = PACE
            # A word is held back until it is whole: half of a secret could not be scrubbed.
            text = self._hub.secrets.scrub(whole("".join(draft.written))).rstrip(WORD).strip()
            text = text if drafting else ""
            fresh = text == shown and time.monotonic() < renew_at
            if fresh or self._hub.chat.outbox("telegram").backlog():
                continue
            try:
                if drafting and (text or shown):  # An empty draft takes back what is void.
                    *_, last = split(render(text)) or [Piece("", [])]
                    await bot.send_message_draft(
                        draft_id=turn.id, text=last.text, entities=last.styles, **where
                    )
                else:
                    await bot.send_chat_action(action="typing", **where)
            except (BadRequest, InvalidToken):
                drafting = False
            except TelegramError as error:
                pause = flood_wait(error) or RENEW
            shown, renew_at = text, time.monotonic() + RENEW
