"""Plays the owner against a hub in this process, with no channel in between."""

import uuid

from pa.chat import TERMINAL, Said
from tests.support import eventually


class Owner:
    def __init__(self, hub, conversation=TERMINAL):
        self.hub, self.conversation = hub, conversation
        self.seen = []

    def posts(self):
        """What has been sent to the owner since this was last asked."""
        outbox = self.hub.chat.outbox(self.conversation.partition(":")[0])
        parcels = outbox.waiting(limit=1000)
        if parcels:
            outbox.confirm(parcels[-1].id)
        self.seen += [parcel.item for parcel in parcels]
        return [parcel.item for parcel in parcels]

    async def write(self, text, **more):
        """Send a message, and do not wait."""
        key = uuid.uuid4().hex
        if not self.hub.chat.intercept(key, self.conversation, text):
            await self.hub.chat.receive(Said(key, self.conversation, text, **more))

    async def say(self, text, **more):
        """Send a message, wait until the agent is idle, and return the new posts."""
        await self.write(text, **more)
        return await self.settled()

    async def tap(self, post, label):
        """Press a button, wait until the agent is idle, and return the new posts."""
        (button,) = (button for button in post.buttons if button.label == label)
        self.outcome = await self.hub.chat.tap(post.conversation, button.data)
        return await self.settled()

    async def settled(self):
        await self.hub.conversations.settled(self.conversation)
        return self.posts()

    async def expect(self, text):
        """Wait for a post that holds `text`."""

        def found():
            self.posts()
            return [post for post in self.seen if text in post.text]

        return (await eventually(found))[-1]
