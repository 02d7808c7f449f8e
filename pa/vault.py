"""Passwords and keys, which the model uses by name and only where each is bound."""

import re
import secrets
import shutil
import string
from collections import deque
from collections.abc import Iterable
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from harness.agent.messages import Outside
from harness.agent.tools import Context, Family, Tool
from harness.host.errors import Problem
from harness.host.home import write_private
from harness.host.language import Text
from pa.chat import Button, Command, Post
from pa.hub import Hub
from pa.markdown import escaped
from pa.policy import Permit

LONGEST = 16_000

ABOUT = Text("Store a password or key, unseen by the model", "保存密码或密钥，模型看不到")
USAGE = Text(
    "To store one, send /secret NAME and then the value by itself. A site (https://example.com) "
    "or an installed program after the name binds it there.",
    "先发送 /secret 名称，再单独发送它的值即可保存。在名称后写上网站（https://example.com）或已安装的程序，可将它绑定到那里。",
)
NOT_STORED = Text("Nothing was stored.", "没有保存任何内容。")
SEND = Text(
    "Send the value of {name} as your next message. The model will not see it.",
    "请在下一条消息中发送 {name} 的值，模型不会看到它。",
)
CANCEL = Text("Cancel", "取消")
CANCELLED = Text("No longer waiting for a secret.", "已不再等待输入密钥。")
STORED = Text("Stored the secret {name}: {places}.", "已保存密钥 {name}：{places}。")
UNBOUND = Text("you will be asked at its first use", "首次使用时会征求你的同意")
BIND = Text("Give this secret to this place, from now on?", "今后允许在此处使用这个密钥吗？")
BAD_NAME = Text(
    "A secret's name is one word of up to 64 letters, digits, _ . or -.",
    "密钥名称须为一个词，最多 64 个文字、数字或 _ . - 字符。",
)
BAD_VALUE = Text(
    "A secret's value must be text of 1 to {longest} characters.",
    "密钥的值须为 1 到 {longest} 个字符的文本。",
)
BAD_PLACE = Text(
    "A secret is bound to a site, written as https://example.com, or to an installed program.",
    "密钥只能绑定到网站（写成 https://example.com）或已安装的程序。",
)
UNKNOWN = Text(
    "There is no secret {name}. Store it with /secret {name}.",
    "没有名为 {name} 的密钥，可用 /secret {name} 保存。",
)
DAMAGED = Text(
    "{path} is damaged. Restore it from a backup, or move it away to start an empty vault.",
    "{path} 已损坏。请从备份恢复，或将它移走以新建空的保险库。",
)


class _Secret(Struct, frozen=True):
    value: str
    places: tuple[str, ...] = ()
    generated: bool = False


class Vault:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._path = hub, hub.home / "vault.json"
        try:
            stored = self._path.read_bytes() if self._path.exists() else b"{}"
            self._secrets = msgspec.json.decode(stored, type=dict[str, _Secret])
        except msgspec.DecodeError:
            raise Problem(DAMAGED(path=self._path)) from None
        for name, secret in self._secrets.items():
            hub.secrets.add(name, secret.value)

    def names(self) -> dict[str, tuple[str, ...]]:
        """Each secret's name, and where it is bound."""
        return {name: secret.places for name, secret in self._secrets.items()}

    def use(self, name: str, place: str, context: Context | None = None) -> str:
        """The value, for a web origin or a program that it is bound to.

        If it is bound nowhere yet, a tool's `context` lets the owner bind it with a tap.
        """
        place = _place(place)
        if context and not self.check(name, place):
            self._hub.policy.require(context, Permit("secret", BIND(), f"{name} → {place}"))
            self.bind(name, [place])
        if not self.check(name, place):
            raise Problem(f"The owner must bind {name} first: pa secret bind {name} {place}")
        return self._secrets[name].value

    def check(self, name: str, place: str) -> bool:
        """True if it is bound here, False if nowhere yet, and a `Problem` if elsewhere."""
        places, place = self._find(name).places, _place(place)
        if places and place not in places:
            raise Problem(
                f"{name} may be used only with {', '.join(places)}. Only the owner can change "
                "that, with `pa secret bind`."
            )
        return bool(places)

    def store(self, name: str, value: str, places: Iterable[str] = ()) -> None:
        """For the owner's own acts. With no places, a secret that is replaced keeps its own."""
        places = tuple(map(_place, places)) or self.names().get(name, ())
        self._put(name, _Secret(value, places))

    def bind(self, name: str, places: Iterable[str]) -> None:
        """For the owner's own acts: allow it in these places too."""
        secret = self._find(name)
        places = tuple(dict.fromkeys((*secret.places, *map(_place, places))))
        self._put(name, msgspec.structs.replace(secret, places=places))

    def generate(self, name: str, places: Iterable[str]) -> str:
        """Make, store and return a password. Asking again gives the same, and replaces nothing."""
        places = tuple(map(_place, places))
        if old := self._secrets.get(name):
            if not (old.generated and places and set(places) <= set(old.places)):
                raise Problem(f"There is a secret {name} already. Choose another name.")
            return old.value
        # Sites ask for one of each kind.
        kinds = [string.ascii_uppercase, string.ascii_lowercase, string.digits, "!@#-_"]
        value = "".join(map(secrets.choice, kinds + ["".join(kinds[:3])] * 12))
        self._put(name, _Secret(value, places, generated=True))
        return value

    def remove(self, name: str) -> None:
        self._find(name)
        self._save({key: secret for key, secret in self._secrets.items() if key != name})

    async def reveal(self, name: str) -> str:
        """For the command line alone."""
        return self._find(name).value

    async def list_secrets(self) -> str | Outside:
        """The names of the stored secrets, and the sites or programs that each may be given to."""
        lines = [f"{name}: {', '.join(at) or 'not bound yet'}" for name, at in self.names().items()]
        text = "\n".join(lines) or "None. The owner stores one with /secret NAME."
        # The model chose the names of generated ones, perhaps at a page's bidding.
        return (
            Outside("the vault", text) if any(s.generated for s in self._secrets.values()) else text
        )

    def _find(self, name: str) -> _Secret:
        if name not in self._secrets:
            raise Problem(UNKNOWN(name=name))
        return self._secrets[name]

    def _put(self, name: str, secret: _Secret) -> None:
        if not 0 < len(secret.value) <= LONGEST or "\0" in secret.value:
            raise Problem(BAD_VALUE(longest=LONGEST))
        self._save(self._secrets | {_name(name): secret})
        self._hub.secrets.add(name, secret.value)

    def _save(self, changed: dict[str, _Secret]) -> None:
        write_private(self._path, msgspec.json.encode(changed).decode())
        self._secrets = changed


class _Entry:
    """`/secret NAME` and the message after it, which may both be delivered more than once."""

    def __init__(self, hub: Hub, vault: Vault) -> None:
        hub.db.migrate("vault", ["CREATE TABLE vault_messages (key TEXT PRIMARY KEY)"])
        self._db, self._chat, self._vault = hub.db, hub.chat, vault
        # What came before the command must not be taken for the value when it comes again.
        self._earlier: deque[str] = deque(maxlen=200)

    def intercept(self, key: str, conversation: str, text: str) -> bool:
        if self._db.value("SELECT 1 FROM vault_messages WHERE key = ?", key):
            return True
        first, *words = text.split() or [""]
        command = first[1:].partition("@")[0].lower() if first.startswith("/") else ""
        awaited = self._db.get(f"vault:{conversation}")
        if awaited and key in awaited["earlier"]:
            return False
        begins = command == "secret" and bool(words)
        if not begins and (not awaited or not first or command in self._chat.commands):
            self._earlier.append(key)
            if awaited and first:
                self._db.set(f"vault:{conversation}", None)
                self._chat.send(conversation, CANCELLED())
            return False
        with self._db.transaction():
            self._db.run("INSERT INTO vault_messages VALUES (?)", key)
            self._db.set(f"vault:{conversation}", None)
            try:
                if begins:
                    self._begin(conversation, words[0], words[1:])
                else:
                    self._finish(conversation, awaited["name"], text.strip(), awaited["places"])
            except Problem as problem:  # It does not quote the words: one may be the value.
                self._chat.send(
                    conversation, f"{NOT_STORED()} {escaped(str(problem))}\n\n{USAGE()}"
                )
        return True

    def _begin(self, conversation: str, name: str, places: list[str]) -> None:
        awaited = {"name": _name(name), "places": _installed(places), "earlier": [*self._earlier]}
        self._db.set(f"vault:{conversation}", awaited)
        self._chat.send(conversation, Post(SEND(name=escaped(name)), (Button(CANCEL(), "secret"),)))

    def _finish(self, conversation: str, name: str, value: str, places: list[str]) -> None:
        self._vault.store(name, value, places)
        bound = ", ".join(self._vault.names()[name]) or UNBOUND()
        self._chat.post(STORED(name=escaped(name), places=escaped(bound)), conversation)

    async def cancel(self, conversation: str, arg: str) -> str:
        self._db.set(f"vault:{conversation}", None)
        return CANCELLED()

    async def show(self, conversation: str, args: str) -> str:
        names = self._vault.names().items()
        lines = [f"- {escaped(name)}: {escaped(', '.join(at)) or UNBOUND()}" for name, at in names]
        return "\n".join([*lines, "", USAGE()]).strip()


def _name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise Problem(BAD_NAME())
    return name


def _place(place: str) -> str:
    """A web address as its origin; a program as it is."""
    if "://" not in place:
        return place
    try:
        parts = urlsplit(place)
        host = (parts.hostname or "").encode("idna").decode()
        usual = {"http": 80, "https": 443}[parts.scheme]
        port = "" if parts.port in (None, usual) else f":{parts.port}"
    except (ValueError, KeyError):
        raise Problem(BAD_PLACE()) from None
    if not host or "\\" in parts.netloc:  # A browser ends the host at a backslash.
        raise Problem(BAD_PLACE())
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}"


def _installed(places: list[str]) -> list[str]:
    """Places as the owner typed them, checked."""
    if not all("://" in place or shutil.which(place) for place in places):
        raise Problem(BAD_PLACE())
    return [*map(_place, places)]


def install(hub: Hub) -> Vault:
    vault = Vault(hub)
    entry = _Entry(hub, vault)
    hub.chat.intercept = entry.intercept
    hub.chat.commands["secret"] = Command(ABOUT, entry.show)
    hub.chat.buttons["secret"] = entry.cancel
    listing = Tool.of(vault.list_secrets, reads=True)
    hub.tools.add_family(Family("secrets", "names of stored passwords and keys", [listing]))

    async def change(
        action: str = "list", name: str = "", value: str = "", places: Iterable[str] = ()
    ) -> dict[str, tuple[str, ...]]:
        if action == "set":
            vault.store(name, value, _installed([*places]))
        elif action == "bind":
            vault.bind(name, _installed([*places]))
        elif action == "remove":
            vault.remove(name)
        return vault.names()

    hub.api |= {"secrets": change, "secret_value": vault.reveal}
    return vault
