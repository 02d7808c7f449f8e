"""What a model is given for an image: the picture, a description, or the reason for neither."""

from harness.agent.messages import Message, Outside
from harness.agent.model import Request
from harness.agent.prompt import read_prompt
from harness.agent.providers.faults import Fault
from harness.agent.providers.pictures import Picture, Pictures, Version, version
from harness.agent.providers.provider import Provider
from harness.host.database import Database

UNREADABLE = "[The image {path} is missing, damaged or in an unknown format. Say so if it matters.]"
UNSEEN = "[You cannot see the image that was here, because {why}. It is kept at {path}. Say so.]"
TEXT_ONLY = "you did not take it and no [model.vision] is set to describe it"
UNDESCRIBED = "the model that describes images failed"

MIGRATIONS = [
    """CREATE TABLE descriptions (
        path TEXT PRIMARY KEY, size INTEGER NOT NULL, changed INTEGER NOT NULL, text TEXT NOT NULL)"""
]
DESCRIBED = "SELECT text FROM descriptions WHERE path = ? AND size = ? AND changed = ?"


class Sight:
    def __init__(self, db: Database) -> None:
        db.migrate("sight", MIGRATIONS)
        self.describer: Provider | None = None
        self._db, self._pictures = db, Pictures()
        self._failed: set[Version] = set()

    async def show(self, path: str, sees: bool) -> Picture | str:
        file = version(path)
        if file and not sees and (described := self._db.value(DESCRIBED, *file)):
            return str(described)
        if not (file and (picture := await self._pictures.get(file))):
            return UNREADABLE.format(path=path)
        if sees:
            return picture
        if self.describer and file not in self._failed:
            prompt = read_prompt(__file__, "describe")
            request = Request("", [Message("user", prompt, images=(path,))], "vision")
            try:
                reply = await self.describer.reply(request, None, patient=True)
            except Fault:
                self._failed.add(file)  # Or each later turn would wait for it again.
            else:
                described = Outside(f"a description of the image {path}", reply.text).labelled()
                self._db.run("REPLACE INTO descriptions VALUES (?, ?, ?, ?)", *file, described)
                return described
        return UNSEEN.format(path=path, why=UNDESCRIBED if self.describer else TEXT_ONLY)

    def erase(self, turn: int, message: Message) -> None:
        """Drop the descriptions of an erased message's images."""
        for path in message.images:
            self._db.run("DELETE FROM descriptions WHERE path = ?", path)

    async def insist(self, path: str, sees: bool) -> Picture | str:
        """For the describer, which is of no use without the picture."""
        if not sees:
            raise Fault("rejected", f"it did not take {path}")
        return await self.show(path, sees)
