"""One round of the sync with a workspace, and when the next is due."""

from collections.abc import Collection

from harness.host.runtime import Runtime
from memory_sync.archive import Archive
from memory_sync.notion.api import Api
from memory_sync.notion.blocks import Blocks
from memory_sync.notion.chat import ChatPages
from memory_sync.notion.ledger import SWEPT, Ledger
from memory_sync.notion.merge import Merge
from memory_sync.notion.mirror import Mirror, Verdict
from memory_sync.notion.projects import ProjectPages
from memory_sync.notion.settings import NotionConfig
from memory_sync.notion.workspace import Workspace

ROWS_A_SWEEP_INTERVAL, LONGEST_INTERVAL = 1_000, 18
"""Sweeps thin out as the memory grows, to 18 intervals: 54 minutes by default."""
SLICE = 5
"""Seconds of writing, after which a poll or a `/sync` gets its turn."""


class Sync:
    def __init__(
        self,
        runtime: Runtime,
        config: NotionConfig,
        api: Api,
        ledger: Ledger,
        archive: Archive,
        workspace: Workspace,
    ) -> None:
        settle, blocks = config.settle_seconds, Blocks(api, runtime.db, runtime.secrets)
        merge = Merge(ledger, archive, runtime.secrets, workspace, config.owner_id)
        self.mirror = Mirror(api, ledger, merge, workspace, settle)
        self.projects = ProjectPages(api, ledger, blocks, workspace.tables["projects"], settle)
        self._chat = ChatPages(runtime, ledger, archive, blocks, config.chat)
        self._config, self._ledger, self._polled = config, ledger, 0.0

    def until_poll(self) -> float:
        wait = self._polled + self._config.poll_seconds - self._ledger.clock()
        return wait if 0 < wait <= self._config.poll_seconds else 0  # The clock may be set back.

    async def read(
        self, projects: Collection[str], *, everything: bool, verdict: Verdict = ""
    ) -> None:
        """Learn what has changed in Notion, if that is due."""
        ledger = self._ledger
        if not everything and self.until_poll():
            return
        intervals = min(max(1, ledger.size() / ROWS_A_SWEEP_INTERVAL), LONGEST_INTERVAL)
        since, began = ledger.clock() - ledger.db.get(SWEPT, 0), ledger.clock()
        if everything or not 0 <= since < intervals * self._config.sweep_seconds:
            await self.mirror.sweep(verdict)
            self._chat.review()
            await self.projects.refresh(projects)
        else:
            await self.mirror.poll()
        self._polled = began

    async def write(self) -> bool:
        """Bring both sides up to date for a while. True if there is more to do."""
        ledger = self._ledger
        await ledger.follow(self._chat.note)
        more = await self.mirror.flush(SLICE)
        await self.projects.flush()
        more |= await self._chat.flush()
        return more or ledger.unfollowed() > 0
