"""What the owner is sent as a turn goes on and ends."""

from collections.abc import Callable

from harness.agent.conversations import Conversations
from harness.agent.events import Ended, Event, Spoke
from harness.agent.messages import OWNER
from harness.agent.model import OverBudget
from harness.agent.turn import Turn
from harness.host.language import Text
from pa.chat import Button, Chat, Post
from pa.markdown import escaped, fenced

CONTINUE = Text("Continue", "继续")
RETRY = Text("Try again", "重试")
RAISE_CAP = Text("Raise today's cap", "提高今日上限")
GOING_ON = Text("Going on.", "继续进行。")
PAUSED = Text("Paused here.", "先暂停在这里。")
SET_ASIDE = Text(
    "I crashed several times on this message, so I have set it aside. It is stored, "
    "and the log may say why. Please put it another way.",
    "处理这条消息时我多次崩溃，只好先搁置。消息已保存，原因可查看日志。请换个方式再说一次。",
)
MAY_HAVE_RUN = Text(
    "The steps marked → may have been carried out. Check them before you ask again.",
    "标有 → 的步骤可能已经执行，再次要求之前请先核实。",
)


class Answers:
    def __init__(self, chat: Chat, conversations: Conversations) -> None:
        self.editors: list[Callable[[Turn, Post], Post]] = []
        """Each may change the post with which a turn ends."""
        self._chat, self._conversations = chat, conversations
        conversations.listeners.append(self._report)
        chat.buttons["go_on"] = self._go_on

    def _report(self, turn: Turn, event: Event) -> None:
        if turn.nested:
            return  # Whoever started background work reports it.
        post = None
        if isinstance(event, Spoke) and turn.origin == OWNER:
            post = Post(event.text, quiet=True, marked=turn.marked)
        elif isinstance(event, Ended) and (post := closing(turn, event)):
            for edit in self.editors:
                post = edit(turn, post)
        if post:
            self._chat.send(turn.conversation, post)

    async def _go_on(self, conversation: str, turn: str) -> str:
        self._conversations.carry_on(int(turn), "[The owner asks you to go on.]")
        return GOING_ON()


def closing(turn: Turn, ending: Ended) -> Post | None:
    match ending.how:
        case "answered":
            return Post(ending.text, marked=turn.marked)
        case "paused":
            button = Button(CONTINUE(), "go_on", str(turn.id))
            return Post(f"{ending.text}\n\n{PAUSED()}", (button,), marked=turn.marked)
        case "failed" if isinstance(ending.error, OverBudget):
            return Post(escaped(ending.text), (Button(RAISE_CAP(), "raise_cap", str(turn.id)),))
        case "failed":
            return Post(escaped(ending.text), (Button(RETRY(), "go_on", str(turn.id)),))
        case "set_aside":
            caution = MAY_HAVE_RUN() if "\n→ " in ending.text else ""
            return Post(f"{SET_ASIDE()}\n{fenced(ending.text)}\n{caution}".strip(), marked=True)
    return None
