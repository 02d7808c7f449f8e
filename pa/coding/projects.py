"""The owner's projects, which are `[projects.NAME]` in the config."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from delegates.projects import Project, create, propose
from delegates.settings import CodingConfig
from harness.host.errors import Problem
from harness.host.language import Text
from pa.hub import Hub

NAME = re.compile(r"\w[\w-]{0,39}")
GRANTS = ("project", "merge")

UNKNOWN = Text(
    "There is no project {name!r}. The projects are: {names}. Add one with `pa project add PATH`.",
    "没有名为 {name!r} 的项目。现有项目：{names}。可用 `pa project add 路径` 添加。",
)
BAD_NAME = Text(
    "{name!r} cannot name a project. Use up to 40 letters, digits, _ and -.",
    "{name!r} 不能用作项目名。请使用不超过 40 个字母、汉字、数字、_ 或 -。",
)
TAKEN = Text(
    "The name {name} is taken by {path}. Choose another.",
    "名称 {name} 已被 {path} 占用，请换一个。",
)
NOT_FULL = Text("must be a full path.", "应为完整路径。")
IN_WORKSPACE = Text(
    "{path} is in the agent's workspace, where its shell could change what git runs. "
    "Move it elsewhere first.",
    "{path} 位于智能体的工作区内，它的 shell 可能篡改 git 要执行的内容。请先把它移到别处。",
)


class Projects:
    def __init__(self, hub: Hub, settings: CodingConfig) -> None:
        self._hub, self._settings = hub, settings
        self._folder = Path(settings.folder or hub.home / "projects").expanduser()
        self._all = hub.config.section("projects", dict[str, Project])
        self.saved: Callable[[], None] = lambda: None
        """Called after each change."""

    def all(self) -> dict[str, Project]:
        return self._all

    def named(self, name: str) -> str:
        """The name as it is stored. An empty one will do if there is only one project."""
        found = [each for each in self._all if name.strip().casefold() in ("", each.casefold())]
        if name not in self._all and len(found) != 1:
            raise Problem(UNKNOWN(name=name, names=", ".join(self._all) or "-"))
        return name if name in self._all else found[0]

    def get(self, name: str) -> Project:
        project = self._all[self.named(name)]
        if not project.root.is_absolute():
            raise self._hub.config.problem(f"projects.{name}.path", NOT_FULL())
        self._refuse_workspace(project.root)
        return project

    def draft(self, path: str, name: str, changes: dict[str, Any]) -> tuple[str, Project]:
        """What adding a path would store: its present settings or a guess, with these changes."""
        folder = (self._hub.workspace / Path(path).expanduser()).resolve()
        self._refuse_workspace(folder)
        project = guess = propose(folder)
        for known, other in self._all.items():
            if other.root.resolve() == project.root and name in ("", known):
                name, project = known, other
        if not project.check:  # One that began from nothing may have tests by now.
            project = replace(project, setup=project.setup or guess.setup, check=guess.check)
        name = name or re.sub(r"\W+", "-", project.root.name).strip("-")[:40]
        self._check(name, project.root)
        changes = {key: value for key, value in changes.items() if value is not None}
        changes |= {key: self.cli(changes[key]) for key in ("cli", "critic") if key in changes}
        project = msgspec.convert(msgspec.to_builtins(project) | changes, Project)
        project.tip()
        return name, project

    def cli(self, name: str) -> str:
        """A CLI's name as the config spells it. Raises `Problem` if there is no such CLI."""
        from delegates.turns import named

        return named(self._settings, name)

    def save(self, name: str, project: Project | None) -> None:
        config = self._hub.config
        config.reload()
        config.save({f"projects.{name}": msgspec.to_builtins(project)})
        self._all = config.section("projects", dict[str, Project])
        self.saved()

    def create(self, name: str) -> None:
        path = self._folder / name
        self._check(name, path)
        if name in self._all or path.exists():
            raise Problem(TAKEN(name=name, path=path))
        self._refuse_workspace(path)
        self.save(name, create(path))

    async def remove(self, name: str) -> None:
        """Its grants go too, or a later project of that name would inherit them."""
        grants = self._hub.policy.grants
        for grant in await grants.standing():
            if grant["kind"] in GRANTS and grant["target"] == name:
                await grants.revoke(grant["id"])
        self.save(name, None)

    def _check(self, name: str, path: Path) -> None:
        if not NAME.fullmatch(name):
            raise Problem(BAD_NAME(name=name))
        if (other := self._all.get(name)) and other.root.resolve() != path:
            raise Problem(TAKEN(name=name, path=other.path))

    def _refuse_workspace(self, path: Path) -> None:
        if path.resolve().is_relative_to(self._hub.workspace.resolve()):
            raise Problem(IN_WORKSPACE(path=path))


def described(name: str, project: Project) -> str:
    """All that is set, as it will stand in the config."""
    fields = {"branch": project.branch} | msgspec.to_builtins(project)
    lines = (f"{key} = {msgspec.json.encode(value).decode()}" for key, value in fields.items())
    return "\n".join((f"[projects.{name}]", *lines))
