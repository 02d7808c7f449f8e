"""Coding jobs: `python -m tests.bench.delegates`. It exits 1 if a target is missed.

The CLI is a shell and the model a stand-in, so that only our own part is timed.
"""

import asyncio
import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.standins.coding import Coder, commit, git, project_config, sample_repository
from tests.standins.model import ModelStandin, call, say
from tests.standins.telegram import TelegramStandin
from tests.support import Program

FILES, ROUNDS = 10_000, 5
STAMP = f'{sys.executable} -Sc "import time; print(time.time())" >'
FLOOD = "yes 'a line of output that nobody will read' | head -c 500000000"


def big_repository(path):
    sample_repository(path)
    for number in range(FILES):
        (folder := path / f"part{number % 100}").mkdir(exist_ok=True)
        (folder / f"{number}.py").write_text(f"VALUE = {number}\n" * 20)
    git(path, "add", ".")
    commit(path, {"README": ""})
    return path


async def measure(folder):
    big = big_repository(folder / "big")
    began = time.time()
    git(big, "worktree", "add", "-q", "--detach", folder / "plain")
    print(f"git's own checkout of {FILES:,} files: {time.time() - began:.2f} s")
    async with ModelStandin() as model, TelegramStandin() as telegram, Coder(folder) as coder:
        pa = Program("pa", folder).set(model__base_url=model.url, model__name="standin")
        pa.env |= telegram.environ
        pa.configure(
            coder.config("shell")
            + project_config(big, "big", check=f"{STAMP} $XDG_CACHE_HOME.checked")
            + project_config(sample_repository(folder / "loud"), "loud", check=f"{FLOOD}; false")
        )
        await (await pa.start()).ready()
        hub = psutil.Process(pa.process.pid)

        async def job(project, task, verdict):
            """When it was asked for, answered and reported. Each has a topic, so none is marked."""
            model.script(call("code", project=project, task=task), say("Handed over."))
            asked = time.time()
            telegram.say("Do it", thread=len(model.requests) + 1)
            await telegram.expect("Handed over.")
            answered = time.time()
            await telegram.expect(verdict, timeout=300)
            return asked, answered, time.time()

        try:
            replies, handovers, results = [], [], []
            for number in range(1, ROUNDS + 1):
                asked, answered, reported = await job("big", f"RUN {STAMP} began", "Verified")
                (tree,) = pa.home.glob(f"worktrees/big-{number}-*")
                written = [file.stat().st_mtime for file in tree.glob("part*/*")]
                checkout = max(written) - min(written)
                (checked,) = pa.home.glob("jobs/of-big-*/cache/*.checked")
                replies.append(answered - asked)
                handovers.append(float((tree / "began").read_text()) - asked - checkout)
                results.append(reported - float(checked.read_text()))
            before = hub.memory_info().rss
            loud = asyncio.create_task(job("loud", f"RUN touch a; {FLOOD}", "Failed"))
            peak = runner_peak = 0
            while not loud.done():
                peak = max(peak, hub.memory_info().rss)
                with contextlib.suppress(psutil.Error):
                    runner_peak = max(
                        [runner_peak, *(r.memory_info().rss for r in coder.runners())]
                    )
                await asyncio.sleep(0.1)
            await loud
        finally:
            await pa.stop()
    print(f"the runner's peak RSS under 500 MB logs: {runner_peak / 2**20:.0f} MiB")
    return {
        "message to reply, s": (statistics.median(replies), 1),
        "message to the CLI's start, less the checkout, s": (statistics.median(handovers), 1),
        "end of the checks to the result, s": (statistics.median(results), 2),
        "growth of the hub under 500 MB logs, MiB": ((peak - before) / 2**20, 2),
    }


def main():
    with tempfile.TemporaryDirectory() as folder:
        figures = asyncio.run(measure(Path(folder)))
    for name, (figure, target) in figures.items():
        print(f"{name}: {figure:.2f} (target: under {target})")
    return any(figure >= target for figure, target in figures.values())


if __name__ == "__main__":
    sys.exit(main())
