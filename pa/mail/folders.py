"""How folders, and the mails in them, are named."""

import re
from typing import Literal, NamedTuple, Self, cast

from harness.host.errors import Problem

Folder = Literal["inbox", "junk", "sent", "archive"]


class State(NamedTuple):
    """A folder, as it was when it was opened."""

    validity: int
    next_uid: int
    """0 if the server does not tell."""
    mails: int


class Stub(NamedTuple):
    """What the server knows of a mail without opening it."""

    uid: int
    size: int
    arrived: float
    read: bool


class MailId(NamedTuple):
    """It holds the folder's UIDVALIDITY, so it can never come to mean another mail."""

    folder: Folder
    validity: int
    uid: int

    def __str__(self) -> str:
        return f"{self.folder}-{self.validity}-{self.uid}"

    @classmethod
    def of(cls, text: str) -> Self:
        if not (match := re.fullmatch(r"(inbox|junk|sent|archive)-(\d+)-([1-9]\d*)", text.strip())):
            raise Problem("That is no mail's id. Take one from mail_search.")
        return cls(cast(Folder, match[1]), int(match[2]), int(match[3]))
