"""The doctor tries the projects, and the CLIs where a job would run them."""

import pytest

from harness.host.errors import Problem
from tests.standins.coding import git, table


async def test_it_starts_each_cli_and_names_a_lost_branch(open_desk, blog):
    desk = await open_desk("codex", "claude", "shell", serve=False)
    check = desk.hub.health.checks()["coding"]
    assert await check() == "codex, claude, shell"
    git(blog, "branch", "-m", "trunk")
    with pytest.raises(Problem, match="blog has no branch main"):
        await check()


async def test_it_names_a_cli_whose_files_a_job_cannot_see(open_hub, coder, blog, tmp_path):
    program, library = coder.home / ".local/bin/pi", coder.home / "opt/pi.sh"
    for file, text in ((program, f"#!/bin/sh\n. {library}"), (library, "true")):
        file.parent.mkdir(parents=True)
        file.write_text(text)
        file.chmod(0o755)

    async def check(**settings):
        (tmp_path / "pa").mkdir(exist_ok=True)
        (tmp_path / "pa" / "config.toml").write_text(
            table("coding", order=["pi"], env=[f"HOME={coder.home}"], **settings)
            + table("coding.clis.pi", command=[str(program)])
        )
        hub = await open_hub()
        assert "coding" not in hub.health.checks()
        await hub.api["projects.save"](name="blog", project={"path": str(blog)})
        return await hub.health.checks()["coding"]()

    with pytest.raises(Problem, match=r"pi does not start.*opt/pi\.sh"):
        await check()
    assert await check(readable=[str(library.parent)]) == "pi"
