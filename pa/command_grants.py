"""What "Always" covers for a shell command.

The owner grants what the card showed. The model must not be able to turn that into something
else: by chaining, by an option that names a program or a file, or by rewriting what it runs.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from harness.host import system
from pa.grants import versioned

MOST_FILES = 20_000

# Only what sh and PowerShell both take literally. PowerShell also quotes with curly marks.
_WORD = re.compile(r"""(?:[\w+=:,./-][\w+=:,./@-]*|'[^'‘-„"\n]*'|"[^"‘-„$`\\\n]*")++""")
_QUOTED = re.compile(r"""\\.|"(?:\\.|[^"\\])*+"|'[^']*'""", re.DOTALL)
_SUBCOMMAND = re.compile(r"[a-z][a-z0-9-]*")
_ELSEWHERE = re.compile(r"(^|=|^-\w)[/\\~]|(^|[=/\\])\.\.([/\\]|$)|^\S*[\w\]]:\S")

DRASTIC = (
    "--force",
    "--hard",
    "--delete",
    "--prune",
    "--purge",
    "--mirror",
    "--volumes",
    "-f",
    "-d",
    "-D",
)
"""Options that a grant for the bare subcommand does not cover."""
OPEN_ENDED = re.compile(
    r"""sudo|doas|su|env|xargs|nohup|nice|ionice|setsid|stdbuf|time|timeout|watch|busybox|command
    |builtin|exec|eval|source|trap|find|g?awk|sed|ssh|wsl|cmd|start|start-process|iex|invoke-\w+
    |(ba|z|da|fi|pw)?sh|powershell|py(thon)?[\d.]*|node|perl|ruby|php|npx|uvx|bunx
    |curl|wget|ping|dig|nslookup|nc|scp|rsync|pa|qqbot""",
    re.VERBOSE,
)
"""Programs whose arguments are another command, an address, or the hub's own rules."""
LAUNCHING = {"run", "exec", "x", "dlx", "eval", "shell", "foreach", "config"}
"""Words after which arguments are another command, or set one up for later."""
INERT = re.compile(
    r"""(cat|curl|date|df|dig|dir|du|echo|free|grep|head|hostname|id|ipconfig|journalctl|ls|mkdir
    |nslookup|nvidia-smi|ping|printf|ps|pwd|sleep|ssh|systemctl|tail|tasklist|touch|uname|uptime|wc
    |whoami|get-\w+|docker\ (ps|images|logs|stats|restart|start|stop)|kubectl\ (get|logs))(\ .*)?""",
    re.VERBOSE | re.DOTALL,
)
"""Programs known to take no code or settings from the folder that they run in."""
DOCUMENT = re.compile(
    r"(?!cmakelists).*\.(md|txt|log|[ct]sv|xlsx?|docx?|pptx?|pdf|png|jpe?g|gif|webp|ogg|mp[34]|zip)"
)
GIT_SETTINGS = {".git", "config", "config.worktree", "commondir"}


class Scope(NamedTuple):
    targets: tuple[str, ...]
    """What a grant must cover. With none, the command is asked about each time."""
    steering: list[Path]
    """Files that the agent can write, and that may decide what the command does."""


def words_of(command: str) -> list[str] | None:
    """A command's words, if it is one program with literal arguments."""
    if _WORD.sub("", command.strip()).strip(" "):
        return None
    return [re.sub(r"""(['"])(.*?)\1""", r"\2", word) for word in _WORD.findall(command)] or None


def installed(program: str, writable: Sequence[Path]) -> str | None:
    """Where a program is, if that is somewhere that the agent cannot write."""
    if "/" in program and not os.path.isabs(program):
        return None
    found = shutil.which(program, path=system.environment()["PATH"])
    places = (Path(found).absolute(), Path(found).resolve()) if found else ()
    return None if any(p.is_relative_to(w) for p in places for w in writable) else found


def scope(command: str, cwd: Path, writable: Sequence[Path]) -> Scope:
    command = command.strip()
    words = words_of(command) or []
    program = os.path.basename(words[0]).lower().removesuffix(".exe") if words else ""
    general = _general(words, program, cwd)
    names = {*words, *re.findall(r"[^\s'\"=@<>|&;,]+", command)}
    # Windows would log in to another machine merely to look up a name with two leading slashes.
    named = [cwd / name for name in names if not re.match(r"[/\\]{2}", name)]
    real = {path: Path(os.path.realpath(path)) for path in named}
    found = words and shutil.which(words[0])
    planted = [Path(found)] if found and not installed(words[0], writable) else []
    inert = INERT.fullmatch(" ".join(words).lower()) and not planted
    nearby = [] if inert else list(islice(_walk(cwd), MOST_FILES))
    # Of the folder that they run in, only git's settings steer these.
    git = program in ("git", "gh")
    steering = planted + [cwd / name for name in nearby if _steers(name, git=git)]
    if not general and (not inert or OPEN_ENDED.fullmatch(program)):
        ours = (path for path in real if any(map(real[path].is_relative_to, writable)))
        steering += [path for path in ours if os.path.isfile(path)]
    steering = sorted(set(steering), key=lambda path: (len(path.parts), path))
    # Part of it is unknown until it runs, or a link makes it mean more than it says.
    unquoted = _QUOTED.sub(lambda part: "" if part[0][0] == "'" else part[0], command)
    computed = not words and re.search(r"[$`(*?\[{]", unquoted)
    inside = (path for path in real if Path(os.path.normpath(path)).is_relative_to(cwd))
    misleading = any(not real[path].is_relative_to(cwd) for path in inside)
    if computed or misleading or len(nearby) == MOST_FILES:
        return Scope((), steering)
    targets = general or [f"= {command}"]
    if steering or not inert:
        state = _digest(steering)
        targets = [versioned(target, state) for target in targets]
    return Scope(tuple(targets), steering)


def _general(words: list[str], program: str, cwd: Path) -> list[str]:
    """The program and subcommand, and each option that is drastic or takes a value.

    Empty if that is too wide.
    """
    if len(words) < 2 or not _SUBCOMMAND.fullmatch(words[1]) or os.path.lexists(cwd / words[1]):
        return []
    if not re.fullmatch(r"[\w.+-]+", words[0]) or OPEN_ENDED.fullmatch(program):
        return []
    if LAUNCHING.intersection(words) or any(map(_ELSEWHERE.search, words[2:])):
        return []
    head, rest = " ".join(words[:2]), words[2:]
    if any(word.startswith(("+", ":")) for word in rest):  # How git forces or deletes a branch.
        return []
    options = [
        word.partition("=")[0]
        for word, following in zip(rest, [*rest[1:], "-"], strict=False)
        if word.startswith("-") and not re.fullmatch(r"-\d+|--", word)
        if _is_drastic(word)
        or not (re.fullmatch(r"--[\w-]+|-\w", word) and re.fullmatch(r"-[\w=-]*", following))
    ]
    return list(dict.fromkeys([head, *(f"{head} {option}" for option in options)]))


def _is_drastic(option: str) -> bool:
    """Also in a longer form, or cut short as git allows."""
    return any(option.startswith(each) or each.startswith(option) for each in DRASTIC)


def _steers(name: str, *, git: bool) -> bool:
    *folders, last = name.lower().split(os.sep)
    if last in GIT_SETTINGS or {"hooks", ".husky"} & {*folders, last}:
        return not last.endswith(".sample")
    return not (git or ".git" in folders or DOCUMENT.fullmatch(last))


def _digest(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        with suppress(OSError):
            for follow in (False, True):
                facts = file.stat(follow_symlinks=follow)
                digest.update(
                    repr((file, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)).encode()
                )
    return digest.hexdigest()[:16]


def _walk(top: Path) -> Iterator[str]:
    """The files and links under a folder, as relative paths, without git's objects."""
    for folder, folders, files in os.walk(top):
        if os.path.basename(folder) == ".git":
            folders[:] = set(folders) - {"objects"}
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        within = os.path.relpath(folder, top)
        yield from (os.path.join(within, name) for name in files + links)
