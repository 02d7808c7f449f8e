"""How the owner steers jobs with no model: buttons, replies, /tasks and the command line."""

from typing import Any

import msgspec

from delegates.projects import Project
from harness.agent.messages import OWNER
from harness.host.errors import Problem
from harness.host.language import Text
from pa.chat import Command, Post, Said
from pa.coding import cards
from pa.coding.dispatch import Dispatcher
from pa.coding.jobs import Coding
from pa.coding.projects import described
from pa.coding.records import Job, Request
from pa.hub import Hub
from pa.markdown import escaped

GO_ON = "Go on with the job, and finish it."

ABOUT = Text("Show coding jobs; with a number, that job", "查看编码任务；加上编号可查看单个任务")
NONE = Text("There are no coding jobs.", "目前没有编码任务。")
WHAT_NEXT = Text(
    "Reply to this with what job {id} should do next.",
    "请回复这条消息，说明任务 {id} 接下来要做什么。",
)
PASSED_ON = Text("Passed on to job {id}.", "已转给任务 {id}。")
STOPPING = Text("Stopping. The work so far is kept.", "正在停止，已完成的工作会保留。")
NO_DIFF = Text("Job {id} has changed nothing yet.", "任务 {id} 还没有任何改动。")
IN_USE = Text(
    "Jobs on {name} are still open: {ids}. Merge or discard them first.",
    "{name} 还有未结束的任务：{ids}。请先合并或丢弃。",
)


class Controls:
    def __init__(self, hub: Hub, coding: Coding, dispatcher: Dispatcher) -> None:
        self._hub, self._coding, self._dispatcher = hub, coding, dispatcher
        hub.chat.buttons["job"] = self._tap
        hub.chat.replies["job"] = self._reply
        hub.chat.commands["tasks"] = Command(ABOUT, self._tasks)
        hub.api |= {
            "jobs.list": self.listing,
            "jobs.show": self.show,
            "jobs.diff": self._diff,
            "jobs.act": self.act,
            "jobs.start": self._start,
            "jobs.continue": self._continue,
            "projects.list": self._projects,
            "projects.draft": self._draft,
            "projects.save": self._save,
            "projects.remove": self._remove,
        }

    async def listing(self, limit: int = 10) -> str:
        await self._dispatcher.catch_up()
        return "\n".join(f"- {self._line(job)}" for job in self._coding.latest(limit)) or NONE()

    async def show(self, number: int) -> Post:
        await self._dispatcher.catch_up()
        if not (job := self._coding.get(number)).busy:
            return cards.final(job, self._coding.tree_of(job))
        return Post(
            self._line(job), (cards.button(job, "cancel"),), tag=cards.tag(job), marked=True
        )

    async def act(self, number: int, action: str) -> str:
        coding = self._coding
        await self._dispatcher.catch_up()
        {"merge": coding.merge, "discard": coding.discard, "cancel": coding.cancel}[action](number)
        standing = await self.standing(number)
        return STOPPING() if action == "cancel" else standing

    async def standing(self, number: int) -> str:
        """Where a job stands, in words that hold no outside text."""
        await self._dispatcher.catch_up()
        return f"{cards.JOB(id=number)}: {cards.STATES[self._coding.get(number).state]()}"

    def _line(self, job: Job) -> str:
        doing = self._dispatcher.progress(job)
        return cards.heading(job) + (f" ({escaped(doing)})" if doing else "")

    async def _tasks(self, conversation: str, text: str) -> Post:
        if (number := text.lstrip("#")).isdecimal():
            return await self.show(int(number[:12]))
        text = await self.listing()
        buttons = [
            msgspec.structs.replace(stop, label=f"{stop.label} {job.id}")
            for job in self._coding.busy()[:10]
            for stop in [cards.button(job, "cancel")]
        ]
        return Post(text, tuple(buttons), marked=text != NONE())

    async def _tap(self, conversation: str, arg: str) -> str | None:
        coding, chat = self._coding, self._hub.chat
        action, number, run = arg.split(":")
        job = coding.get(int(number))
        if action == "diff":
            chat.send(conversation, Post(files=(await self._diff(job.id),), tag=cards.tag(job)))
            return None
        if action == "cancel" and job.busy:
            coding.cancel(job.id)
            return STOPPING()
        if int(run) == job.run and not job.busy:
            match action:
                case "continue" if job.state not in ("failed", "cancelled", "rolled_back"):
                    chat.send(conversation, Post(WHAT_NEXT(id=job.id), tag=cards.tag(job)))
                    return None
                case "continue":
                    job = coding.follow_up(job.id, Request(GO_ON, OWNER, own=True))
                case "merge" | "recheck" | "retry" | "always":
                    with self._hub.db.transaction():
                        if action == "always":
                            self._hub.policy.grants.add("merge", [job.project])
                        job = coding.merge(job.id)
                case "discard":
                    job = coding.discard(job.id)
        return cards.STATES[job.state]()

    async def _reply(self, said: Said, number: str) -> bool:
        files = tuple(dict.fromkeys((*said.images, *said.files)))
        request = Request(said.text, OWNER, own=True, outside=said.outside, files=files)
        with self._hub.db.transaction():
            job = self._coding.follow_up(int(number), request, said.key)
            post = Post(PASSED_ON(id=job.id), tag=cards.tag(job), quiet=True)
            self._hub.chat.post(post, said.conversation)
        return True

    async def _diff(self, number: int) -> str:
        path = self._coding.run_of(self._coding.get(number)).diff
        if not (path.exists() and path.stat().st_size):
            raise Problem(NO_DIFF(id=number))
        return str(path)

    async def _start(
        self, project: str, task: str, files: list[str], cli: str = "", ref: str = ""
    ) -> str:
        request = Request(task, OWNER, own=True, files=tuple(files))
        return await self.standing(self._coding.start(project, request, cli=cli, ref=ref).id)

    async def _continue(self, number: int, text: str) -> str:
        self._coding.follow_up(number, Request(text or GO_ON, OWNER, own=True))
        return await self.standing(number)

    async def _projects(self) -> list[str]:
        return [described(*item) for item in self._coding.projects.all().items()]

    async def _draft(
        self, path: str, name: str, changes: dict[str, Any]
    ) -> tuple[str, Project, str]:
        name, project = self._coding.projects.draft(path, name, changes)
        return name, project, described(name, project)

    async def _save(self, name: str, project: dict[str, Any]) -> None:
        self._coding.projects.save(name, msgspec.convert(project, Project))

    async def _remove(self, name: str) -> None:
        name = self._coding.projects.named(name)
        jobs = self._coding.unsettled()
        if ids := [
            str(job.id) for job in jobs if job.project == name and (job.busy or job.work.git_dir)
        ]:
            raise Problem(IN_USE(name=name, ids=", ".join(ids)))
        await self._coding.projects.remove(name)
