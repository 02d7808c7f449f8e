"""What the owner's schedules do, as it is stored."""

from typing import Literal

from msgspec import Struct

from pa.shell import Reach


class Command(Struct, frozen=True, tag=True):
    line: str
    access: Reach
    approved: str
    """The fingerprint of its permit, or empty if it needed none."""


class Page(Struct, frozen=True, tag=True):
    address: str


class Feeds(Struct, frozen=True, tag=True):
    addresses: tuple[str, ...]


class Server(Struct, frozen=True, tag=True):
    services: tuple[str, ...]
    percent: int


Probe = Command | Page | Feeds | Server


class Job(Struct, omit_defaults=True):
    kind: Literal["reminder", "task", "briefing", "watch"]
    title: str
    """For a reminder, all that it says."""
    instruction: str = ""
    conversation: str = ""
    marked: bool = False
    urgent: bool = False
    """Quiet hours do not apply."""
    grants: tuple[tuple[str, str], ...] = ()
    """The kinds and targets that the owner approved for each run."""
    probe: Probe | None = None
    changes: bool = False
    """A watch wakes the agent for any change, and not only for a failure."""
    duty: str = ""
    """A tool without which a run has failed, and may not be silent. It calls `Runs.done`."""

    undone: bool = False
    """The latest run has not done its duty."""
    stage: Literal["idle", "checking", "thinking"] = "idle"
    preface: str = ""
    """What code puts above the answer of the run that is under way."""
    faults: tuple[str, ...] = ()
    """What was wrong at the last check."""
    failures: int = 0
    """Runs in a row that could not be made."""
    trouble: str = ""
    """Why the last of them could not."""
