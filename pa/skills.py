"""Skills in the SKILL.md convention: folders of instructions that are read when they fit a task.

Their text counts as the owner's, who installed or approved each. No tool or command can change it.
"""

import contextlib
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import msgspec

from harness.agent.tools import Context, Family, Tool
from harness.host import paths
from harness.host.errors import Problem
from harness.host.language import Text
from pa.files import Files
from pa.hub import Hub
from pa.policy import Permit

NAME = re.compile(r"\w[\w-]{0,63}")
LONGEST, LONGEST_WRITTEN, LONGEST_DESCRIPTION = 200_000, 10_000, 1_024
IN_PROMPT = 400
"""Bytes of each prompt that the list of skills may take."""

UNREADABLE = Text(
    "{path} must be UTF-8 text of at most {most:,} bytes. Save it again that way.",
    "{path} 必须是不超过 {most:,} 字节的 UTF-8 文本，请重新保存。",
)
NO_DESCRIPTION = Text(
    "{path} must begin with a block between two --- lines that has a description.",
    "{path} 的开头须有夹在两行 --- 之间的说明，其中要有 description。",
)
ADD = Text("Add this skill? I will follow it from now on.", "添加这个技能吗？今后我会照它行事。")
REPLACE = Text("Replace the skill of that name with this?", "用以下内容替换同名技能吗？")


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    folder: Path


def read_skill_folder(folder: Path) -> Skill:
    """Raises `Problem` if it holds no usable SKILL.md."""
    path = folder / "SKILL.md"
    facts = path.stat()
    return _parsed(path, facts.st_mtime_ns, facts.st_size)


@lru_cache(maxsize=1_000)
def _parsed(path: Path, *version: int) -> Skill:
    head = re.match(r"\s*---[ \t]*\n(.*?)\n---", _text(path), re.DOTALL)
    if not (head and (description := front_matter(head[1], "description"))):
        raise Problem(NO_DESCRIPTION(path=path))
    name = front_matter(head[1], "name") or path.parent.name
    name = re.sub(r"[^\w-]+", "-", name.lower()).strip("-")[:64] or "skill"
    return Skill(name, description[:LONGEST_DESCRIPTION], path.parent)


def front_matter(head: str, key: str) -> str:
    """One field, on one line. Many skills are not valid YAML as a whole, for a colon in a text."""
    found = re.search(rf"^{key}:(.*(?:\n(?:[ \t].*)?$)*)", head, re.MULTILINE)
    value = found[1].strip() if found else ""
    if found and value.startswith(tuple("\"'|>")):
        import yaml

        with contextlib.suppress(yaml.YAMLError):
            value = str(yaml.load(found[0], yaml.BaseLoader)[key])
    return " ".join(value.split())


def installed(root: Path) -> tuple[dict[str, Skill], list[Problem]]:
    """The skills by name, and what is wrong with the folders that are none."""
    skills, problems = {}, []
    for path in sorted(root.glob("[!.]*/SKILL.md")):
        try:
            skill = read_skill_folder(path.parent)
            skills[skill.name] = skill
        except (Problem, OSError) as error:
            problems.append(Problem(str(error)))
    return skills, problems


def _text(path: Path) -> str:
    with contextlib.suppress(UnicodeDecodeError):
        if path.stat().st_size <= LONGEST:
            return path.read_text(encoding="utf-8-sig")
    raise Problem(UNREADABLE(path=path, most=LONGEST))


class Skills:
    def __init__(self, hub: Hub) -> None:
        self.root, self._policy = hub.home.resolve() / "skills", hub.policy
        tools = [Tool.of(self.read_skill, reads=True), Tool.of(self.write_skill)]
        self.family = Family("skills", "read or save a how-to", tools, discover=self._discover)

    def prompt(self, conversation: str) -> str:
        """As much as fits: descriptions, or only names, or the first names."""
        if not (skills := installed(self.root)[0]):
            return ""
        listing = "; ".join(f"{name}: {skill.description[:100]}" for name, skill in skills.items())
        if len(listing.encode()) > IN_PROMPT:
            listing = ", ".join(skills)
        if len(listing.encode()) > IN_PROMPT:
            listing = listing.encode()[:IN_PROMPT].decode(errors="ignore") + "… and more"
        return f"If one of your skills may fit a task, load the family skills first: {listing}"

    async def read_skill(self, name: str, file: str = "SKILL.md") -> str:
        """Read a skill, or a file that it refers to, and follow it."""
        if not (skill := installed(self.root)[0].get(name.lower())):
            raise Problem(f"There is no skill {name!r}. Load the family skills to list them.")
        path = (skill.folder / file).resolve()
        if not (path.is_relative_to(skill.folder.resolve()) and path.is_file()):
            raise Problem(f"The skill has no file {file!r}.")
        return f"[Its files and scripts are in {skill.folder}, read-only.]\n{_text(path)}"

    async def write_skill(
        self, context: Context, name: str, description: str, instructions: str
    ) -> str:
        """Save how an errand was done, for next time. The description says when to use it, and the
        instructions are Markdown steps, with no secret. The owner approves it."""
        if not (NAME.fullmatch(name := name.lower()) and description.strip()):
            raise Problem("Give a name such as weekly-report, and a description.")
        quoted = msgspec.json.encode(" ".join(description.split())).decode()
        text = f"---\nname: {name}\ndescription: {quoted}\n---\n\n{instructions.strip()}\n"
        if len(text) > LONGEST_WRITTEN:
            raise Problem(f"The owner must read it: keep it under {LONGEST_WRITTEN} characters.")
        old = installed(self.root)[0].get(name)
        self._policy.require(context, Permit("skill", REPLACE() if old else ADD(), text))
        folder = old.folder.resolve() if old else self.root / paths.safe_name(name)
        if old:
            paths.replace(folder / "SKILL.md.old", (folder / "SKILL.md").read_bytes())
        paths.replace(folder / "SKILL.md", text.encode())
        return f"The skill {name} is active."

    async def check(self) -> str:
        skills, problems = installed(self.root)
        if problems:
            raise problems[0]
        return ", ".join(skills)

    async def _discover(self) -> list[Tool]:
        skills = installed(self.root)[0].values()
        self.family.guide = "\n".join(f"- {skill.name}: {skill.description}" for skill in skills)
        return self.family.tools


def install(hub: Hub, files: Files) -> None:
    skills = Skills(hub)
    files.open_folder(skills.root)
    hub.prompt.append(skills.prompt)
    hub.tools.add_family(skills.family)
    if any(skills.root.glob("*/SKILL.md")):
        hub.health.watch("skills", check=skills.check)
