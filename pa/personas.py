"""The owner's persona file, which always applies, and personas to switch to in a topic."""

from pathlib import Path

from harness.agent.tools import Context, Family, Tool
from harness.agent.turn import top
from harness.host.errors import Problem
from harness.host.language import Text
from pa.chat import Button, Command, Post
from pa.hub import Hub
from pa.markdown import escaped
from pa.policy import Permit

READY_MADE = Path(__file__).with_name("prompts") / "personas"
NONE = "default"
LONGEST = 20_000

ABOUT = Text("Switch this topic's persona", "切换这个话题的角色")
CURRENT = Text("The persona here is {name}.", "当前角色：{name}。")
UNKNOWN = Text(
    "There is no persona {name}. Choose from {known}, or write {folder}/{name}.md.",
    "没有名为 {name} 的角色。可选：{known}；也可以自己写 {folder}/{name}.md。",
)
UNREADABLE = Text(
    "{path} must be UTF-8 text of at most {limit} characters. Save it again that way.",
    "{path} 必须是不超过 {limit} 字的 UTF-8 文本，请重新保存。",
)
REWRITE = Text("Replace my persona file with this?", "用以下内容替换我的角色文件？")


class Personas:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._own, self._folder = hub.home / "persona.md", hub.home / "personas"

    def prompt(self, conversation: str) -> str:
        name = self._hub.db.get(f"persona:{top(conversation)}")
        paths = [self._own, self._files().get(name)] if name else [self._own]
        return "\n\n".join(_read(path) for path in paths if path and path.exists())

    async def command(self, conversation: str, name: str) -> str | Post:
        if name:
            return await self.switch(conversation, name)
        current = CURRENT(name=escaped(self._hub.db.get(f"persona:{conversation}", NONE)))
        names = [name for name in (NONE, *self._files()) if len(name.encode()) < 56]
        return Post(current, tuple(Button(name, "persona", name) for name in names), columns=3)

    async def switch(self, conversation: str, name: str) -> str:
        name, files = name.lower(), self._files()
        if name in files:
            _read(files[name])
        elif name != NONE:
            raise Problem(UNKNOWN(name=name, known=", ".join([NONE, *files]), folder=self._folder))
        self._hub.db.set(f"persona:{conversation}", name if name in files else None)
        return CURRENT(name=escaped(name))

    async def write_persona(self, context: Context, text: str) -> str:
        """Replace the owner's persona file, which ends your instructions, with this whole text."""
        if len(text) > LONGEST:
            raise Problem(f"A persona has at most {LONGEST} characters.")
        if context.marked:
            self._hub.policy.require(context, Permit("persona", REWRITE(), text))
        if self._own.exists():
            self._own.replace(self._own.with_suffix(".md.old"))
        self._own.write_text(text, encoding="utf-8")
        return "Saved. It applies from the next turn."

    def _files(self) -> dict[str, Path]:
        paths = (*sorted(READY_MADE.glob("*.md")), *sorted(self._folder.glob("*.md")))
        return {path.stem.lower(): path for path in paths}


def _read(path: Path) -> str:
    try:
        if len(text := path.read_text(encoding="utf-8-sig").strip()) <= LONGEST:
            return text
    except UnicodeDecodeError:
        pass
    raise Problem(UNREADABLE(path=path, limit=LONGEST))


def install(hub: Hub) -> None:
    personas = Personas(hub)
    hub.prompt.append(personas.prompt)
    hub.chat.commands["persona"] = Command(ABOUT, personas.command)
    hub.chat.buttons["persona"] = personas.switch
    tools = [Tool.of(personas.write_persona)]
    hub.tools.add_family(Family("persona", "change your own character", tools))
