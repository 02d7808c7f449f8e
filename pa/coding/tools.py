"""What the agent may do with projects and jobs."""

from typing import Literal

from harness.agent.messages import OWNER, Outside
from harness.agent.tools import Context, Family, Tool
from harness.agent.turn import top
from harness.host.language import Text
from pa.chat import ASK
from pa.coding.controls import Controls
from pa.coding.jobs import Coding
from pa.coding.projects import described
from pa.coding.records import Job, Request
from pa.files import Files
from pa.hub import Hub
from pa.markdown import escaped
from pa.policy import Permit

HANDED_OVER = "The hub will tell the owner the checked result, so do not wait or poll for it."

START = Text("Start this coding job on **{name}**?", "要在 **{name}** 上开始这个编码任务吗？")
CREATE = Text(
    "Make the new project **{name}** for this job?", "要为这个任务新建项目 **{name}** 吗？"
)
ADD = Text(
    "Add this project? That approves its commands; `deploy` and `health` run with no sandbox.",
    "要添加这个项目吗？添加即批准其中的命令；`deploy` 和 `health` 不在沙箱中运行。",
)
REVIEW = Text(
    "There is no sandbox here. Run this branch's checks all the same?",
    "这里没有沙箱。仍然要运行这个分支的检查吗？",
)
ACTIONS = {
    "merge": Text("Merge job {id}?", "要合并任务 {id} 吗？"),
    "discard": Text("Discard job {id}?", "要丢弃任务 {id} 吗？"),
}


class CodingTools:
    def __init__(self, hub: Hub, coding: Coding, controls: Controls, files: Files) -> None:
        self._hub, self._coding, self._controls, self._files = hub, coding, controls, files
        hub.tools.add(Tool.of(self.code))
        tools = [
            Tool.of(self.jobs, reads=True),
            Tool.of(self.continue_job),
            Tool.of(self.manage_job),
            Tool.of(self.review),
            Tool.of(self.add_project),
            Tool.of(self.new_project),
        ]
        hub.tools.add_family(
            Family("coding", "manage coding jobs and projects, review a branch", tools)
        )

    async def code(
        self, context: Context, project: str, task: str, files: tuple[str, ...] = (), cli: str = ""
    ) -> str:
        """Hand a task in a project to a coding agent, which sees only the task and files.
        Set cli (codex, claude, kimi, pi) only if the owner names one."""
        project = self._coding.projects.named(project)
        request = await self._request(context, project, task, files)
        return await self._started(context, project, request, cli=cli)

    async def new_project(
        self, context: Context, name: str, task: str, files: tuple[str, ...] = ()
    ) -> str:
        """Make an empty git repository and start a coding job in it."""
        if context.marked:
            details = "\n".join((name, task, *files))
            self._hub.policy.require(
                context, Permit("new project", CREATE(name=escaped(name)), details)
            )
        request = Request(
            task, context.origin, context.origin == OWNER, files=await self._kept(files)
        )
        self._coding.projects.create(name)
        return await self._started(context, name, request)

    async def continue_job(
        self, context: Context, job: int, message: str, files: tuple[str, ...] = ()
    ) -> str:
        """Give a job an answer or more to do, in the same conversation with its coding agent."""
        request = await self._request(context, self._coding.get(job).project, message, files)
        self._coding.follow_up(job, request)
        return f"{await self._controls.standing(job)}. {HANDED_OVER}"

    async def review(self, context: Context, project: str, ref: str, focus: str = "") -> str:
        """Check, lint and review a branch or a pull request (#12). It changes nothing."""
        project = self._coding.projects.named(project)
        if await self._coding.sandbox.probe():
            self._hub.policy.require(context, Permit("review", REVIEW(), f"{project} {ref}"))
        request = await self._request(context, project, f"Review {ref}. {focus}", ())
        return await self._started(context, project, request, ref=ref.strip() or "HEAD")

    async def jobs(self, job: int = 0) -> Outside:
        """List the latest coding jobs, or show one job's progress or result."""
        text = (await self._controls.show(job)).text if job else await self._controls.listing()
        return Outside("coding jobs", text)

    async def manage_job(
        self, context: Context, job: int, action: Literal["merge", "cancel", "discard"]
    ) -> str:
        """Merge and deploy a finished job, discard it, or cancel a running one and keep its work."""
        if action != "cancel":
            permit = Permit("job", ACTIONS[action](id=job), _facts(self._coding.get(job), action))
            self._hub.policy.require(context, permit)
        return await self._controls.act(job, action)

    async def add_project(
        self,
        context: Context,
        path: str,
        name: str = "",
        cli: str | None = None,
        setup: str | None = None,
        check: str | None = None,
        deploy: str | None = None,
        health: str | None = None,
    ) -> str:
        """Add the git repository at a path as a project, or change one. Commands left out are
        guessed or kept. Other settings are for `pa project add`."""
        changes = {"cli": cli, "setup": setup, "check": check, "deploy": deploy, "health": health}
        name, project = self._coding.projects.draft(path, name, changes)
        self._hub.policy.require(context, Permit("new project", ADD(), described(name, project)))
        self._coding.projects.save(name, project)
        return f"Saved {name}." + (
            "" if project.check else " It has no check, so jobs are unverified."
        )

    async def _request(
        self, context: Context, project: str, task: str, files: tuple[str, ...]
    ) -> Request:
        paths, own = await self._kept(files), context.origin == OWNER
        if context.marked:
            details = "\n".join((task, *files))
            permit = Permit("project", START(name=escaped(project)), details, (project,))
            self._hub.policy.require(context, permit)
            # Under a mere grant the idea may be a web page's, which must not deploy by itself.
            own = own and permit.fingerprint in context.call.approved
        return Request(task, context.origin, own, files=paths)

    async def _kept(self, files: tuple[str, ...]) -> tuple[str, ...]:
        return tuple([str(await self._files.keep(file)) for file in files])

    async def _started(self, context: Context, project: str, request: Request, **how: str) -> str:
        from delegates.turns import installed

        projects = self._coding.projects
        installed(
            self._coding.settings, projects.cli(how.get("cli", "")), projects.get(project).cli
        )
        # `pa ask` will be gone by the time that the job ends.
        conversation = "" if top(context.conversation) == ASK else context.conversation
        job = self._coding.start(project, request, conversation=conversation, **how)
        return f"{await self._controls.standing(job.id)}. {HANDED_OVER}"


def _facts(job: Job, action: str) -> str:
    """They name the commit, so that the approval is void if the job moves on."""
    lines = [f"{action} {job.project} #{job.id} ({job.state}): {job.title}"]
    return "\n".join(lines + ([job.report.commit[:12], job.report.diffstat] if job.report else []))
