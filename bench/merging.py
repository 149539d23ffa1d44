"""Merging and casting checkpoints of 2 GB, half of which is one tensor."""

from __future__ import annotations

import dataclasses
import logging
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import sd_mecha
import torch

import arraystash as st
from bench import limits, memory
from bench.harness import Comparison, Contender, Figure, compare, warm

SHAPES = {"embedding": (131072, 4096)} | {f"layer.{i}": (4096, 4096) for i in range(32)}
SIZE = 2 * sum(rows * columns for rows, columns in SHAPES.values())


def write_checkpoint(path: Path, seed: int) -> Path:
    block = torch.randn(4096, 4096, generator=torch.Generator().manual_seed(seed)).bfloat16()
    with st.create(path, metadata={"format": "pt"}) as writer:
        for number, (name, shape) in enumerate(SHAPES.items()):
            with writer.stream(name, torch.bfloat16, shape[1]) as rows:
                for part in range(shape[0] // len(block)):
                    rows.append(block.roll(number + part, 0))
    return path


def synced(path: Path) -> Path:
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return path


def same_tensors(ours: Path, theirs: Path) -> None:
    with safetensors.safe_open(ours, "pt") as a, safetensors.safe_open(theirs, "pt") as b:
        assert a.keys() == b.keys()
        assert all(torch.equal(a.get_tensor(name), b.get_tensor(name)) for name in SHAPES)


def run(folder: Path) -> Iterator[Comparison | Figure]:
    a, b = (write_checkpoint(folder / f"{name}.safetensors", ord(name)) for name in "ab")
    warm([a, b])
    ours, theirs = folder / "ours.safetensors", folder / "theirs.safetensors"

    def clear() -> None:
        for path in ours, theirs:
            path.unlink(missing_ok=True)
        os.sync()

    def our_merge(_: Any) -> Path:
        st.merge([a, b], ours, weights=[0.75, 0.25], mode="w")
        return ours

    def script_merge(_: Any) -> Path:
        merged = {}
        with safetensors.safe_open(a, "pt") as first, safetensors.safe_open(b, "pt") as second:
            for name in SHAPES:
                total = first.get_tensor(name).float().mul_(0.75)
                merged[name] = total.add_(second.get_tensor(name), alpha=0.25).bfloat16()
        safetensors.torch.save_file(merged, theirs)
        return synced(theirs)

    def mecha_merge(_: Any) -> Path:
        logging.disable(logging.WARNING)
        recipe = sd_mecha.weighted_sum(sd_mecha.model(a), sd_mecha.model(b), alpha=0.25)
        sd_mecha.merge(
            recipe,
            output=theirs,
            merge_dtype=torch.float32,
            output_dtype=torch.bfloat16,
        )
        return synced(theirs)

    def our_cast(_: Any) -> Path:
        st.convert(a, ours, dtype="float16", mode="w")
        return ours

    def script_cast(_: Any) -> Path:
        with safetensors.safe_open(a, "pt") as source:
            cast = {name: source.get_tensor(name).half() for name in SHAPES}
        safetensors.torch.save_file(cast, theirs)
        return synced(theirs)

    def race(work: str, run: Callable[[Any], Path], peer: Contender) -> list[Comparison]:
        return compare(
            work,
            "B",
            SIZE,
            run,
            [peer],
            lambda: [None],
            check=same_tensors,
            before_each=clear,
            rounds=3,
            limit=limits.writes(folder, SIZE),
        )

    script = "safetensors + torch, tensor by tensor"
    merging = "merge two 2 GB bf16 checkpoints, and sync"
    (merged,) = race(merging, our_merge, Contender(script, script_merge, 2))
    yield merged
    # One turn, as it takes a minute or more.
    started = time.perf_counter()
    mecha_merge(None)
    rate = SIZE / (time.perf_counter() - started)
    yield dataclasses.replace(merged, peer="sd-mecha", theirs=rate, floor=None)
    same_tensors(our_merge(None), theirs)
    yield from race("cast one to float16, and sync", our_cast, Contender(script, script_cast, 2))
    peak = memory.in_child("merge", folder)
    yield Figure("peak RSS of that merge", f"{peak:.0f} MB", "under 256", peak < 256)
