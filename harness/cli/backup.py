"""`backup` and `restore`, for either program."""

from collections.abc import Callable
from pathlib import Path

import click

from harness.host import backups
from harness.host.daemon import Daemon
from harness.host.database import stamp
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.program import Program

NOTHING = Text(
    "{path} does not exist, so there is nothing to back up.", "{path} 不存在，无需备份。"
)
WRITTEN = Text("Wrote {path} ({size:,} KB).", "已写入 {path}（{size:,} KB）。")
WITHHELD = Text("Left out, without --secrets: {names}", "未加 --secrets，以下内容未备份：{names}")
SKIPPED = Text(
    "Links or unreadable, left out ({count}): {names}",
    "已跳过 {count} 个链接或无法读取的文件：{names}",
)
SECRET = Text("It holds your keys unencrypted. Keep it private.", "其中的密钥未加密，请妥善保管。")
RESTORED = Text(
    "Restored {source} into {home}. `{name} doctor` tells whether a key is missing.",
    "已将 {source} 恢复到 {home}。可用 `{name} doctor` 检查是否缺少密钥。",
)
SERVICE_RUNS = Text(
    "The service is running. Run `{name} service uninstall`, restore, and install it again.",
    "服务正在运行。请先运行 `{name} service uninstall`，恢复之后再重新安装。",
)
ASIDE = Text("What it replaced is in {path}.", "被替换的内容保存在 {path}。")


def backup_command(program: Program, elsewhere: Callable[[], str] = str) -> click.Command:
    """`elsewhere` tells of data that lies outside the home."""

    @click.command()
    @click.argument("file", type=click.Path(path_type=Path), required=False)
    @click.option("--secrets", is_flag=True, help="Also keys, passwords and browser logins.")
    def backup(file: Path | None, secrets: bool) -> None:
        """Write the database, config and files to one zip file, even while running.

        FILE may be a folder, as a name with no suffix is. The default is `backups` in the home.
        """
        if not program.database.exists():
            raise Problem(NOTHING(path=program.database))
        target = file.expanduser() if file else program.home / backups.FOLDER
        if target.is_dir() or not target.suffix:
            target /= f"{program.name}-{stamp()}.zip"
        written = backups.write(program.database, target, secrets=secrets)
        click.echo(WRITTEN(path=written.path, size=written.path.stat().st_size >> 10))
        if secrets:
            click.echo(SECRET())
        if written.withheld:
            click.echo(WITHHELD(names=", ".join(written.withheld)))
        if skipped := written.skipped:
            click.echo(SKIPPED(count=len(skipped), names=", ".join(map(repr, skipped[:5]))))
        if note := elsewhere():
            click.echo(note)

    return backup


def restore_command(program: Program) -> click.Command:
    @click.command()
    @click.argument("file", type=click.Path(True, dir_okay=False, path_type=Path), required=False)
    def restore(file: Path | None) -> None:
        """Restore FILE, or the newest backup in the home. Stop the daemon first.

        What the backup replaces is set aside, and what it lacks stays as it is.
        """
        if Daemon(program).process:
            raise Problem(SERVICE_RUNS(name=program.name))
        source = file or backups.newest(program.home)
        aside = backups.restore(program.database, source, program.try_out)
        click.echo(RESTORED(source=source, home=program.home, name=program.name))
        if aside:
            click.echo(ASIDE(path=aside))

    return restore
