"""What the hub and the driver, its child process, say to each other."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from pa.addresses import AddressConfig

Verb = Literal[
    "click", "fill", "secret", "totp", "new_password", "upload", "press", "hover", "scroll",
    "wait", "accept", "dismiss", "back", "tab", "close",
]  # fmt: skip
Gesture = Literal["tap", "drag", "down", "move", "up", "type", "key", "scroll", "answer", "reload"]
Point = tuple[float, float]
"""A place in the window, as fractions of its width and height."""


class BrowserConfig(Struct, frozen=True):
    executable: str = ""
    """The path of Chromium, Chrome or Edge. By default it is looked for."""
    attach: str = ""
    """The CDP address of a running browser to use instead, such as `http://127.0.0.1:9222`."""
    headless: bool = True
    """False shows the window, on a machine with a screen."""
    folders: tuple[str, ...] = ()
    """Folders whose files may be opened as `file://` pages. Never list one that the agent writes to."""
    idle_seconds: Annotated[float, Meta(gt=0)] = 600
    """The browser stops this long after its last use, unless an errand is waiting."""
    wait_hours: Annotated[float, Meta(gt=0)] = 24
    """How long a waiting errand keeps the browser running."""
    page_seconds: Annotated[float, Meta(gt=0)] = 20
    """How long a page may take to load or to respond."""
    live_host: str = "127.0.0.1"
    """Where the live view listens. Give this machine's tailnet address to reach it by phone."""
    live_port: Annotated[int, Meta(ge=0, le=65535)] = 0
    """The live view's port. 0 takes a free one."""
    live_url: str = ""
    """The live view's address as the phone knows it, if a proxy or a name stands in between."""
    live_link_seconds: Annotated[float, Meta(gt=0)] = 600
    """A link to the live view expires if it is not opened within this time."""


class Setup(Struct, frozen=True):
    config: BrowserConfig
    addresses: AddressConfig
    folder: str
    workspace: str


class Step(Struct, frozen=True, forbid_unknown_fields=True):
    do: Verb
    ref: str | int = ""
    value: str | bool | int | float = ""

    @property
    def text(self) -> str:
        return str(self.value).lower() if isinstance(self.value, bool) else str(self.value)


class Target(Struct, frozen=True):
    """What a step would act on."""

    ref: str
    label: str
    url: str
    """Of the frame that holds it."""
    sites: tuple[str, ...]
    """Who would receive what is typed."""
    link: str = ""
    part: str = ""
    """If all the steps are on one login form: its name, password, box or submit."""


class Move(Struct, frozen=True):
    """A step that the hub has allowed, with any secret's value in place of its name."""

    do: Verb | Literal["follow"]
    value: str
    target: Target


class View(Struct, frozen=True):
    url: str = ""
    title: str = ""
    lines: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What happened besides: downloads, dialogs, tabs, failures."""
    failure: str = ""
    """Why the work was not finished."""
    readable: bool = True


class Touch(Struct, frozen=True):
    """Something that the owner does to the page."""

    do: Gesture
    points: tuple[Point, ...] = ()
    text: str = ""


class Picture(Struct, frozen=True):
    jpeg: bytes
    url: str
    dialog: str | None = None
