"""The shell tool: free inside the sandbox, and with the owner's leave beyond it."""

import asyncio
import dataclasses
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from harness.agent.messages import Outside
from harness.agent.tools import Context, Result, Tool
from harness.host import processes, system
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.processes import Finished
from harness.host.sandbox import Sandbox, SandboxConfig, python_paths
from pa import command_grants
from pa.files import Files
from pa.hub import Hub
from pa.markdown import escaped
from pa.policy import Permit
from pa.vault import Vault

Reach = Literal["sandbox", "network", "folders", "host"]

LONGEST, LONGEST_ON_CARD, MOST_SECONDS = 30_000, 3_000, 3_600

TITLES = {
    "sandbox": Text("Run this in the sandbox?", "在沙箱中运行这条命令吗？"),
    "network": Text("Run this in the sandbox, with the network?", "在沙箱中联网运行这条命令吗？"),
    "folders": Text(
        "Run this in the sandbox, free to change your opened folders?",
        "在沙箱中运行这条命令，并允许它修改你开放的文件夹吗？",
    ),
    "host": Text(
        "Run this on your computer, unconfined?", "在你的电脑上不受限制地运行这条命令吗？"
    ),
}
NO_SANDBOX = Text("I must ask, because {why}.", "需要你确认，因为{why}。")
STEERED = Text(
    "Files that I can write may affect what it does ({count}, such as {names}).",
    "我能写入的文件可能影响它的行为（共 {count} 个，如 {names}）。",
)
NOT_GRANTABLE = Text(
    "No grant can cover that: part of it is unknown until it runs.",
    "无法为它授权：其中一部分要到运行时才能确定。",
)
WITH_SECRETS = Text("It is given these secrets: {names}.", "它将获得这些密钥：{names}。")
ENDINGS = {
    "time": "[Stopped at the time limit. Ask for more `seconds` if it needs them.]",
    "memory": "[Stopped: it used too much memory, or too many processes.]",
    "output": "[Stopped: it wrote too much output.]",
}


class Shell:
    def __init__(self, hub: Hub, files: Files, vault: Vault) -> None:
        self.sandbox = Sandbox(hub.config.section("sandbox", SandboxConfig))
        self._hub, self._files, self._vault = hub, files, vault

    async def shell(
        self,
        context: Context,
        command: str,
        access: Reach = "sandbox",
        secrets: tuple[str, ...] = (),
        seconds: int = 0,
    ) -> Result:
        """Run a {shell} command in the workspace; `python` has pandas, openpyxl, matplotlib. The
        sandbox is offline. Other access asks the owner: network, folders (change opened ones),
        host (their real computer). `secrets` become the variables of a lone program.
        """
        if permit := await self.permit(command, access, secrets):
            self._hub.policy.require(context, permit)
        if secrets:  # The card named them, so the tap has bound those that were not yet.
            program = self._lone(command)[0]
            for name in secrets:
                if not self._vault.check(name, program):
                    self._vault.bind(name, [program])
        finished = await self.run(command, access, secrets, seconds)
        verdict = ENDINGS.get(finished.exceeded) or f"[Exit code {finished.code}.]"
        if why := await self.sandbox.probe():
            verdict += f" [It ran unconfined: {why}.]"
        output = (Outside("a command", finished.output),) if finished.output else ()
        # A command that fails has still run: grep and diff do so in the ordinary way.
        return Result(verdict, output, error=bool(finished.exceeded) or finished.code not in (0, 1))

    async def permit(
        self, command: str, access: Reach = "sandbox", secrets: Sequence[str] = ()
    ) -> Permit | None:
        """What the owner must allow before `run`, or None if the command is free."""
        if not command.strip() or "\0" in command or len(command) > LONGEST:
            raise Problem(f"Give a command of up to {LONGEST} characters. Put long code in a file.")
        why = await self.sandbox.probe()
        if access == "sandbox" and not (why or secrets):
            return None
        if len(command) > LONGEST_ON_CARD:
            raise Problem(f"The owner must read this: keep it under {LONGEST_ON_CARD} characters.")
        title = [TITLES["host" if why else access]()]
        if why and access != "host":
            title.append(NO_SANDBOX(why=escaped(why)))
        kind: str = "command" if why or access == "host" else access
        if kind == "folders" and not secrets:
            if not (folders := self._files.access(write=True).writable[1:]):
                raise Problem("No opened folder can be changed by commands. Try write_file.")
            return Permit(kind, " ".join(title), command, tuple(map(str, folders)))
        targets, steering = await asyncio.to_thread(
            command_grants.scope, command, self._files.workspace, self._writable()
        )
        if steering:
            names = ", ".join(repr(self._files.show(path)[-40:]) for path in steering[:4])
            title.append(STEERED(count=len(steering), names=escaped(names)))
        if secrets:
            for name in secrets:
                self._vault.check(name, self._lone(command)[0])
            names = ", ".join(sorted(secrets))
            title.append(WITH_SECRETS(names=escaped(names)))
            kind = f"{kind} with {names}"
        return Permit(kind, " ".join(title), command, targets, broad=not secrets)

    async def run(
        self,
        command: str,
        access: Reach = "sandbox",
        secrets: Sequence[str] = (),
        seconds: float = 0,
    ) -> Finished:
        """Run a command whose `permit` the owner has given. Its output is outside text."""
        seconds = min(seconds, MOST_SECONDS) if seconds > 0 else self.sandbox.config.seconds
        argv = system.shell_argv(command)
        env = {"PYTHONUTF8": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        if secrets:  # No shell stands in between, to hand them to anything else.
            program, argv = self._lone(command)
            env |= {name: self._vault.use(name, program) for name in secrets}
        if access == "host" or await self.sandbox.probe():
            env |= system.environment(proxy=True)
            if access != "host":
                env["PATH"] = os.pathsep.join((os.path.dirname(sys.executable), env["PATH"]))
            cwd = self._files.workspace
            return await processes.run(argv, cwd=cwd, env=env, seconds=seconds, linger=True)
        if self.sandbox.kind == "docker":
            argv = [program, *argv[1:]] if secrets else ["sh", "-c", command]
        if access == "sandbox" and not secrets:
            return await self._confined(argv, access, env, seconds, self._hub.home / "sandbox")
        # Settings that a free command left in its home must not steer an approved one.
        with tempfile.TemporaryDirectory(dir=self._hub.home, ignore_cleanup_errors=True) as home:
            return await self._confined(argv, access, env, seconds, Path(home))

    async def _confined(
        self, argv: list[str], access: Reach, env: dict[str, str], seconds: float, home: Path
    ) -> Finished:
        home = home.resolve()
        home.mkdir(exist_ok=True)
        view = self._files.access(write=access == "folders")
        python = () if self.sandbox.kind == "docker" else python_paths()
        view = dataclasses.replace(
            view,
            writable=[*view.writable, home],
            readable=[*view.readable, *python],
            network=access == "network",
        )
        inherited = system.environment(proxy=view.network)
        env |= {key: value for key, value in inherited.items() if key.lower().endswith("_proxy")}
        env |= self.sandbox.variables(home) | {"TZ": self._hub.zone.key or "UTC"}
        return await self.sandbox.run(argv, view, env, seconds)

    def _writable(self) -> list[Path]:
        return [folder for folder, writable in self._files.folders.items() if writable]

    def _lone(self, command: str) -> tuple[str, list[str]]:
        """The program that would get a secret, and how to start it."""
        words = command_grants.words_of(command)
        if not (words and (path := command_grants.installed(words[0], self._writable()))):
            raise Problem(
                "A secret goes to one installed program, which reads it from its environment. "
                "Use literal arguments: no $, pipe or chain."
            )
        return words[0], [path, *words[1:]]

    async def grant(self, command: str, access: Reach) -> None:
        """For the command line: what Always on this command's card would do."""
        if not ((permit := await self.permit(command, access)) and permit.targets):
            raise Problem(NOT_GRANTABLE())
        self._hub.policy.grants.add(permit.kind, permit.targets)

    async def check(self) -> str:
        if (why := await self.sandbox.probe()) and self.sandbox.expected:
            raise Problem(why)
        return why or self.sandbox.kind


def install(hub: Hub, files: Files, vault: Vault) -> Shell:
    shell = Shell(hub, files, vault)
    tool = Tool.of(shell.shell)
    name = "sh" if shell.sandbox.kind == "docker" else system.SHELL
    hub.tools.add(dataclasses.replace(tool, description=tool.description.format(shell=name)))
    hub.api["grant_command"] = shell.grant
    hub.health.watch("sandbox", check=shell.check)
    return shell
