"""Timing contenders in turn, on the same inputs, after checking that they agree."""

from __future__ import annotations

import ctypes
import dataclasses
import gc
import mmap
import os
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bench.limits import Limit

ROUNDS = 7


@dataclasses.dataclass
class Contender:
    name: str
    run: Callable[[Any], Any]
    floor: float | None = None  # how many times faster than this peer we mean to be


@dataclasses.dataclass
class Comparison:
    work: str
    peer: str
    unit: str
    ours: float  # units a second
    theirs: float
    floor: float | None
    limit: Limit | None = None

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


@dataclasses.dataclass
class Figure:
    """A measurement with no peer."""

    what: str
    measured: str
    target: str = ""
    holds: bool = True


def same_bits(ours: Any, theirs: Any) -> None:
    np.testing.assert_array_equal(ours, theirs, strict=True)


def same_within_rounding(ours: Any, theirs: Any) -> None:
    """For norms, whose last bits depend on the order of the sum."""
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=0, strict=True)


def compare(
    work: str,
    unit: str,
    units_per_call: float,
    ours: Callable[[Any], Any],
    peers: Sequence[Contender],
    inputs: Callable[[], Sequence[Any]],
    *,
    check: Callable[[Any, Any], None] = same_bits,
    before_each: Callable[[], None] | None = None,
    rounds: int = ROUNDS,
    limit: Limit | None = None,
) -> list[Comparison]:
    """Each round draws new inputs and gives them to every contender, a different one going first.

    A contender's turn starts with `before_each`, or else with one untimed call on other input.
    """
    sample = inputs()[0]
    for peer in peers:
        check(ours(sample), peer.run(sample))
    runs = [ours, *(peer.run for peer in peers)]
    rates: list[list[float]] = [[] for _ in runs]
    for number in range(rounds):
        calls = inputs()
        warm_up = inputs()[0]
        for turn in range(len(runs)):
            which = (number + turn) % len(runs)
            run = runs[which]
            if before_each:
                before_each()
            else:
                run(warm_up)
            gc.collect()
            started = time.perf_counter()
            for call in calls:
                run(call)
            rates[which].append(units_per_call * len(calls) / (time.perf_counter() - started))
    our_rate, *their_rates = map(statistics.median, rates)
    found = [
        Comparison(work, peer.name, unit, our_rate, rate, peer.floor, limit)
        for peer, rate in zip(peers, their_rates, strict=True)
    ]
    for each in found:
        print(
            f"{work}: {each.ours:.3g} {unit}/s; {each.peer}: {each.theirs:.3g}; {each.ratio:.2f}x",
            flush=True,
        )
    return found


def cached_share(file: BinaryIO) -> float:
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapping:
        address = ctypes.c_void_p(np.frombuffer(mapping, np.uint8).ctypes.data)
        pages = np.zeros(-(-len(mapping) // mmap.PAGESIZE), np.uint8)
        if ctypes.CDLL(None).mincore(address, ctypes.c_size_t(len(mapping)), pages.ctypes) != 0:
            raise OSError(f"mincore failed on {file.name}")
    return float(np.mean(pages & 1))


def evict(paths: Iterable[Path]) -> None:
    """Drops files from the page cache, and fails if they stay. Nothing may have them mapped."""
    gc.collect()
    for path in paths:
        with path.open("rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            if cached_share(file) > 0.01:
                raise RuntimeError(f"{path} is still cached; give --data a folder on a local disk")


def warm(paths: Iterable[Path]) -> None:
    """Brings files into the page cache from the disk, so that all are cached in the same way."""
    paths = list(paths)
    evict(paths)
    block = bytearray(8 << 20)
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while file.readinto(block):
                pass
