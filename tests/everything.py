"""Both agents with every capability configured, each against a stand-in on loopback.

    async with everything(folder) as world:
        await world.pa.start()

Nothing is started, and intervals and limits are the defaults. To use another Telegram or model,
`world.pa.set(...)` them; to have something else start the hub, give it `world.pa.env`.
"""

import zlib
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from tests.everyday import AWKWARD, server
from tests.qq import bot_program, pair
from tests.standins.coding import Coder, project_config, sample_repository
from tests.standins.mail import MailServers
from tests.standins.model import ModelStandin
from tests.standins.napcat import OTHER_GROUP, NapCatStandin
from tests.standins.notion import NotionStandin
from tests.standins.services import KEY, Services
from tests.standins.sites import Site
from tests.standins.telegram import TelegramStandin
from tests.support import Program

SKILL = "---\nname: minutes\ndescription: Write the minutes of a meeting.\n---\nDecisions first.\n"


@dataclass
class World:
    pa: Program
    qqbot: Program
    """It answers in `GROUP`, and also banters in `OTHER_GROUP`."""
    model: ModelStandin
    bot_model: ModelStandin
    telegram: TelegramStandin
    napcat: NapCatStandin
    notion: NotionStandin
    mail: MailServers
    site: Site
    """Pages, and the search, transcription and embeddings services."""
    coder: Coder
    """Its one CLI is `shell`, which runs a task's `RUN` line."""
    blog: Path
    """The one project, which is open to the bridge."""


@asynccontextmanager
async def everything(folder, *, homes=None, **project):
    """`homes` is another folder for the two homes, and `project` has keys for `[projects.blog]`."""
    async with AsyncExitStack() as stack:
        kinds = (ModelStandin, ModelStandin, TelegramStandin, NapCatStandin, NotionStandin)
        standins = [await stack.enter_async_context(kind()) for kind in (*kinds, MailServers, Site)]
        model, bot_model, telegram, napcat, notion, mail, site = standins
        coder = await stack.enter_async_context(Coder(homes or folder))
        blog = sample_repository(folder / "blog")
        Services(site)
        site.pages["/v1/embeddings"] = _embed

        pa = Program("pa", homes or folder)
        qqbot = bot_program(homes or folder, napcat, bot_model)
        stack.push_async_callback(qqbot.stop)
        stack.push_async_callback(pa.stop)
        pair(pa, qqbot)
        search = {"search__provider": "searxng", "search__base_url": site.url}
        qqbot.set(**search, **{f"groups__{OTHER_GROUP}__mode": "banter"})
        pa.env |= telegram.environ
        pa.set(**search, **mail.settings, **server("odd", **AWKWARD)).set(
            model__base_url=model.url,
            model__name="standin",
            model__api_key="dummy-model-key",
            notion__base_url=notion.url,
            notion__token=notion.token,
            notion__page=notion.link,
            notion__owner_id=notion.owner,
            notion__chat="true",
            embeddings__base_url=f"{site.url}/v1",
            embeddings__name="standin",
            voice__base_url=f"{site.url}/v1",
            voice__api_key=KEY,
            addresses__open=site.host,
            locale__timezone="Asia/Shanghai",
        )
        pa.configure(coder.config("shell") + project_config(blog, bridge=True, **project))
        (pa.home / "skills" / "minutes").mkdir(parents=True)
        (pa.home / "skills" / "minutes" / "SKILL.md").write_text(SKILL)
        yield World(pa, qqbot, *standins, coder, blog)


async def _embed(request):
    """Texts are alike if they share words."""
    vectors = []
    for text in (await request.json())["input"]:
        used = {zlib.crc32(word.encode()) % 64 for word in text.split()}
        vectors.append({"embedding": [(n in used) - 0.1 for n in range(64)], "index": len(vectors)})
    return web.json_response({"data": vectors})
