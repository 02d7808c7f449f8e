"""`pa project`."""

from pathlib import Path
from typing import Any

import click

from harness.host.language import Text
from pa.client import call

CONFIRM = Text(
    "Save this, and approve its commands? Options change it: see --help",
    "保存并批准其中的命令吗？可用选项修改，见 --help",
)
SAVED = Text("Saved {name}.", "已保存 {name}。")
REMOVED = Text("Removed {name}. Its files are untouched.", "已移除 {name}，其文件未受影响。")
NONE = Text(
    "There are no projects. Add one with `pa project add PATH`.",
    "还没有项目。可用 `pa project add 路径` 添加。",
)


@click.group(invoke_without_command=True)
@click.pass_context
def project(context: click.Context) -> None:
    """Repositories that coding jobs may work on. By itself, it lists them."""
    if context.invoked_subcommand is None:
        context.invoke(list_)


@project.command("list")
def list_() -> None:
    """Show each project's settings."""
    click.echo("\n\n".join(call("projects.list")) or NONE())


@project.command()
@click.argument("path", type=click.Path(file_okay=False, path_type=Path))
@click.option("--name", default="", help="The default is the folder's name.")
@click.option("--branch", help="Jobs start from it and merge into it.")
@click.option("--cli", help="The coding CLI to try first: codex, claude, kimi, pi or your own.")
@click.option("--critic", help="A second CLI that reviews each diff.")
@click.option("--setup", help="Installs dependencies in a worktree.")
@click.option("--check", help="Runs the tests.")
@click.option("--lint", help="Run beside the check in a review.")
@click.option("--deploy", help="Run in the checkout after a merge.")
@click.option("--health", help="Must pass after a deploy, or the merge is reverted.")
@click.option("--copy", multiple=True, help="An ignored file to copy into worktrees; '' for none.")
@click.option("--network/--no-network", default=None, help="Let the checks use the network.")
@click.option("--push/--no-push", default=None, help="Push after a good merge.")
@click.option("--bridge/--no-bridge", default=None, help="Let the owner start jobs from QQ.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def add(path: Path, name: str, yes: bool, copy: tuple[str, ...], **changes: Any) -> None:
    """Add the git checkout at PATH, or change its settings. What is not given is proposed."""
    changes["copy"] = list(filter(None, copy)) if copy else None
    where = str(path.expanduser().resolve())
    name, draft, text = call("projects.draft", path=where, name=name, changes=changes)
    click.echo(text)
    if yes or click.confirm(CONFIRM(), default=True, abort=True):
        call("projects.save", name=name, project=draft)
        click.echo(SAVED(name=name))


@project.command()
@click.argument("name")
def remove(name: str) -> None:
    """Forget a project and its grants."""
    call("projects.remove", name=name)
    click.echo(REMOVED(name=name))
