"""A coding job, as the hub stores it."""

from typing import Literal

from msgspec import Struct, field

from delegates.runs import Kind, Report, Verdict, Work
from harness.agent.messages import Origin, Outside

State = Literal["queued", "running", "merging", "discarding", Verdict]
BUSY = ("queued", "running", "merging", "discarding")
OVER = ("merged", "deployed", "reviewed", "discarded")


class Request(Struct, frozen=True, omit_defaults=True):
    """What someone wants of a job, at its start or later."""

    text: str
    origin: Origin
    own: bool = False
    """The owner surely asked for it, so it may merge under "Always, when verified"."""
    outside: tuple[Outside, ...] = ()
    files: tuple[str, ...] = ()
    """Paths of images and other attachments. They are copied at once."""
    offline: bool = False
    """From now on, nothing that the job runs may reach the network. See `Coding.offline`."""


class Job(Struct, omit_defaults=True):
    id: int
    project: str
    title: str
    """The start of the first request. It may be outside text."""
    label: str
    """Names its folder and branch. Unlike the id, it is not used again after a restore."""
    conversation: str
    requests: list[Request]
    state: State = "queued"
    ref: str = ""
    """The branch or pull request, if this is a review."""
    given: int = 0
    """How many of the requests have gone to a runner."""
    run: int = 0
    """The number of the latest order."""
    kind: Kind = "work"
    launched: bool = False
    """Whether the latest order has been written."""
    lenient: bool = False
    """The owner chose to merge, knowing of failures that came before the job."""
    unseen: bool = False
    """It went on to merge by itself, so the owner has not read its summary."""
    notices: int = 0
    """How many of its notices the owner has had."""
    work: Work = field(default_factory=Work)
    report: Report | None = None
    seconds: float = 0

    @property
    def origin(self) -> Origin:
        return self.requests[0].origin

    @property
    def busy(self) -> bool:
        return self.state in BUSY

    @property
    def own(self) -> bool:
        return all(request.own for request in self.requests)

    @property
    def offline(self) -> bool:
        return any(request.offline for request in self.requests)
