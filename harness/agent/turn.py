"""A turn's stored progress, from which it goes on after a crash."""

from dataclasses import dataclass, field

from harness.agent.messages import Call, Message, Origin
from harness.agent.transcript import Transcript
from harness.host.database import Database


def top(conversation: str) -> str:
    """The conversation that `name/…` lies under. Any other is its own."""
    return conversation.partition("/")[0]


@dataclass
class Turn:
    id: int
    conversation: str
    origin: Origin
    errand: str
    goal: str
    """The words that began the errand."""
    db: Database = field(repr=False)
    transcript: Transcript = field(repr=False)
    history: list[Message] = field(default_factory=list, repr=False)
    steps: int = 0
    begun: str = ""
    """The last call with effects that was started."""

    @property
    def nested(self) -> bool:
        """Whether it works under another conversation, as a specialist does."""
        return top(self.conversation) != self.conversation

    @property
    def marked(self) -> bool:
        return any(message.marked for message in self.history)

    def add(self, message: Message) -> Message:
        """Store a message. That is progress, so earlier crashes no longer count against it."""
        steps = self.steps + (message.role == "assistant")
        with self.db.transaction():
            message = self.transcript.add(self.conversation, message, self.id)
            self.db.run("UPDATE turns SET steps = ?, crashes = 0 WHERE id = ?", steps, self.id)
        self.steps = steps
        self.history.append(message)
        return message

    def pending(self) -> list[Call]:
        """The calls that have no result yet."""
        answered = set()
        for message in reversed(self.history):
            if message.role != "tool":
                return [call for call in message.calls if call.id not in answered]
            answered.add(message.call_id)
        return []

    async def begin(self, call: Call) -> None:
        """Put it on the disk that this call may have had its effect."""
        self.db.run("UPDATE turns SET begun = ? WHERE id = ?", call.id, self.id)
        self.begun = call.id
        await self.db.sync()
