"""How well and how fast memory is found, through `pa memory import` and `pa memory search`.

    python -m tests.bench.memory quality [--embeddings http://127.0.0.1:PORT/v1]
    python -m tests.bench.memory speed [--messages 1000000] [--items 20000]

Both read LoCoMo and MemoryBank from ../shared/data/memory. MemoryBank's evidence is model-labelled.
`memory_embedder.py` serves the embedding model. `speed` resamples the sets' sentences, half in each
language, so its words repeat far more than a real history's. It needs Linux or macOS.
"""

import argparse
import asyncio
import json
import random
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tests.support import SHARED, Program

DATA = SHARED / "data" / "memory"
SETS = ("locomo", "memorybank")


def read(name):
    with (DATA / f"{name}.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def write(path, rows):
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return path


def run(pa, *args, stdin=""):
    done = subprocess.run(
        [*pa.argv, "memory", *map(str, args)],
        input=stdin,
        env=pa.env,
        capture_output=True,
        encoding="utf-8",
    )
    assert not done.returncode, done.stderr
    return done.stdout


def report(name, value, target="", met=True):
    print(f"{name:<44}{value:>10,.1f}  {target}{'' if met else '  MISSED'}", flush=True)
    return met


def quality(folder, options):
    recall = defaultdict(list)
    for name in SETS:
        corpus, questions = read(f"{name}.corpus"), read(f"{name}.questions")
        limit = 10 if name == "locomo" else 5
        for number, owner in enumerate(dict.fromkeys(row["owner"] for row in corpus)):
            pa = Program("pa", folder / f"{name}{number}")
            if options.embeddings:
                pa.set(embeddings__base_url=options.embeddings, embeddings__name="minilm")
            rows = (row for row in corpus if row["owner"] == owner)
            run(pa, "import", write(pa.folder / "rows.jsonl", rows))
            asked = [question for question in questions if question["owner"] == owner]
            queries = "".join(f"{question['question']}\n" for question in asked)
            answers = run(pa, "search", "-", "--json", "--limit", limit, stdin=queries)
            for question, line in zip(asked, answers.split("\n")[:-1], strict=True):
                evidence, found = set(question["evidence"]), {hit["id"] for hit in json.loads(line)}
                for group in (name, f"{name} {question['category']}")[name != "locomo" :]:
                    recall[f"{group} R@{limit}"].append(len(evidence & found) / len(evidence))
    targets = {"locomo R@10": 78, "memorybank zh R@5": 92}
    if options.embeddings:
        targets |= {"locomo R@10": 80, "memorybank en-to-zh R@5": 75}
    for group, shares in sorted(recall.items()):
        value, least = 100 * statistics.mean(shares), targets.get(group, 0)
        yield report(group, value, f"at least {least}" if least else "", value >= least)


def made_up(count):
    rng = random.Random(count)
    texts = [[row["text"] for row in read(f"{name}.corpus")] for name in SETS]
    pools = [[s for t in each for s in re.findall(r"[^.!?。！？]+.?", t)] for each in texts]
    for number in range(count):
        yield {
            "id": f"n{number}",
            "session": f"s{number // 20}",
            "timestamp": 1_600_000_000 + number * 157_000_000 // count,
            "speaker": ("user", "assistant")[number % 2],
            "text": "".join(rng.choices(pools[number // 20 % 2], k=rng.randint(1, 4))),
        }


def queries():
    chinese = [row for row in read("memorybank.questions") if row["category"] == "zh"]
    for language, rows in (("English", read("locomo.questions")[::12]), ("Chinese", chinese)):
        yield language, [row["question"] for row in rows]


def p95(times):
    return 1000 * statistics.quantiles(times, n=20)[-1]


def speed(folder, options):
    pa, count = Program("pa", folder), options.messages
    file = write(folder / "rows.jsonl", made_up(count))
    began = time.perf_counter()
    run(pa, "import", file)
    rate = count / (time.perf_counter() - began)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    yield report("import, messages a second", rate, "at least 5,000", rate >= 5000)
    report("import, messages a CPU second", count / (usage.ru_utime + usage.ru_stime))
    report("import, peak MiB", usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
    report("database, MiB", (pa.home / "pa.db").stat().st_size / 2**20)

    items = (
        {
            "item": {
                "key": row["id"],
                "kind": "fact",
                "text": row["text"],
                "at": row["timestamp"],
                "revision": 1,
            }
        }
        for row in made_up(options.items)
    )
    began = time.perf_counter()
    run(pa, "import", write(folder / "items.jsonl", items))
    report("import, items a second", options.items / (time.perf_counter() - began))

    most = 100 if count <= 100_000 else 500
    argv = [*pa.argv, "memory", "search", "-", "--json"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(argv, env=pa.env, **pipes) as search:
        for language, asked in queries():
            times = []
            for query in ["started", *asked]:
                began = time.perf_counter()
                print(query, file=search.stdin, flush=True)
                assert json.loads(search.stdout.readline())
                times.append(time.perf_counter() - began)
            slow = p95(times[1:])
            yield report(f"search p95, {language}, ms", slow, f"at most {most}", slow <= most)
    yield from asyncio.run(recall_cost(pa))


async def recall_cost(pa):
    from harness.agent.messages import OWNER, Message
    from harness.agent.turn import Turn
    from pa.hub import Hub
    from pa.memory.capability import install

    hub = Hub(pa.home, pa.env)
    began = time.process_time()
    memory = install(hub)
    memory.recall.core("")
    report("start-up and first core, CPU ms", 1000 * (time.process_time() - began))
    turn, met = Turn(1, "bench", OWNER, "", "", hub.db, hub.transcript), []
    for language, asked in queries():
        times = []
        for query in asked:
            began = time.process_time()
            await memory.recall.annotate(turn, Message("user", query))
            times.append(time.process_time() - began)
        slow = p95(times)
        met.append(
            report(f"automatic recall p95, {language}, CPU ms", slow, "at most 40", slow <= 40)
        )
    await hub.close()
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=["quality", "speed"])
    parser.add_argument("--embeddings")
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--items", type=int, default=20_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not all(list(globals()[options.part](Path(folder), options))))
