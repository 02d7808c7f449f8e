"""Whether a coding CLI can take a turn.

Their own status commands pass a wrong key, and fail a provider that needs no login.
"""

import asyncio
import tempfile
from functools import partial
from pathlib import Path

from delegates.clis.adapter import Reading, Usage
from delegates.confinement import with_tools
from delegates.git import Git
from delegates.settings import CodingConfig
from delegates.turns import Cli, installed
from harness.host import processes
from harness.host.config import Config
from harness.host.errors import Problem
from harness.host.health import Check
from harness.host.language import Text
from harness.host.sandbox import Access, Sandbox, SandboxConfig

PROMPT = b"This is a test of your login. Use no tool, and reply with the word OK."

ANSWERS = Text("answers", "有应答")
UNTRIED = Text("found; its first job will try it", "已找到，将在第一个任务中验证")
SILENT = Text("no answer in {seconds:g} s", "{seconds:g} 秒内没有回应")
FAILS = Text(
    "run `{name}` in a terminal, and log in; or leave it out of [coding] order. If it works there "
    "by a variable, name that in [coding.clis.{name}] env. ({why})",
    "请在终端里运行 `{name}` 并登录，或把它从 [coding] order 中去掉。"
    "如果它靠环境变量才能工作，请把变量写入 [coding.clis.{name}] 的 env。（{why}）",
)


def logins(config: Config, seconds: float) -> dict[str, Check]:
    """Some CLIs retry a refused key for minutes. Ended after `seconds`, they have said why."""
    clis = installed(config.section("coding", CodingConfig))
    return {cli.name: partial(_try, cli, config, seconds) for cli in clis}


async def _try(cli: Cli, config: Config, seconds: float) -> str:
    """One short turn in an empty repository, confined as a job would be."""
    if not cli.adapter:
        return UNTRIED()
    argv = [*cli.command, *cli.adapter.arguments("", False)]
    sandbox = Sandbox(config.section("sandbox", SandboxConfig))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        await asyncio.to_thread(Git(tree := Path(scratch).resolve()), "init", "-q")
        if not await sandbox.probe():
            cli.state[0].mkdir(parents=True, exist_ok=True)
            guarded = [path for path in cli.guarded if not path.is_symlink()]
            own = Access(tree, [tree, *cli.state], guarded, network=True)
            settings, home = config.section("coding", CodingConfig), config.path.parent
            argv = sandbox.wrap(argv, with_tools(own, argv[0], cli.env, settings, home), cli.env)
        done = await processes.run(argv, cwd=tree, env=cli.env, stdin=PROMPT, seconds=seconds)
    reading = Reading("", Usage())
    for line in done.output.encode().splitlines():
        cli.adapter.take(reading, line)
    if reading.finished:
        return ANSWERS()
    why = reading.error or (SILENT(seconds=seconds) if done.exceeded else done.output.strip())
    raise Problem(FAILS(name=cli.name, why=why[-200:]))
