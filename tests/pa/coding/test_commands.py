"""`pa project` and `pa jobs`, with no daemon."""

from tests.standins.coding import FIX
from tests.support import eventually


async def test_a_job_from_adding_the_project_to_removing_it(pa, coder, blog):
    pa.configure(coder.config("shell"))
    assert (await pa.run("project", "add", blog, stdin="n\n", check=False)).code
    assert "no projects" in (await pa.run("project")).out
    await pa.run("project", "add", blog, "--deploy", "touch ../deployed", stdin="y\n")
    changed = await pa.run("project", "add", blog, "--bridge", "-y")
    for line in ("[projects.我的-blog]", "bridge = true", "touch ../deployed", "-m unittest"):
        assert line in changed.out

    assert "Running" in (await pa.run("jobs", "start", "我的-blog", f"RUN {FIX}")).out
    await eventually(lambda: not coder.runners())
    assert f"cd {pa.home}/worktrees/" in (await pa.run("jobs", "show", 1)).out.replace("'", "")
    assert "+    return a + b" in (await pa.run("jobs", "diff", 1)).out
    assert "still open: 1" in (await pa.run("project", "remove", "我的-blog", check=False)).err

    await pa.run("jobs", "merge", 1)
    await eventually(lambda: not coder.runners())
    assert "Merged and deployed" in (await pa.run("jobs")).out
    await pa.run("project", "remove", "我的-blog")
    assert "我的" not in (pa.home / "config.toml").read_text(encoding="utf-8")
