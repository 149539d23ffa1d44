"""Feeding a training loop: batches of speech, and planning an epoch."""

from __future__ import annotations

import collections
import functools
import itertools
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import lhotse
import numpy as np
import torch
from lhotse.dataset import DynamicBucketingSampler
from lhotse.dataset.collation import collate_features

import arraystash as st
from bench import audio, limits, memory, speech
from bench.harness import Comparison, Contender, Figure, compare
from bench.speech import BATCH, TICK, Array

UTTERANCES = 1024
LENGTHS = 10_000_000
THEIR_LENGTHS = 50_000
MAX_FRAMES = 60_000


class Batches(torch.utils.data.Dataset[Any]):
    """As lhotse's data sets are, it is indexed by a whole batch."""

    def __init__(self, read: Callable[[list[int]], Any]) -> None:
        self.read = read

    def __getitem__(self, ids: list[int]) -> Any:
        return self.read(ids)


def same_batches(tolerance: float, ours: Iterable[Any], theirs: Iterable[Any]) -> None:
    for a, b in zip(ours, theirs, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert (a - b).abs().max() <= tolerance


def loading(folder: Path, matrices: list[Array]) -> Iterator[Comparison]:
    manifest, cuts = speech.write_cuts(folder, "lilcom_chunky", matrices)
    error = 2.0 ** (TICK - 1)
    st.convert(manifest, folder / "same.stash")
    st.convert(manifest, folder / "grid.stash", max_error=error)
    sampler = st.Sampler(len(cuts), batch_size=BATCH)

    def epoch_of(loader: Iterable[Any], features: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """An input is an epoch, and whether to keep its batches to be compared."""

        def run(turn: tuple[int, bool]) -> Any:
            sampler.set_epoch(turn[0])
            return collections.deque(map(features, loader), None if turn[1] else 1)

        return run

    def data_loader(read: Callable[[list[int]], Any]) -> Callable[[Any], Any]:
        # They get our sampler too, so that the batches are the same, and cost them nothing to plan.
        loader = torch.utils.data.DataLoader(
            Batches(read), batch_size=None, sampler=sampler, num_workers=2, persistent_workers=True
        )
        return epoch_of(loader, lambda batch: batch[0])

    def with_lhotse(ids: list[int]) -> Any:
        return collate_features(lhotse.CutSet.from_cuts(cuts[i] for i in ids))

    read = speech.lhotse_reader(cuts)
    usual = data_loader(with_lhotse)
    bare = data_loader(lambda ids: [speech.padded(list(map(read, ids)))])

    for title, path, floor, tolerance in (
        ("the same `.lca`", manifest, 6, 0),
        ("a `.stash` of the same lilcom chunks", folder / "same.stash", 15, 0),
        ("a `grid` `.stash` with the same error bound", folder / "grid.stash", 15, error),
    ):
        loader = st.Loader(st.open(path, framework="torch"), sampler, fields=["features"])
        # The first turn is the one that is checked.
        turns = ([(epoch, epoch == 0)] for epoch in itertools.count())
        yield from compare(
            f"shuffled, padded batches of {BATCH} from {title}",
            "batches",
            len(sampler),
            epoch_of(loader, lambda batch: batch["features"]),
            [
                Contender("lhotse's `collate_features` + DataLoader, 2 workers", usual, floor),
                Contender("lhotse's bare reader + DataLoader, 2 workers", bare),
            ],
            turns.__next__,
            check=functools.partial(same_batches, tolerance),
            before_each=lambda: None,
            rounds=3,
            limit=limits.memcpy(BATCH * speech.padded_bytes(matrices), 2),
        )


def padding(batches: Iterable[Array]) -> float:
    real, padded = np.sum([(b.sum(), len(b) * b.max()) for b in batches], axis=0)
    return float(1 - real / padded)


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def race_samplers(
    make: Callable[[], Any], lengths_of: Callable[[Any], Array], count: int
) -> tuple[float, float, float]:
    """Items a second, to list an epoch and to resume at nine tenths of it; and the padding."""
    steps, planning = timed(lambda: sum(1 for _ in make()))
    sampler = make()
    batches = iter(sampler)
    # Iterating a lhotse sampler again would restart it.
    seen = [lengths_of(next(batches)) for _ in range(steps * 9 // 10)]
    state = sampler.state_dict()
    seen += [lengths_of(next(batches)) for _ in range(steps - len(seen))]
    assert sum(map(len, seen)) == count

    def resume() -> Any:
        fresh = make()
        fresh.load_state_dict(state)
        return next(iter(fresh))

    first, resuming = timed(resume)
    np.testing.assert_array_equal(lengths_of(first), seen[steps * 9 // 10])
    return count / planning, count / resuming, padding(seen)


def planning(folder: Path) -> Iterator[Comparison | Figure]:
    lengths = np.random.default_rng(0).integers(200, 2400, LENGTHS)
    few = lengths[:THEIR_LENGTHS]
    cuts = lhotse.CutSet.from_cuts(
        lhotse.MonoCut(str(i), 0, frames / 100, 0) for i, frames in enumerate(few.tolist())
    )
    ours = race_samplers(
        lambda: st.Sampler(lengths, max_frames=MAX_FRAMES), lambda ids: lengths[ids], LENGTHS
    )
    # It suggests a lazy manifest, which would be slower.
    warnings.filterwarnings("ignore", ".*with an eagerly read CutSet")
    theirs = race_samplers(
        lambda: DynamicBucketingSampler(
            cuts, max_duration=MAX_FRAMES / 100, num_buckets=30, shuffle=True
        ),
        lambda batch: few[[int(cut.id) for cut in batch]],
        THEIR_LENGTHS,
    )
    peer = f"lhotse's `DynamicBucketingSampler`, on {THEIR_LENGTHS // 1000}k cuts in memory"
    for i, work in enumerate(["plan and list an epoch", "start afresh and resume at 90%"]):
        yield Comparison(f"{work} of 10M lengths", peer, "items", ours[i], theirs[i], None)
    on_few = padding(few[ids] for ids in st.Sampler(few, max_frames=MAX_FRAMES))
    yield Figure(
        f"padding in those batches; in ours of the {THEIR_LENGTHS // 1000}k; in lhotse's",
        f"{ours[2]:.1%}; {on_few:.1%}; {theirs[2]:.1%}",
    )
    np.save(folder / "lengths.npy", lengths)
    each = memory.in_child("sampled", folder / "lengths.npy") * 1e6 / LENGTHS
    yield Figure(
        "peak memory of that Sampler for each item, with the 8 bytes of its length",
        f"{each:.1f} bytes",
        "under 20",
        each < 20,
    )


def run(folder: Path, sounds: Path | None) -> Iterator[Comparison | Figure]:
    yield from loading(folder, audio.utterances(audio.log_mel(sounds, folder), UTTERANCES))
    yield from planning(folder)
