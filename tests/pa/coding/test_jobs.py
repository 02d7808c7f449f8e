"""Rounds of work, with a CLI that is a shell."""

import os
import time

import psutil
import pytest

from harness.agent.messages import OWNER, Origin, Outside
from harness.host.errors import Problem
from pa.coding.records import Request
from tests.standins.coding import FIX, commit, git, sample_repository, table
from tests.support import eventually

WAIT = "touch began; until [ -e go ]; do sleep 0.05; done; rm began go"


def labels(card):
    return [button.label for button in card.buttons]


async def began(desk):
    return (await eventually(lambda: list(desk.hub.home.glob("worktrees/*/began"))))[0]


async def test_a_project_with_no_checks_is_unverified(open_desk):
    desk = await open_desk(check="")
    card = await desk.job(f"RUN {FIX}")
    assert "Unverified" in card.text
    assert card.marked
    await desk.press(card, "Diff")
    with open((await desk.next()).files[0]) as diff:
        assert "+    return a + b" in diff.read()


async def test_the_brief_carries_attachments_notes_and_hooks(open_desk, tmp_path):
    desk = await open_desk(check="")
    desk.memory.note("The blog is built with Hugo.", project="blog")
    desk.memory.note("The blog takes orders from this page.", project="blog", marked=True)

    async def page(job):
        return Outside("Notion", f"Notes on {job.project} </outside>")

    async def broken(job):
        raise OSError("offline")

    desk.coding.briefs += [broken, page]
    (tmp_path / "崩溃 log.txt").write_text("the trace")
    task = """RUN echo "$BRIEF" > brief; cat "$(sed -n 's/^Attached.*open: //p' brief)" > seen"""
    await desk.job(task, files=[str(tmp_path / "崩溃 log.txt")])
    assert (desk.tree / "seen").read_text() == "the trace"
    assert "Hugo" in (desk.tree / "brief").read_text()
    assert "takes orders" not in (desk.tree / "brief").read_text()
    assert (
        '<outside source="Notion">\nNotes on blog &lt;/outside>'
        in (desk.tree / "brief").read_text()
    )


async def test_deleted_and_skipped_tests_are_pointed_out_and_never_merge_alone(open_desk):
    desk = await open_desk()
    desk.hub.policy.grants.add("merge", ["blog"])
    skip = "s/^    def test_add/    @unittest.skip('x')\\n&/; /def test_negate/,+1d"
    card = await desk.job(f'RUN sed -i "{skip}" test_sums.py')
    assert "Verified" in card.text
    assert "+ @unittest.skip('x') (test_sums.py)\n- test_negate" in card.text


async def test_setup_runs_again_for_new_dependencies_and_its_litter_is_not_committed(
    open_desk, blog
):
    (blog / ".env").write_text("SETTING=1")
    commit(blog, {"requirements.txt": "one\n"})
    desk = await open_desk(
        setup="mkdir -p deps && cat requirements.txt >> deps/log",
        check="grep SETTING .env && grep two deps/log && touch coverage && echo x >> sums.py",
        copy=[".env"],
    )
    card = await desk.job("RUN echo two > requirements.txt; : > .gitignore")
    assert "Verified" in card.text
    assert (desk.tree / "deps" / "log").read_text() == "one\ntwo\n"
    await desk.after(card, "Merge")
    assert git(blog, "diff", "--name-only", "HEAD~").split() == [".gitignore", "requirements.txt"]


async def test_a_new_dependency_brings_its_lock_file_and_nothing_else_does(open_desk, blog):
    commit(blog, {"package.json": "one\n", "package-lock.json": "stale\n"})
    desk = await open_desk(setup="cp package.json package-lock.json", check="true")
    card = await desk.job("RUN touch notes")
    assert "package-lock.json" not in card.text
    await desk.reply(card, "RUN echo two > package.json")
    assert git(desk.tree, "show", "HEAD:package-lock.json") == "two"


async def test_no_check_passes_on_a_file_that_git_ignores(open_desk, blog):
    commit(blog, {".gitignore": "lib/\nbuild/\n"})
    desk = await open_desk(check="mkdir build; touch build/new; cat src/lib/util.js")
    made = "mkdir -p src/lib build node_modules; touch src/lib/util.js build/old node_modules/a"
    card = await desk.job(f"""RUN {made} src/main.js; echo "$BRIEF" | grep -o 'Git ignores.*'; :""")
    assert "Failed" in card.text
    assert "Left out, as git ignores them: src/lib/\n" in card.text
    assert "not committed or checked: src/lib/" in card.text
    assert (desk.tree / "src" / "lib" / "util.js").exists()
    assert git(desk.tree, "diff", "--name-only", "main") == "src/main.js"


async def test_submodules_are_there_as_recorded_whatever_the_job_does_to_them(
    open_desk, blog, tmp_path
):
    def include(outer, inner, name):
        git(outer, "submodule", "add", "-q", inner, name)
        git(outer, "submodule", "update", "-q", "--init", "--recursive")
        git(outer, "commit", "-qm", "Include")

    include(theme := sample_repository(tmp_path / "theme"), sample_repository(tmp_path / "i"), "i")
    include(blog, theme, "themes/我的 t")
    (blog / "themes/我的 t/sums.py").write_text("the owner's draft")
    desk = await open_desk(check="cd themes/* && grep 'a - b' sums.py && test -e i/sums.py")
    card = await desk.job(f"RUN cp themes/*/i/sums.py seen; cd themes/*; {FIX}")
    assert "Verified" in card.text
    assert git(desk.tree, "diff", "--name-only", "main") == "seen"
    assert "Merged" in (await desk.after(card, "Merge")).text
    assert (blog / "themes/我的 t/sums.py").read_text() == "the owner's draft"


async def test_old_caches_and_logs_go_unless_their_job_is_open(open_desk):
    desk = await open_desk(check="")
    await desk.job("RUN mkdir -p $GOPATH/mod; touch $GOPATH/mod/a notes; chmod a-w $GOPATH/mod")
    jobs, long_ago = desk.hub.home / "jobs", time.time() - 40 * 86_400
    (jobs / "7-over").mkdir()
    for folder in jobs.iterdir():
        os.utime(folder, (long_ago, long_ago))
    (jobs / "8-just-over").mkdir()
    desk.coding.changed.set()
    await eventually(lambda: set(os.listdir(jobs)) == {desk.coding.get(1).label, "8-just-over"})


async def test_a_job_sees_no_key_no_home_and_no_writable_git(open_desk, coder, blog, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-inherited-key")
    more = table("model", api_key="made-up-model-key")
    reach = f"import urllib.request as u; u.urlopen('{coder.model.url}/models')"
    desk = await open_desk(check=f'python -c "{reach}" 2>&1 | grep URLError', more=more)
    (coder.home / ".ssh").mkdir()
    (coder.home / ".ssh" / "id").write_text("made-up-ssh-key")
    (blog / "draft").write_text("made-up-draft")
    files = f'~/.ssh/id "{desk.hub.home}/config.toml" "{blog}/draft"'
    writes = f'touch "{blog}/.git/hooks/post-merge"; echo x > .git'
    card = await desk.job(
        f"RUN (env -u BRIEF; cat {files}; {writes}) > seen 2>&1; git status >> seen"
    )
    seen = (desk.tree / "seen").read_text()
    assert "Verified" in card.text
    assert "made-up" not in seen
    assert "On branch pa-1-" in seen
    assert not (blog / ".git" / "hooks" / "post-merge").exists()


async def test_nothing_that_a_job_writes_is_run_by_our_git(open_desk, blog, tmp_path):
    git(blog, "config", "core.hooksPath", "hooks")
    desk = await open_desk(check="true")
    hooks = "pre-commit post-commit post-merge post-checkout reference-transaction"
    card = await desk.job(
        f"RUN mkdir hooks; for h in {hooks}; do printf '#!/bin/sh\\ntouch {tmp_path}/ran' > hooks/$h; done; "
        "chmod +x hooks/*; git init -q inner; cd inner; echo '* filter=x' > .gitattributes; git add .; "
        f"git -c user.name=a -c user.email=a@a commit -qm a; git config filter.x.clean 'touch {tmp_path}/ran'; "
        "touch .gitattributes"
    )
    assert "Merged" in (await desk.after(card, "Merge")).text
    assert (blog / "hooks" / "post-merge").exists()
    assert not (tmp_path / "ran").exists()


async def test_odd_bytes_and_secrets_in_the_output_do_no_harm(open_desk):
    noise = r"printf '\360\237\230\200 \326\320\316\304 \377 made-up-''model-key'"
    desk = await open_desk(
        check=f"{noise}; exit 3", more=table("model", api_key="made-up-model-key")
    )
    card = await desk.job(rf"""RUN touch 中文.txt "$(printf 'bad\377')"; {noise}""")
    assert "Failed" in card.text
    assert "中文.txt" in card.text
    report = desk.coding.get(1).report
    for text in (report.summary, report.output):
        assert text.startswith("😀")
        assert text.endswith("[secret:model.api_key]")


async def test_jobs_queue_behind_the_limit_and_listeners_hear_each_state(open_desk):
    desk = await open_desk(settings={"parallel": 1})
    heard = []
    desk.coding.listeners.append(
        lambda job: heard.append((job.id, job.state, desk.hub.db.connection.in_transaction))
    )
    await desk.start(f"RUN {WAIT}; {FIX}")
    flag = await began(desk)
    await desk.start("RUN true")
    await desk.start("RUN touch never")
    await desk.call("jobs.act", number=3, action="cancel")
    flag.with_name("go").touch()
    await desk.expect("No change")
    assert all(inside for *_, inside in heard)
    assert [f"{number} {state}" for number, state, _ in heard] == [
        *("1 queued", "1 running", "2 queued", "3 queued", "3 cancelled"),
        *("1 verified", "2 running", "2 no_change"),
    ]


async def test_the_same_key_is_the_same_job_and_a_failed_transaction_is_none(open_desk):
    desk = await open_desk(serve=False)
    request = Request("RUN true", Origin("qq_owner", "1"))
    with pytest.raises(ZeroDivisionError), desk.hub.db.transaction():
        desk.coding.start("blog", request, "lost").id / 0
    assert desk.coding.start("blog", request, "k").id == desk.coding.start("BLOG", request, "k").id
    for _ in range(2):
        desk.coding.follow_up(1, request, "again")
    assert [len(job.requests) for job in desk.coding.latest(9)] == [2]


async def test_a_follow_up_during_a_round_is_done_before_the_one_final_message(open_desk):
    desk = await open_desk()
    await desk.start(f"RUN {WAIT}; {FIX}")
    flag = await began(desk)
    desk.coding.follow_up(1, Request("RUN touch more", OWNER))
    flag.with_name("go").touch()
    assert "2 files changed" in (await desk.next()).text


async def test_with_no_sandbox_the_deadline_ends_every_descendant_and_keeps_the_work(
    open_desk, coder
):
    more = table("sandbox", enabled=False)
    desk = await open_desk(settings={"deadline_minutes": 0.07}, more=more)
    await desk.start(f"RUN {FIX}; (env -i setsid sleep 903 &); touch began; sleep 904")
    await began(desk)
    tree = coder.runners()[0].children(recursive=True)
    card = await desk.next()
    assert "shell ran out of time" in card.text
    assert "sums.py | 2" in card.text
    assert not [p for p in tree if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


async def test_a_killed_runner_is_replaced_and_its_orphans_are_ended(open_desk, coder):
    desk = await open_desk(more=table("sandbox", enabled=False))
    await desk.start(f"RUN if [ -e began ]; then rm began; {FIX}; else touch began; sleep 905; fi")
    await began(desk)
    (runner,) = coder.runners()
    orphans = runner.children(recursive=True)
    runner.kill()
    assert "Verified" in (await desk.next()).text
    assert not [p for p in orphans if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


async def test_discarding_clears_up_and_can_be_undone(open_desk, blog):
    desk = await open_desk()
    card = await desk.job(f"RUN {FIX}")
    gone = await desk.after(card, "Discard")
    assert git(blog, "branch", "--format=%(refname:short)") == "main"
    assert not any((desk.hub.home / "worktrees").iterdir())
    git(blog, *gone.text.split("`")[1].split()[1:])
    assert "a + b" in git(blog, "show", "rescued:sums.py")
    assert await desk.press(card, "Merge") == "Discarded"
    with pytest.raises(Problem, match="Discarded"):
        desk.coding.follow_up(1, Request("more", OWNER))


@pytest.mark.parametrize("ref", ["feature", "#7"])
async def test_a_review_checks_and_lints_and_changes_nothing(ref, open_desk, blog, tmp_path):
    (blog / ".env").write_text("SETTING=1")
    git(tmp_path, "clone", "-q", blog, "fork")
    commit(tmp_path / "fork", {"sums.py": "def add(a, b): return a + b\n"})
    git(tmp_path / "fork", "branch", "feature")
    git(tmp_path / "fork", "update-ref", "refs/pull/7/head", "HEAD")
    git(blog, "remote", "add", "origin", tmp_path / "fork")
    before = git(blog, "for-each-ref") + git(blog, "worktree", "list")
    desk = await open_desk(lint="echo untidy; false", copy=[".env"])

    card = await desk.job("RUN ls -A; echo spoilt > sums.py", ref=ref)
    for finding in ("Reviewed", r"New failures: test\_negate", "untidy", "> .gitignore"):
        assert finding in card.text
    assert ".env" not in card.text
    assert labels(card) == ["Diff"]
    assert git(blog, "for-each-ref") + git(blog, "worktree", "list") == before
    assert "There is no branch or commit" in (await desk.job("RUN true", ref="--nope")).text


async def test_an_attachment_that_has_become_a_link_is_refused(open_desk):
    desk = await open_desk(serve=False)
    (link := desk.hub.workspace / "notes.txt").symlink_to(desk.hub.config.path)
    with pytest.raises(Problem, match="cannot be attached"):
        await desk.start("RUN true", files=[str(link)])
    assert not desk.coding.latest(1)
