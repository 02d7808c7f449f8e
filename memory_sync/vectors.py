"""Likeness in meaning, from an OpenAI-compatible embeddings endpoint.

Vectors stay on the disk, as a byte for each dimension. A search scans only their signs, a bit for
each, and then compares the nearest few in full. That takes no numerical library and no memory.
"""

import asyncio
import heapq
import math
import sqlite3
import struct
import time
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Annotated, NoReturn
from urllib.parse import urlsplit

import aiohttp
import msgspec
from msgspec import Meta, Struct

from harness.agent.budget import Budget, Price, Usage
from harness.agent.messages import tokens
from harness.agent.search import Index, Query
from harness.host.errors import Problem, describe
from harness.host.language import Text
from harness.host.network import is_loopback
from harness.host.runtime import Runtime

NAME = "embeddings"
TEXT_LENGTH = 1_000
EFFORT_EACH = 160
"""What comparing one vector in full takes of a query's effort."""
SAMPLE, PAGE = 100, 2_000
QUERY_SECONDS, DOWN_SECONDS = 5, 30

FAILED = Text(
    "The embeddings endpoint failed ({why}), so search goes by words alone. Check [embeddings].",
    "向量接口出错（{why}），目前只按关键词搜索。请检查 [embeddings] 设置。",
)
ENOUGH = Text(
    "Indexing has used today's embeddings.daily_tokens, and goes on tomorrow.",
    "建立索引已用完今天的 embeddings.daily_tokens，明天继续。",
)
WAITING = Text("{count} to index", "{count} 条待索引")

MIGRATIONS = [
    """CREATE TABLE {0}_vectors (
        id INTEGER PRIMARY KEY REFERENCES {0} ON DELETE CASCADE, signs BLOB, vector BLOB);
    CREATE INDEX {0}_signs ON {0}_vectors (id, signs)"""
]


class EmbeddingsConfig(Struct, frozen=True):
    base_url: str = ""
    """An OpenAI-compatible endpoint, ending in `/v1`. With one, search also goes by meaning."""
    name: str = ""
    """The embedding model. Changing it indexes everything again."""
    api_key: str = ""
    """Its key, if it needs one."""
    proxy: str = ""
    """The proxy to reach it through, or `none`. The default is the system's."""
    price: Annotated[float, Meta(ge=0)] | None = None
    """US dollars for a million tokens. An endpoint on this machine is free."""
    daily_tokens: Annotated[int, Meta(ge=1)] = 1_000_000
    """The most that indexing may use in a day unless it is free, so that chat keeps its budget."""


class _Vector(Struct):
    embedding: list[float]
    index: int = 0


class _Answer(Struct):
    data: list[_Vector]
    usage: dict[str, object] | None = None


class _Refused(Problem):
    """The endpoint works, but not for this input."""


class Vectors:
    def __init__(
        self, runtime: Runtime, budget: Budget, config: EmbeddingsConfig, indexes: Sequence[Index]
    ) -> None:
        self.stirred = asyncio.Event()
        """Set it when an index has new entries."""
        self._runtime, self._db, self._budget = runtime, runtime.db, budget
        self._config, self._indexes = config, indexes
        local = is_loopback(urlsplit(config.base_url).hostname or "")
        self._price = 0 if config.price is None and local else config.price
        self._batch, self._down_until, self._indexing = 32, 0.0, asyncio.Lock()
        for index in indexes:
            self._db.migrate(f"{index.name}_vectors", [m.format(index.name) for m in MIGRATIONS])
            if self._db.get(f"{index.name}.embedded_by") != config.name:
                self._db.run(f"DELETE FROM {index.name}_vectors")
                self._db.set(f"{index.name}.embedded_by", config.name)
        runtime.health.watch(NAME, check=self._check, detail=lambda: WAITING(count=self.backlog()))

    async def run(self) -> NoReturn:
        while True:
            self.stirred.clear()
            try:
                while await self.index_more():
                    pass
            except Problem as problem:
                self._runtime.health.failed(NAME, problem)
                await asyncio.sleep(DOWN_SECONDS)
            else:
                await self.stirred.wait()
                await asyncio.sleep(1)  # Lets a turn's messages go in one call.

    def backlog(self) -> int:
        sql = "SELECT count(*) FROM {} WHERE id > ?"
        return sum(self._db.value(sql.format(i.name), self._through(i)) for i in self._indexes)

    async def index_more(self) -> int:
        """Embed one batch of the entries that have no vector. Returns how many that was."""
        async with self._indexing:
            for index in self._indexes:
                if entries := index.after(self._through(index), self._batch):
                    spent = self._budget.by_purpose(today=True).get(NAME)
                    if self._price != 0 and spent and spent.input >= self._config.daily_tokens:
                        raise Problem(ENOUGH())
                    texts = [f"{e.speaker}: {e.text}" if e.speaker else e.text for e in entries]
                    packed = await self._embed_some(texts)
                    with self._db.transaction():
                        for entry, pair in zip(entries, packed, strict=False):
                            # The entry may have been removed meanwhile.
                            self._db.run(
                                f"""INSERT INTO {index.name}_vectors
                                SELECT id, ?, ? FROM {index.name} WHERE id = ?""",
                                *pair,
                                entry.id,
                            )
                    return len(packed)
        return 0

    async def alike(self, query: Query, indexes: Sequence[Index]) -> list[dict[int, float]]:
        """For each index, the likeness of its nearest entries. None while the endpoint is down."""
        held = any(map(self._through, indexes))
        if held and query.text.strip() and time.monotonic() >= self._down_until:
            try:
                (vector,) = await self._embed([query.text], QUERY_SECONDS)
            except Problem as problem:
                self._runtime.health.failed(NAME, problem)
                self._down_until = time.monotonic() + DOWN_SECONDS
            else:
                return await indexes[0].read(lambda db: self._compare(db, query, vector, indexes))
        return [{} for _ in indexes]

    def _compare(
        self,
        reader: sqlite3.Connection,
        query: Query,
        vector: list[float],
        indexes: Sequence[Index],
    ) -> list[dict[int, float]]:
        signs, packed = _pack(vector)
        values, most = struct.Struct(f"{len(packed)}b").unpack, max(query.effort // EFFORT_EACH, 1)
        wanted = tuple(map(float, values(packed)))
        norm = math.hypot(*wanted) or 1

        def cosine(blob: bytes) -> float:
            if len(blob) != len(packed) or not (length := math.hypot(*(other := values(blob)))):
                return 0
            # By the law of cosines, since before Python 3.12 there is no quick dot product.
            return (norm**2 + length**2 - math.dist(wanted, other) ** 2) / (2 * norm * length)

        found, usual = [], []
        for index in indexes:
            table = f"{index.name}_vectors"
            sql = f"SELECT vector FROM {table} WHERE id >= ? AND vector NOT NULL LIMIT 1"
            apart = chain.from_iterable(_distances(reader, index.name, query, signs))
            nearest = [int(number) for _, number in heapq.nsmallest(most, apart)]
            found.append({n: cosine(reader.execute(sql, [n]).fetchone()[0]) for n in nearest})
            last = max(nearest, default=0)
            spread = range(1, last + 1, last // min(most, SAMPLE) + 1)
            usual += [cosine(reader.execute(sql, [n]).fetchone()[0]) for n in spread]
        # Models differ in what unrelated texts score, so likeness counts from the median.
        floor = min(sorted(usual)[len(usual) // 2], 0.99) if len(usual) > 4 else 0
        return [{n: (c - floor) / (1 - floor) for n, c in f.items() if c > floor} for f in found]

    async def _embed_some(self, texts: list[str]) -> Sequence[tuple[bytes | None, bytes | None]]:
        try:
            return [_pack(vector) for vector in await self._embed(texts, 120)]
        except _Refused:
            # Either the batch is too large for this vendor, or one text is unwelcome.
            await self._check()
            if len(texts) == 1:
                return [(None, None)]
            return await self._embed_some(texts[: len(texts) // 2])

    async def _embed(self, texts: list[str], seconds: float) -> list[list[float]]:
        config, texts = self._config, [text[:TEXT_LENGTH] for text in texts]
        url = f"{config.base_url.rstrip('/')}/embeddings"
        self._budget.check()
        try:
            async with self._runtime.http.session(url, config.proxy).post(
                url,
                json={"model": config.name, "input": texts},
                headers={"Authorization": f"Bearer {config.api_key}"} if config.api_key else {},
                timeout=aiohttp.ClientTimeout(total=seconds),
            ) as response:
                if response.status != 200:
                    kind = _Refused if response.status in (400, 413, 422) else Problem
                    raise kind(FAILED(why=f"HTTP {response.status}"))
                answer = msgspec.json.decode(await response.read(), type=_Answer)
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            raise Problem(FAILED(why=describe(error))) from None
        used = (answer.usage or {}).get("total_tokens")
        usage = Usage(used if isinstance(used, int) else sum(map(tokens, texts)))
        price = None if self._price is None else Price(self._price, 0)
        self._budget.record(NAME, config.name, usage, price)
        if len(answer.data) != len(texts) or not all(each.embedding for each in answer.data):
            raise Problem(FAILED(why="vectors are missing"))
        self._runtime.health.worked(NAME)
        return [each.embedding for each in sorted(answer.data, key=lambda each: each.index)]

    async def _check(self) -> str:
        (vector,) = await self._embed(["hello"], 20)
        return f"{self._config.name} ({len(vector)})"

    def _through(self, index: Index) -> int:
        return int(self._db.value(f"SELECT max(id) FROM {index.name}_vectors") or 0)


def _distances(
    reader: sqlite3.Connection, name: str, query: Query, signs: bytes
) -> Iterator[Iterable[tuple[int, str]]]:
    """Page by page, in how many signs each entry differs, and its id."""
    size, differing, last = len(signs), int.from_bytes(signs).__xor__, 0
    within = (
        f"AND EXISTS (SELECT 1 FROM {name} e WHERE e.id = v.id AND at >= :since AND at < :until)"
    )
    args = {"size": size, "since": query.since, "until": query.until}
    end = 1 << 62
    if query.dated:
        sql = f"SELECT min(+id) - 1, max(+id) FROM {name} WHERE at >= :since AND at < :until"
        last, end = reader.execute(sql, args).fetchone()
    while True:
        # A page comes as one value, since fetching its rows would cost more than comparing them.
        last, numbers, joined = reader.execute(
            f"""SELECT max(id), group_concat(id), CAST(group_concat(signs, '') AS BLOB) FROM (
                SELECT id, signs FROM {name}_vectors v INDEXED BY {name}_signs
                WHERE id > :last AND id <= :end AND length(signs) = :size
                {within if query.dated else ""} ORDER BY id LIMIT {PAGE})""",
            args | {"last": last, "end": end},
        ).fetchone()
        if not joined:
            return
        each = map(int.from_bytes, struct.unpack(f"{size}s" * (len(joined) // size), joined))
        yield zip(map(int.bit_count, map(differing, each)), numbers.split(","), strict=True)


def _pack(vector: list[float]) -> tuple[bytes, bytes]:
    """Its signs, and its values as bytes."""
    signs = int("".join("1" if value > 0 else "0" for value in vector), 2)
    scale = 127 / (max(map(abs, vector)) or 1)
    values = array("b", [round(value * scale) for value in vector])
    return signs.to_bytes(len(vector) // 8 + 1), values.tobytes()
