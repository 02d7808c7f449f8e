"""Finds out whether a job could start."""

import asyncio
from pathlib import Path

from harness.host import processes
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.sandbox import Access
from pa.coding.jobs import Coding

UNCONFINED = Text("jobs are not sandboxed: {why}", "任务不在沙箱中运行：{why}")
NO_START = Text(
    "{name} does not start as a job would start it. If it lacks files, name their folder in "
    "[coding] readable. {why}",
    "按任务的方式启动 {name} 失败。如果是缺少文件，请把所在文件夹加入 [coding] readable。{why}",
)


async def examine(coding: Coding, home: Path) -> str:
    """Each project has its branch, and each CLI runs where a job would run it."""
    from delegates.confinement import with_tools
    from delegates.turns import installed

    projects = [coding.projects.get(name) for name in coding.projects.all()]
    for project in projects:
        await asyncio.to_thread(project.tip)
    clis = installed(coding.settings, *(project.cli for project in projects))
    unconfined = await coding.sandbox.probe()
    for cli in (cli for cli in clis if cli.adapter):  # Another may take `--version` for a task.
        argv = [*cli.command, "--version"]
        if not unconfined:
            seen = with_tools(Access(Path("/")), argv[0], cli.env, coding.settings, home)
            argv = coding.sandbox.wrap(argv, seen, cli.env)
        if (done := await processes.run(argv, env=cli.env)).code:
            raise Problem(NO_START(name=cli.name, why=done.output.strip()[-300:]))
    names = ", ".join(cli.name for cli in clis)
    return f"{names}; {UNCONFINED(why=unconfined)}" if unconfined else names
