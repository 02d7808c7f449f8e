"""The `[notion]` section, and the links that name a page."""

import re
import uuid
from typing import Annotated

from msgspec import Meta, Struct

from harness.host.errors import Problem
from harness.host.language import Text

NO_LINK = Text(
    "That is not a link to a Notion page. In Notion choose Share, then Copy link.",
    "这不是 Notion 页面的链接。请在 Notion 里点“共享”，再点“拷贝链接”。",
)
ID = r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}(?![0-9a-f])"


class NotionConfig(Struct, frozen=True):
    token: str = ""
    """The secret of an internal integration. `pa notion connect` sets it and the next three."""
    page: str = ""
    """The link or id of the page under which the memory is kept."""
    owner_id: str = ""
    """The owner's Notion user. Edits by anyone else are outside text."""
    chat: bool = False
    """Whether the Journal holds the chat itself, beside each day's digest."""
    proxy: str = ""
    """An http:// or socks5:// proxy, or `none`. The default is the system's."""
    base_url: str = "https://api.notion.com"
    """Without `/v1`."""
    poll_seconds: Annotated[float, Meta(gt=0)] = 45
    """How often Notion is asked for edits."""
    sweep_seconds: Annotated[float, Meta(gt=0)] = 180
    """How often every row is listed, to find those trashed. Less often for a large memory."""
    settle_seconds: Annotated[float, Meta(ge=0)] = 60
    """How long to wait before looking for a page whose creation got no clear answer."""
    requests_per_minute: Annotated[float, Meta(gt=0)] = 180
    """Notion's limit, which is 600 on its Business plan."""


def page_id(link: str) -> str:
    """The page that a pasted link or a bare id names."""
    link = link.lower()
    # `p=` is a page opened over another. Other ids after the path name a view or a block.
    found = re.findall(rf"[?&]p=({ID})", link) or re.findall(
        ID, re.sub(r"[?#]\w*=\S*|#\S*", " ", link)
    )
    if not found:
        raise Problem(NO_LINK())
    return str(uuid.UUID(found[-1]))
