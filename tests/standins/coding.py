"""Gives a hub the real coding CLIs, pointed at a model stand-in of their own, and a repository.

    async with Coder(tmp_path) as coder:
        blog = sample_repository(tmp_path / "blog")
        pa.configure(coder.config("codex") + project_config(blog, bridge=True))
        coder.does(FIX, "Fixed the sum.")

The CLIs are those of scripts/install-clis and no others. They get a temporary HOME and dummy keys.
"""

import json
import os
import subprocess
import sys
from collections import deque
from pathlib import Path

import psutil

from harness.host.processes import end_tree
from tests.standins.model import ModelStandin, Reply, call, say
from tests.support import ROOT, clean_environment, need

TOOLS = Path(os.environ.get("PA_TEST_TOOLS") or ROOT / ".tools").resolve()
SHELLS = {"exec_command": "cmd", "Bash": "command", "bash": "command"}

CHECK = "python -m unittest"
FIX = "sed -i.bak 's/a [-*] b/a + b/' sums.py && rm sums.py.bak"
WRONG_FIX = FIX.replace("a + b", "a * b")
SUMS = "def add(a, b):\n    return a - b\n\n\ndef negate(a):\n    return -a\n"
TESTS = """import unittest

import sums


class Sums(unittest.TestCase):
    def test_add(self):
        self.assertEqual(sums.add(2, 3), 5)

    def test_negate(self):
        self.assertEqual(sums.negate(2), -2)
"""


def git(repository, *arguments):
    identity = ("-c", "user.name=Owner", "-c", "user.email=owner@example.com")
    return subprocess.run(
        [need("git"), "-C", repository, *identity, "-c", "protocol.file.allow=always", *arguments],
        env=clean_environment(Path(repository).parent / "git-user"),
        check=True,
        capture_output=True,
        encoding="utf-8",
    ).stdout.strip()


def commit(repository, files, message="Edit"):
    for name, text in files.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text(text, encoding="utf-8")
    git(repository, "add", *files)
    git(repository, "commit", "-qm", message)


def sample_repository(path):
    """`add` in sums.py subtracts, so `CHECK` fails until `FIX` is run."""
    path.mkdir(parents=True)
    git(path, "init", "-qb", "main")
    commit(path, {"sums.py": SUMS, "test_sums.py": TESTS, ".gitignore": ".env\n"}, "Start")
    return path


def table(name, /, **keys):
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items())
    return "\n".join((f"[{name}]", *lines, ""))


def project_config(path, name="blog", **keys):
    return table(f"projects.{name}", **{"path": str(path), "check": CHECK} | keys)


class Coder:
    def __init__(self, folder):
        self.folder, self.home = folder, folder / "coder-user"
        self.model = ModelStandin()
        """What the CLIs sent is in its `requests`."""
        self.model.respond = self._respond
        self._steps = deque()

    async def __aenter__(self):
        await self.model.__aenter__()
        return self

    async def __aexit__(self, *_):
        for runner in self.runners():
            end_tree(runner.pid)
        await self.model.__aexit__()

    def does(self, command, summary="Done."):
        """Script one turn of whichever CLI comes next: a shell command, if any, then its words."""
        self.script(*filter(None, [command]), say(summary))

    def script(self, *steps):
        """Each is a shell command, or a reply of the model stand-in."""
        self._steps.extend(steps)

    def runners(self):
        return [
            process
            for process in psutil.process_iter(["cmdline"])
            if "delegates.runner" in (argv := process.info["cmdline"] or ())
            and Path(argv[-1]).is_relative_to(self.folder)
        ]

    def config(self, *clis, **settings):
        """The `[coding]` section, with these CLIs in this order. One that is not among the four
        is a shell that runs whatever follows `RUN ` in the last such line that it is sent.
        """
        path = os.pathsep.join((str(TOOLS / "node" / "bin"), clean_environment(self.home)["PATH"]))
        env = [f"HOME={self.home}", f"PATH={path}", "XDG_CONFIG_HOME=", "XDG_DATA_HOME="]
        env += settings.pop("env", [])
        text = table("coding", order=clis, env=env, **settings)
        return text + "".join(table(f"coding.clis.{name}", **self._cli(name)) for name in clis)

    def _cli(self, name):
        url, key = self.model.url, "dummy-coder-key"
        match name:
            case "codex":
                provider = {"name": "standin", "base_url": url, "wire_api": "responses"}
                self._write(
                    ".codex/config.toml",
                    'model = "standin"\nmodel_provider = "standin"\n'
                    + table("model_providers.standin", **provider, env_key="STANDIN_KEY")
                    + table("analytics", enabled=False)
                    + table("features", plugins=False, apps=False),
                )
                env = [f"STANDIN_KEY={key}"]
            case "claude":
                env = [f"ANTHROPIC_BASE_URL={url.removesuffix('/v1')}", f"ANTHROPIC_API_KEY={key}"]
                env += ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1"]
            case "kimi":
                env = [f"KIMI_MODEL_BASE_URL={url}", f"KIMI_MODEL_API_KEY={key}"]
                env += ["KIMI_MODEL_NAME=standin", "KIMI_MODEL_PROVIDER_TYPE=openai"]
                env += ["KIMI_DISABLE_TELEMETRY=1", "KIMI_CODE_NO_AUTO_UPDATE=1"]
            case "pi":
                provider = {"baseUrl": url, "api": "openai-completions", "apiKey": key}
                providers = {"standin": provider | {"models": [{"id": "standin"}]}}
                self._write(".pi/agent/models.json", json.dumps({"providers": providers}))
                env = ["PI_OFFLINE=1"]
            case _:
                return {"command": [sys.executable, "-c", OBEDIENT]}
        return {"command": [need(str(TOOLS / "clis" / "node_modules" / ".bin" / name))], "env": env}

    def _write(self, name, text):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)

    def _respond(self, seen):
        if not (shell := next((name for name in SHELLS if name in seen.tools), None)):
            return say("A title")
        step = self._steps.popleft() if self._steps else say("I have nothing to add.")
        return step if isinstance(step, Reply) else call(shell, **{SHELLS[shell]: step})


OBEDIENT = (
    "import os, re, sys; brief = sys.stdin.read(); "
    "os.execle('/bin/sh', 'sh', '-c', re.findall('^RUN (.*)', brief, re.M)[-1], "
    "os.environ | {'BRIEF': brief})"
)
