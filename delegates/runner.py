"""The detached process that carries out one order: `python -m delegates.runner FOLDER`.

All that it needs is imported at its start, so it stays the old code while it deploys the new.
"""

import contextlib
import sys
import time
import traceback
from pathlib import Path

from msgspec.structs import replace

from delegates import landing, rounds
from delegates.runs import Order, Report, Run
from delegates.workbench import Cancelled, Workbench
from harness.host.errors import Problem, describe
from harness.host.language import speak


def discard(bench: Workbench) -> Report:
    """The last commit is reported, so that a slip of the thumb can be undone."""
    bench.keep_edits()
    commit = bench.tree.head if bench.tree.exists and bench.tree.changed else ""
    bench.tree.remove()
    return Report("discarded", commit=commit)


KINDS = {"work": rounds.work, "review": rounds.review, "land": landing.land, "discard": discard}


def carry_out(bench: Workbench) -> Report:
    try:
        bench.prepare()
        return bench.described(KINDS[bench.order.kind](bench))
    except Cancelled:
        report = Report("cancelled")
    except Exception as error:
        if not isinstance(error, Problem):
            traceback.print_exc()
        report = Report("failed", problem=describe(error))
    with contextlib.suppress(Problem, OSError):
        bench.keep_edits()
        report = bench.described(report)
    return report


def main(folder: Path) -> None:
    run = Run(folder)
    with run.lock:
        if run.read(Report) or not (order := run.read(Order)):
            return
        speak(order.language)
        bench = Workbench(run, order)
        report = carry_out(bench)
        bench.close()
        run.write(replace(report, seconds=time.time() - bench.progress.began))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
