"""Confines a command to some folders: bubblewrap on Linux, Seatbelt on macOS, or Docker."""

import json
import os
import shutil
import site
import sys
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from harness.host import processes, system
from harness.host.language import Text

OFF = Text("the sandbox is switched off in [sandbox]", "沙箱已在 [sandbox] 中关闭")
NONE_HERE = Text(
    "Windows has no sandbox; use WSL2, or set sandbox.image to use Docker",
    "Windows 没有沙箱；可改用 WSL2，或设置 sandbox.image 以使用 Docker",
)
MISSING = Text("{kind} is not installed; install it", "未安装 {kind}，请先安装")
BROKEN = Text(
    "{kind} does not work here ({why}); see docs/security.md",
    "{kind} 在这里无法运行（{why}），请参阅 docs/security.md",
)

PROGRAMS = {"bubblewrap": "bwrap", "seatbelt": "sandbox-exec", "docker": "docker"}
SYSTEM_PATH = "/opt/homebrew/bin:" * system.MACOS + "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
LINUX_FOLDERS = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /var/cache/fontconfig"
# Not all of /etc: to the kernel the command is still our user, who may be root.
LINUX_SETTINGS = """alternatives ld.so.cache fonts localtime passwd group hosts resolv.conf
    nsswitch.conf services protocols os-release mime.types matplotlibrc ssl/certs ssl/cert.pem
    ssl/openssl.cnf pki/tls/certs pki/tls/cert.pem pki/ca-trust ca-certificates crypto-policies"""
SEATBELT = """(version 1) (deny default)
(allow process-fork process-exec file-read-metadata sysctl-read ipc-posix-sem)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (subpath "/usr") (subpath "/bin") (subpath "/sbin")
  (subpath "/System/Library") (subpath "/System/Volumes/Preboot/Cryptexes") (subpath "/opt/homebrew")
  (subpath "/Library/Developer") (subpath "/Library/Fonts") (subpath "/Library/Frameworks")
  (subpath "/private/etc") (subpath "/private/var/db/timezone") (subpath "/private/var/select")
  (literal "/dev/random") (literal "/dev/urandom") (literal "/dev/zero"))
(allow file-read* file-write-data (literal "/dev/null") (subpath "/dev/fd"))"""
SEATBELT_NETWORK = """(allow system-socket) (allow network-bind network-inbound (local ip))
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.trustd.agent" "com.apple.SystemConfiguration.configd"
  "com.apple.SystemConfiguration.DNSConfiguration" "com.apple.networkd"))"""


class SandboxConfig(Struct, frozen=True):
    enabled: bool = True
    """If false, commands run unconfined, and each needs a tap or a grant."""
    image: str = ""
    """A Docker image to run commands in, instead of this system's own sandbox."""
    seconds: Annotated[float, Meta(gt=0)] = 120
    """How long a shell command may run, unless the agent asks for longer (an hour at most)."""
    memory_mb: Annotated[int, Meta(ge=16)] = 1024
    """The memory that a sandboxed shell command and its children may use together."""


@dataclass(frozen=True)
class Access:
    """What a command sees besides the system's programs. Of nested paths the innermost decides.

    Paths are looked up at each start, so name none that a confined command could replace with a
    link, or whose parents it could rename.
    """

    cwd: Path
    writable: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    hidden: Sequence[Path] = ()
    network: bool = False
    empty: Sequence[Path] = ()
    """Fresh writable folders that are forgotten afterwards, like /tmp. Seatbelt has none."""

    def layers(self) -> list[tuple[Path, str]]:
        """Each path with "write", "read" or "hide", outermost first, if that changes anything."""
        modes = dict.fromkeys(self.readable, "read") | dict.fromkeys(self.writable, "write")
        modes |= dict.fromkeys(self.hidden, "hide")
        layers: dict[Path, str] = {}
        for path in sorted(filter(os.path.exists, modes), key=lambda path: len(path.parts)):
            outer = next((layers[parent] for parent in path.parents if parent in layers), None)
            shared = any(map(path.is_relative_to, LINUX_FOLDERS.split()))
            if modes[path] != (outer or ("read" if shared else "hide")):
                layers[path] = modes[path]
        return list(layers.items())


@dataclass
class Sandbox:
    config: SandboxConfig = field(default_factory=SandboxConfig)
    _works: bool = False
    _sized: bool = True

    @property
    def kind(self) -> Literal["bubblewrap", "seatbelt", "docker"]:
        return "docker" if self.config.image else "seatbelt" if system.MACOS else "bubblewrap"

    @property
    def expected(self) -> bool:
        """Whether it is a fault if `probe` finds none."""
        return self.config.enabled and not system.WINDOWS

    def variables(self, home: Path) -> dict[str, str]:
        """What a command needs in order to find the system's programs and this Python."""
        return {
            "PATH": f"{os.path.dirname(sys.executable)}:{SYSTEM_PATH}",
            "HOME": str(home),
            "TMPDIR": str(home) if self.kind == "seatbelt" else "/tmp",
            "LANG": "en_US.UTF-8" if system.MACOS else "C.UTF-8",
        }

    async def probe(self) -> str:
        """Why no sandbox works here, or "" if one does."""
        if self._works:
            return ""
        if not self.config.enabled:
            return OFF()
        if system.WINDOWS and not self.config.image:
            return NONE_HERE()
        if not shutil.which(PROGRAMS[self.kind]):
            return MISSING(kind=self.kind)
        tried = await self.run(["true"], Access(Path("/")), system.environment())
        if "--size" in tried.output and self._sized:  # An old bubblewrap.
            self._sized = False
            return await self.probe()
        self._works = tried.code == 0
        why = " ".join(tried.output.split())[-300:]
        return "" if self._works else BROKEN(kind=self.kind, why=why)

    def wrap(
        self, argv: Sequence[str], access: Access, env: Mapping[str, str], name: str = ""
    ) -> list[str]:
        """The command that runs `argv` confined. Start it with `env` as its whole environment.

        A Docker container outlives a killed client: give it a `name`, and `remove` that.
        """
        program = shutil.which(PROGRAMS[self.kind]) or PROGRAMS[self.kind]
        match self.kind:
            case "bubblewrap":
                return [program, *self._bubblewrap(access), "--", *argv]
            case "seatbelt":
                return [program, "-p", _seatbelt(access), *argv]
            case "docker":
                return [program, *self._docker(access, env, name), self.config.image, *argv]

    async def run(
        self, argv: Sequence[str], access: Access, env: Mapping[str, str], seconds: float = 0
    ) -> processes.Finished:
        """Run a command confined, within the configured limits. Nothing of it is left running."""
        name = f"sandbox-{uuid.uuid4().hex}"
        wrapped, finished = self.wrap(argv, access, env, name), None
        if self.kind == "docker":  # The client must find the owner's daemon and its settings.
            env = {**env, **system.environment()}
        try:
            finished = await processes.run(
                wrapped,
                cwd=access.cwd,
                env=env,
                seconds=seconds or self.config.seconds,
                memory_mb=self.config.memory_mb,
                # The kernel ends a namespace with its first process.
                linger=self.kind != "seatbelt",
            )
            return finished
        finally:
            if not finished or finished.exceeded:
                await self.remove(name)

    async def remove(self, name: str) -> None:
        if self.kind == "docker":
            await processes.run(["docker", "rm", "--force", name], seconds=20)

    def _bubblewrap(self, access: Access) -> list[str]:
        args = ["--unshare-all", "--unshare-user", "--die-with-parent", "--new-session"]
        args += ["--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev"]
        if access.network:
            args.append("--share-net")
        if (system.user_ids() or (0,))[0] == 0:
            # Root needs no capability to change the kernel's settings.
            args += ["--uid", "1000", "--gid", "1000", "--ro-bind", "/proc/sys", "/proc/sys"]
        for path in (*LINUX_FOLDERS.split(), *(f"/etc/{name}" for name in LINUX_SETTINGS.split())):
            args += ["--ro-bind-try", path, path]
        for path in ("/tmp", "/dev/shm", *map(str, access.empty)):
            args += ["--size", str(self.config.memory_mb << 19)] * self._sized + ["--tmpfs", path]
        sealed = ["/dev", "/"]  # These are held in memory too, and would have no limit.
        for layer, mode in access.layers():
            path = str(layer)
            if mode != "hide":
                args += ["--bind" if mode == "write" else "--ro-bind", path, path]
            elif layer.is_dir():
                args += ["--tmpfs", path]
                sealed.append(path)
            else:
                args += ["--ro-bind", os.devnull, path]
        for path in sealed:
            args += ["--remount-ro", path]
        return [*args, "--chdir", str(access.cwd)]

    def _docker(self, access: Access, env: Mapping[str, str], name: str) -> list[str]:
        args = ["run", "--rm", "--interactive", "--init", "--read-only", "--cap-drop=ALL"]
        args += ["--security-opt=no-new-privileges", f"--pids-limit={processes.MOST_PROCESSES}"]
        args += [f"--memory={self.config.memory_mb}m", "--tmpfs=/tmp:exec", "--env=HOME=/tmp"]
        args += [f"--name={name}"] * bool(name) + ["--network=none"] * (not access.network)
        args += [f"--tmpfs={_in_container(path)}:exec,mode=1777" for path in access.empty]
        if ids := system.user_ids():
            args.append(f"--user={ids[0]}:{ids[1]}")
        # By name, so that no value shows in the list of processes.
        args += [
            f"--env={key}" for key in env if key not in {"HOME", "TMPDIR", *system.environment()}
        ]
        for path, mode in access.layers():
            if mode == "hide" and path.is_dir():
                args.append(f"--tmpfs={_in_container(path)}")
            else:
                source = "/dev/null" if mode == "hide" else path
                args.append(
                    f"--volume={source}:{_in_container(path)}:{'rw' if mode == 'write' else 'ro'}"
                )
        return [*args, f"--workdir={_in_container(access.cwd)}"]


def _in_container(path: Path) -> str:
    """The same path, but `C:\\notes` becomes `/C/notes`."""
    return f"/{path.as_posix().replace(':', '', 1)}" if path.drive else path.as_posix()


def _seatbelt(access: Access) -> str:
    rules = {
        "read": "(allow file-read* {0}) (deny file-write* {0})",
        "write": "(allow file-read* file-write* {0})",
        "hide": "(deny file-read-data file-write* {0})",
    }
    lines = [SEATBELT, SEATBELT_NETWORK * access.network]
    for path, mode in access.layers():  # The last rule that matches decides.
        quoted = json.dumps(str(path.resolve()), ensure_ascii=False)
        lines.append(rules[mode].format(f"(subpath {quoted})"))
    return "\n".join(lines)


@cache
def python_paths() -> tuple[Path, ...]:
    """What this interpreter and its libraries need in order to run, and nothing beside them:
    an environment may be a checkout, or lie directly in someone's home.
    """
    program = Path(sys.executable)
    prefixes = {Path(sys.prefix), Path(sys.base_prefix)}
    while program.is_symlink():
        program = Path(os.path.normpath(program.parent / program.readlink()))
        prefixes.add(program.parent.parent)
    parts = ("bin", "lib", "lib64", "ssl", "pyvenv.cfg", "Python", "Resources")
    paths = {prefix / part for prefix in prefixes for part in parts}
    if site.ENABLE_USER_SITE:
        paths.add(Path(site.getusersitepackages()))
    return tuple(sorted(filter(Path.exists, paths | {path.resolve() for path in paths})))
