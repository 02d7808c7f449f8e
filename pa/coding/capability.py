"""Coding jobs, plugged into the hub."""

import asyncio

from delegates.git import Git
from harness.host.language import Text
from pa.coding.controls import Controls
from pa.coding.dispatch import Dispatcher
from pa.coding.jobs import Coding
from pa.coding.records import Job
from pa.coding.tools import CodingTools
from pa.files import Files
from pa.hub import TRUSTED, Hub
from pa.memory.memory import Memory

BUSY = Text("{count} at work", "{count} 个任务进行中")
UNCONFINED = Text("jobs are not sandboxed: {why}", "任务不在沙箱中运行：{why}")


def install(hub: Hub, files: Files, memory: Memory) -> Coding:
    coding = Coding(hub)

    async def recall(job: Job) -> str:
        task = " ".join(request.text for request in job.requests)[:2_000]
        from_group = any(request.origin.kind not in TRUSTED for request in job.requests)
        known = await memory.brief(task, job.project, coding_only=from_group)
        return known and f"## The owner's taste, lessons and project notes\n\n{known}"

    async def check() -> str:
        from delegates.turns import installed

        projects = coding.projects.all().values()
        for project in projects:
            await asyncio.to_thread(Git(project.root), "rev-parse", "--verify", project.branch)
        clis = installed(coding.settings, *(project.cli for project in projects))
        why = await coding.sandbox.probe()
        return ", ".join(cli.name for cli in clis) + (why and f"; {UNCONFINED(why=why)}")

    def listing(conversation: str) -> str:
        names = ", ".join(coding.projects.all())
        return names and f"The owner's coding projects: {names}."

    dispatcher = Dispatcher(hub, coding, recall)
    CodingTools(hub, coding, Controls(hub, coding, dispatcher), files)
    hub.service("coding", dispatcher.serve)
    hub.prompt.append(listing)
    if coding.projects.all():
        hub.health.watch("coding", check=check, detail=lambda: BUSY(count=len(coding.busy())))
    return coding
