"""`pa skill`. It changes only the home's `skills` folder, which a running hub reads each turn."""

import re
import shutil
import tempfile
from pathlib import Path
from urllib.parse import unquote

import click

from delegates.git import Git
from harness.host.errors import Problem
from harness.host.home import find_home
from harness.host.language import Text
from harness.host.paths import safe_name
from harness.host.text import printable
from pa.skills import Skill, installed, read_skill_folder

LARGEST = 100 << 20
FOLDER_PAGE = re.compile(r"(https://.+?)(?:/-)?/(?:tree|blob)/([^/]+)/?(.*?)(?:/?SKILL\.md)?")

NOT_FOUND = Text(
    "{source} is neither a folder nor a git address.", "{source} 既不是文件夹，也不是 git 地址。"
)
NONE_THERE = Text("{source} holds no SKILL.md.", "{source} 中没有 SKILL.md。")
UNKNOWN = Text("There is no skill {name}. There are: {known}.", "没有技能 {name}。现有：{known}。")
EXISTS = Text(
    "The skill {name} is there already. Add --replace to replace it.",
    "技能 {name} 已存在。要替换它，请加上 --replace。",
)
TOO_LARGE = Text(
    "{name} has over {most} MB. Copy the folder without its large files, and add that.",
    "{name} 超过 {most} MB。请复制该文件夹并去掉大文件后再添加。",
)
ADDED = Text(
    "The agent follows a skill as if you had written it. Read what you added: {folder}",
    "助手会把技能当作你亲自写的指示来执行。请读一遍刚添加的内容：{folder}",
)


@click.group()
def skill() -> None:
    """Add, list and remove skills: folders with a SKILL.md."""


@skill.command()
@click.argument("source")
@click.option("--only", multiple=True, metavar="NAME", help="Of several skills, add just this one.")
@click.option("--replace", is_flag=True, help="Replace a skill of the same name.")
def add(source: str, only: tuple[str, ...], replace: bool) -> None:
    """Add the skills in a folder, a git repository, or a folder's page on GitHub or GitLab."""
    root = find_home("pa") / "skills"
    root.mkdir(exist_ok=True)
    have = installed(root)[0]
    with tempfile.TemporaryDirectory(prefix=".", dir=root, ignore_cleanup_errors=True) as scratch:
        found = _skills(_fetch(source, Path(scratch, "source")), source)
        chosen = [_named(name, found) for name in only or found]
        places = {}
        for each in chosen:
            old = have.get(each.name)
            places[each] = old.folder if old else root / safe_name(each.name)
            if places[each].exists() and not replace:
                raise Problem(EXISTS(name=each.name))
            _copy(each, Path(scratch, "new", places[each].name))
        for each, place in places.items():
            if place.exists():
                place.rename(Path(scratch, f"old-{place.name}"))
            Path(scratch, "new", place.name).rename(place)
            _show(each)
    click.echo(ADDED(folder=root))


@skill.command("list")
def list_() -> None:
    """Show each skill and when it is used."""
    skills, problems = installed(find_home("pa") / "skills")
    for each in skills.values():
        _show(each)
    for problem in problems:
        click.echo(problem, err=True)


@skill.command()
@click.argument("name")
def remove(name: str) -> None:
    """Delete a skill."""
    folder = _named(name, installed(find_home("pa") / "skills")[0]).folder
    folder.unlink() if folder.is_symlink() else shutil.rmtree(folder)


def _fetch(source: str, scratch: Path) -> Path:
    local = Path(source).expanduser().resolve()
    if local.is_dir() or (local.name == "SKILL.md" and local.exists()):
        return local if local.is_dir() else local.parent
    if not re.match(r"[a-z]+://|[\w.-]+@[\w.-]+:", source):
        raise Problem(NOT_FOUND(source=source))
    page = FOLDER_PAGE.fullmatch(source)
    url, branch, inside = page.groups() if page else (source.rstrip("/"), "", "")
    clone = scratch / safe_name(url.removesuffix(".git"))
    options = ["--depth=1", "--config=core.symlinks=false", *[f"--branch={branch}"] * bool(branch)]
    Git(scratch.parent)("clone", *options, "--", url, str(clone))
    return clone / unquote(inside)


def _skills(folder: Path, source: str) -> dict[str, Skill]:
    own = folder / "SKILL.md"
    found = {}
    for path in [own] if own.is_file() else sorted(folder.rglob("SKILL.md")):
        try:
            each = read_skill_folder(path.parent)
            if not path.is_symlink():
                found[each.name] = each
        except Problem as problem:
            click.echo(problem, err=True)
    if not found:
        raise Problem(NONE_THERE(source=source))
    return found


def _copy(source: Skill, target: Path) -> None:
    """Without links, which could lead to the owner's own files."""
    size = 0

    def skipped(folder: str, names: list[str]) -> list[str]:
        nonlocal size
        size += sum(Path(folder, name).lstat().st_size for name in names)
        if size > LARGEST:
            raise Problem(TOO_LARGE(name=source.name, most=LARGEST >> 20))
        return [n for n in names if n in (".git", ".env") or Path(folder, n).is_symlink()]

    shutil.copytree(source.folder, target, ignore=skipped)


def _named(name: str, skills: dict[str, Skill]) -> Skill:
    if name.lower() not in skills:
        raise Problem(UNKNOWN(name=name, known=", ".join(skills) or "-"))
    return skills[name.lower()]


def _show(each: Skill) -> None:
    click.echo(f"{each.name}\t{printable(each.description)}")
