"""Coding jobs, plugged into the hub."""

from functools import partial

from harness.host.language import Text
from pa.coding.controls import Controls
from pa.coding.dispatch import Dispatcher
from pa.coding.doctor import examine
from pa.coding.jobs import Coding
from pa.coding.records import Job
from pa.coding.tools import CodingTools
from pa.files import Files
from pa.hub import TRUSTED, Hub
from pa.memory.memory import Memory

BUSY = Text("{count} at work", "{count} 个任务进行中")


def install(hub: Hub, files: Files, memory: Memory) -> Coding:
    coding = Coding(hub)

    async def recall(job: Job) -> str:
        task = " ".join(request.text for request in job.requests)[:2_000]
        from_group = any(request.origin.kind not in TRUSTED for request in job.requests)
        known = await memory.brief(task, job.project, coding_only=from_group)
        return known and f"## The owner's taste, lessons and project notes\n\n{known}"

    def watch() -> None:
        if coding.projects.all():
            check = partial(examine, coding, hub.home)
            hub.health.watch("coding", check=check, detail=lambda: BUSY(count=len(coding.busy())))

    def listing(conversation: str) -> str:
        names = ", ".join(coding.projects.all())
        return names and f"The owner's coding projects: {names}."

    dispatcher = Dispatcher(hub, coding, recall)
    CodingTools(hub, coding, Controls(hub, coding, dispatcher), files)
    hub.service("coding", dispatcher.serve)
    hub.prompt.append(listing)
    coding.projects.saved = watch
    watch()
    return coding
