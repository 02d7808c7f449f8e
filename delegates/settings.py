"""The `[coding]` section."""

from typing import Annotated

from msgspec import Meta, Struct

Span = Annotated[float, Meta(gt=0)]


class CliConfig(Struct, frozen=True, omit_defaults=True):
    command: tuple[str, ...] = ()
    """The program and any first arguments. A CLI that is not built in needs its whole command
    line: it gets the brief on stdin, its output is its summary, and exit code 0 is success."""
    env: tuple[str, ...] = ()
    """More variables for this CLI, as `NAME` to pass the hub's own or as `NAME=value`."""
    state: tuple[str, ...] = ()
    """More files and folders that it may write in the sandbox, such as where it keeps its login."""


class CodingConfig(Struct, frozen=True, omit_defaults=True):
    order: tuple[str, ...] = ("codex", "claude", "kimi", "pi")
    """The CLIs to try, after a project's own choice."""
    parallel: Annotated[int, Meta(ge=1)] = 2
    """Jobs at work at once. The rest queue."""
    deadline_minutes: Span = 60
    """The most that one round of a job may take, reworks and checks included."""
    stall_minutes: Span = 10
    """Silence after which a job is reported as stalled."""
    health_seconds: Span = 90
    """How long a deployed version has to become healthy."""
    folder: str = ""
    """Where new projects are made. The default is `projects` in the hub's home."""
    env: tuple[str, ...] = ()
    """More variables for all that a job runs, as `NAME` or `NAME=value`."""
    readable: tuple[str, ...] = ()
    """More folders that a job may read in the sandbox, such as a toolchain."""
    clis: dict[str, CliConfig] = {}
    """Changes to a built-in CLI, or another one, by name."""
