import asyncio
import contextlib

from harness.host import tasks


async def test_closing_ends_work_that_lost_its_first_cancellation(monkeypatch):
    async def deaf_once():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Future()
        await asyncio.Future()

    monkeypatch.setattr(tasks, "CLEANUP_SECONDS", 0.01)
    running = tasks.Tasks()
    task = running.spawn(deaf_once())
    await asyncio.sleep(0)
    async with asyncio.timeout(10):
        await running.close()
    assert task.cancelled()
