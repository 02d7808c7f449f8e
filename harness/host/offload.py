"""Runs a function in a short-lived child process, so that its libraries and its input, however
large or malformed, cost this process nothing."""

import asyncio
import importlib
import json
import logging
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness.host import processes, system
from harness.host.errors import Problem
from harness.host.home import SOURCE

log = logging.getLogger(__name__)

AT_ONCE, MEMORY_MB = 2, 600


class Offload:
    def __init__(self, seconds: float = 60) -> None:
        self._seconds, self._room = seconds, asyncio.Semaphore(AT_ONCE)

    async def __call__(self, function: str, *arguments: object) -> Any:
        """What `module:function` returns. Arguments and result are JSON.

        Its `Problem` is raised here. Of any other error only the type is told, since a library's
        message may quote the input.
        """
        async with self._room:
            with tempfile.TemporaryDirectory() as folder:
                answer = Path(folder, "answer")
                finished = await processes.run(
                    [sys.executable, "-m", __name__, function, answer],
                    cwd=SOURCE,
                    env=system.environment() | {"OPENBLAS_NUM_THREADS": "1"},
                    stdin=json.dumps(arguments).encode(),
                    seconds=self._seconds,
                    keep=4_000,
                    memory_mb=MEMORY_MB,
                    linger=True,  # It starts nothing, so there is nothing to look for.
                )
                if finished.exceeded:
                    limit = f"{self._seconds:g} s or {MEMORY_MB} MB"
                    raise Problem(f"That takes more than {limit}. Try a smaller part of it.")
                if finished.output:
                    log.info("%s: %s", function, finished.output)
                if finished.code:
                    raise Problem(f"That crashed its process (code {finished.code}). See the log.")
                result, problem = json.loads(answer.read_bytes())
        if problem:
            raise Problem(problem)
        return result


def _main(function: str, answer: str) -> None:
    module, _, name = function.partition(":")
    result, problem = None, ""
    try:
        result = getattr(importlib.import_module(module), name)(*json.load(sys.stdin))
    except Problem as error:
        problem = str(error)
    except Exception as error:
        log.exception("failed")
        problem = f"That failed with {type(error).__name__}. The log has the details."
    Path(answer).write_bytes(json.dumps([result, problem]).encode())


if __name__ == "__main__":
    _main(*sys.argv[1:])
