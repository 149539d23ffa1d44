"""Rows by id and in order: 1 GB in 8 shards, d = 128."""

from __future__ import annotations

import bisect
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import faiss
import h5py
import lance
import numpy as np
import pyarrow as pa

import arraystash as st
from bench import limits, memory
from bench.harness import Comparison, Contender, Figure, compare, evict, same_within_rounding, warm

D = 128
SHARDS = 8
IDS = 4096
BYTES = 1 << 30
Array = np.ndarray[Any, Any]

rng = np.random.default_rng(0)


class Data:
    """The same rows as shards, and as one file."""

    def __init__(self, folder: Path, dtype: type) -> None:
        self.folder = folder / np.dtype(dtype).name
        self.folder.mkdir()
        self.rows = BYTES // (D * np.dtype(dtype).itemsize)
        values = rng.standard_normal((self.rows, D), np.float32).astype(dtype, copy=False)
        self.single = folder / f"{self.folder.name}.npy"
        self.shards = [self.folder / f"{i}.npy" for i in range(SHARDS)]
        np.save(self.single, values)
        for path, part in zip(self.shards, np.split(values, SHARDS), strict=True):
            np.save(path, part)
        warm([self.single, *self.shards])

    def table(self, threads: int | None) -> st.Table:
        table = st.open_table(self.folder, threads=threads)
        # Neither side is timed while it first touches its mapping.
        table.take(np.arange(0, self.rows, 8))
        return table

    def one_map(self) -> Array:
        array = np.asarray(np.load(self.single, mmap_mode="r"))
        array[::8, 0].sum()
        return array

    def draw(self, calls: int, size: int = IDS) -> Callable[[], list[Array]]:
        return lambda: list(rng.integers(0, self.rows, (calls, size)))


def memmap_loop(data: Data) -> Callable[[Array], Array]:
    maps = [np.load(path, mmap_mode="r") for path in data.shards]
    starts = [i * len(maps[0]) for i in range(SHARDS)]
    for shard in maps:
        shard[::8, 0].sum()

    def take(ids: Array) -> Array:
        out = np.empty((len(ids), D), maps[0].dtype)
        for place, row in enumerate(ids.tolist()):
            shard = bisect.bisect(starts, row) - 1
            out[place] = maps[shard][row - starts[shard]]
        return out

    return take


def normalised(rows: Array) -> Array:
    rows = rows.astype(np.float32)
    faiss.normalize_L2(rows)
    return rows


def warm_takes(data: Data) -> Iterator[Comparison]:
    one, two, single = data.table(1), data.table(2), data.one_map()
    work = "`take`, float32, one thread"
    loop = Contender("per-row memmap loop", memmap_loop(data), 20)
    for threads, title, table, floor in (
        (1, work, one, 0.8),
        (2, "`take`, float32, two threads", two, 1.3),
    ):
        limit = limits.memcpy(4 * D, threads)
        yield from compare(title, "rows", IDS, table.take, [loop], data.draw(60), limit=limit)
        peer = Contender("`ndarray.take` on one file", lambda ids: single.take(ids, axis=0), floor)
        yield from compare(title, "rows", IDS, table.take, [peer], data.draw(300), limit=limit)
    memmap = np.load(data.single, mmap_mode="r")
    memmap[::8, 0].sum()
    yield from compare(
        "one row a call",
        "rows",
        1,
        lambda row: one[row],
        [Contender("`np.array(memmap[i])`", lambda row: np.array(memmap[row]), 0.8)],
        lambda: rng.integers(0, data.rows, 100_000).tolist(),
        limit=limits.memcpy(4 * D),
    )


def other_formats(data: Data) -> Iterator[Comparison]:
    values = data.one_map()
    with h5py.File(data.single.with_suffix(".h5"), "w") as file:
        file["x"] = values
    column = pa.FixedSizeListArray.from_arrays(pa.array(values.reshape(-1)), D)
    dataset = lance.write_dataset(pa.table({"x": column}), data.single.with_suffix(".lance"))
    hdf5 = h5py.File(data.single.with_suffix(".h5"))["x"]
    os.sync()

    def lance_take(ids: Array) -> Array:
        taken = dataset.take(ids, columns=["x"])["x"].combine_chunks()
        return taken.flatten().to_numpy().reshape(-1, D)

    def h5py_take(ids: Array) -> Array:
        distinct, places = np.unique(ids, return_inverse=True)
        return hdf5[distinct][places]

    peers = [Contender("Lance `take`", lance_take), Contender("h5py, sorted ids", h5py_take)]
    yield from compare(
        "`take`, float32, two threads",
        "rows",
        IDS,
        data.table(2).take,
        peers,
        data.draw(10),
        limit=limits.memcpy(4 * D, 2),
    )


def cold_takes(data: Data) -> Iterator[Comparison]:
    """Everyone opens its files within the time, as a mapping would keep its pages cached."""

    def by_memmap(ids: Array) -> Array:
        return np.asarray(np.load(data.single, mmap_mode="r")[ids])

    def by_pread(ids: Array) -> Array:
        out = np.empty((len(ids), D), np.float32)
        start = data.single.stat().st_size - BYTES
        with data.single.open("rb", buffering=0) as file:
            for row, into in zip(ids.tolist(), out, strict=True):
                os.preadv(file.fileno(), [into], start + row * D * 4)
        return out

    yield from compare(
        "`take`, 1024 ids, cold cache",
        "rows",
        1024,
        lambda ids: st.open_table(data.folder).take(ids),
        [Contender("memmap indexing", by_memmap, 15), Contender("`pread` loop", by_pread, 2.5)],
        data.draw(1, 1024),
        before_each=lambda: evict([data.single, *data.shards]),
        rounds=15,
        limit=limits.random_reads(data.single, 4 * D),
    )


def normalising(data: Data) -> Iterator[Comparison]:
    table, single = data.table(1), data.one_map()
    yield from compare(
        "`take`, float16 to normalised float32, one thread",
        "rows",
        IDS,
        lambda ids: table.take(ids, dtype=np.float32, normalize=True),
        [Contender("take + astype + faiss", lambda ids: normalised(single.take(ids, axis=0)), 6)],
        data.draw(100),
        check=same_within_rounding,
        limit=limits.memcpy(4 * D),
    )

    def ours() -> Iterable[Array]:
        return table.batches(IDS, dtype=np.float32, normalize=True)

    def theirs() -> Iterable[Array]:
        return (normalised(single[row : row + IDS]) for row in range(0, data.rows, IDS))

    for our_batch, their_batch in zip(ours(), theirs(), strict=True):
        same_within_rounding(our_batch, their_batch)
    yield from compare(
        "`batches`, float16 to normalised float32, one thread",
        "rows",
        data.rows,
        lambda _: sum(map(len, ours())),
        [Contender("astype + faiss", lambda _: sum(map(len, theirs())), 10)],
        lambda: [None],
        limit=limits.memcpy(4 * D),
    )


def scaling(folder: Path) -> Iterator[Figure]:
    def measure(shards: int, rows: int) -> tuple[float, float]:
        place = folder / f"{shards}x{rows}"
        place.mkdir()
        for i in range(shards):
            np.save(place / f"{i}.npy", np.ones((rows, D), np.float32))
        times = []
        for _ in range(31):
            started = time.perf_counter()
            table = st.open_table(place)
            times.append(time.perf_counter() - started)
            table.close()
        return statistics.median(times), memory.in_child("take", place)

    base_time, base_memory = measure(1000, 20)
    for what, shards, rows in (("rows", 1000, 200), ("shards", 10_000, 20)):
        seconds, megabytes = measure(shards, rows)
        yield Figure(
            f"opening 1,000 shards of 20 rows; ten times the {what}",
            f"{base_time * 1e3:.1f} ms; {seconds * 1e3:.1f} ms ({seconds / base_time:.1f}x)",
            "at most 10x",
            seconds <= 10 * base_time,
        )
        yield Figure(
            f"private memory that `take` adds, its 2.1 MB result included; ten times the {what}",
            f"{base_memory:.1f} MB; {megabytes:.1f} MB",
            "no more",
            megabytes <= base_memory * 1.1,
        )


def run(folder: Path) -> Iterator[Comparison | Figure]:
    faiss.omp_set_num_threads(1)
    data = Data(folder, np.float32)
    yield from warm_takes(data)
    yield from other_formats(data)
    yield from cold_takes(data)
    yield from normalising(Data(folder, np.float16))
    yield from scaling(folder)
