"""Logging in to an account that the agent made needs no tap: the site learns nothing new.

It gets the password that was made for it, and a name that was typed there when that was approved.
"""

import hmac
from collections.abc import Iterable

from harness.host.database import Database
from pa.browser.wire import Step, Target
from pa.vault import Vault

MOVES = {
    ("fill", "name"),
    ("secret", "password"),
    ("fill", "box"),
    ("click", "box"),
    ("click", "submit"),
    ("press", "password"),
}
"""What may be done to each part of a login form."""


class Logins:
    def __init__(self, db: Database, vault: Vault) -> None:
        self._db, self._vault = db, vault

    def signed_up(self, password: str, typed: Iterable[str]) -> None:
        """Any of what was typed on the site may be the account's name."""
        for name in typed:
            self._db.set(_key(password, name), True)

    def is_own(self, pairs: list[tuple[Step, Target]]) -> bool:
        """Whether these steps do nothing but log in to such an account."""
        if not all((step.do, target.part) in MOVES for step, target in pairs):
            return False
        names = [step.text for step, target in pairs if target.part == "name"]
        secrets = [(step.text, target.url) for step, target in pairs if step.do == "secret"]
        return (
            len(names) == len(secrets) == 1
            and all(step.text == "Enter" for step, _ in pairs if step.do == "press")
            and self._vault.check(*secrets[0])
            and bool(self._db.get(_key(self._vault.use(*secrets[0]), names[0])))
        )


def _key(password: str, name: str) -> str:
    """It lapses when the secret is removed or replaced."""
    return f"browser.login:{hmac.new(password.encode(), name.encode(), 'sha256').hexdigest()}"
