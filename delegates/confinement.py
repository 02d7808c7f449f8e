"""What a job's commands may see, and the variables that they get."""

import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from delegates.settings import CodingConfig
from harness.host.sandbox import Access, python_paths
from harness.host.system import environment

BESIDE_BIN = ("bin", "lib", "lib64", "libexec", "include", "ssl", "pyvenv.cfg")
CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
MANAGERS = """.rustup .pyenv .rbenv .nvm .volta .asdf .tool-versions .sdkman/candidates
    .local/share/mise .local/share/uv/python .local/share/uv/tools .local/share/pipx
    .local/pipx /home/linuxbrew/.linuxbrew"""
CACHES = """XDG_CACHE_HOME npm_config_cache npm_config_store_dir YARN_CACHE_FOLDER BUN_INSTALL_CACHE_DIR
    UV_PYTHON_INSTALL_DIR CARGO_HOME GOPATH GRADLE_USER_HOME"""


def variables(*settings: str) -> dict[str, str]:
    """The allow-listed environment, and `NAME=value` settings."""
    # Bytecode would be committed, and can outlive an edit made within the same second.
    env = environment(proxy=True) | {"PYTHONDONTWRITEBYTECODE": "1", "NO_COLOR": "1"}
    env |= {name: value for name, _, value in (each.partition("=") for each in settings)}
    return {name: value for name, value in env.items() if value}


def user_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())


def caches(folder: Path) -> dict[str, str]:
    """The home folder in the sandbox lasts for one command, and downloads must last longer."""
    return {name: str(folder / name.lower()) for name in CACHES.split()} | {"TMPDIR": "/tmp"}


def with_tools(
    own: Access, program: str, env: Mapping[str, str], settings: CodingConfig, hub_home: Path
) -> Access:
    """Besides `own`, the toolchains, and a home that is otherwise empty."""
    given = (Path(folder).expanduser() for folder in settings.readable)
    readable, home = [*_toolchains(env, program), *given, *own.readable], user_home(env)
    return replace(own, readable=readable, hidden=[hub_home, home / ".ssh"], empty=[home])


def _toolchains(env: Mapping[str, str], program: str) -> Iterator[Path]:
    """What the programs on the path need in order to run, and not what lies beside them."""
    home, path = user_home(env), env["PATH"]
    folders = [Path(entry) for entry in path.split(os.pathsep) if os.path.isabs(entry)]
    for name in (program, "node", "python3"):
        if found := shutil.which(name, path=path):
            real = Path(found).resolve()
            yield real
            yield from (parent for parent in real.parents if parent.name == "node_modules")
            folders += [Path(found).parent, real.parent]
    for folder in folders:
        if folder.name == "bin":
            yield from (folder.with_name(name) for name in BESIDE_BIN)
        elif not home.is_relative_to(folder):
            yield folder
    yield from python_paths()
    yield from (Path(env[name]) for name in CERTIFICATES if os.path.isabs(env.get(name, "")))
    yield from (home / name for name in MANAGERS.split())
    yield from Path("/etc").glob("java*")
