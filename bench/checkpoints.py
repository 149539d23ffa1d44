"""Every tensor of a 1 GB bfloat16 checkpoint, shaped like a small language model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file

import arraystash as st
from bench import limits, memory
from bench.harness import Comparison, Contender, Figure, compare, warm

Tensors = Iterator[tuple[str, torch.Tensor]]


def make(path: Path) -> int:
    """Gives the size of the largest tensor."""
    torch.manual_seed(0)
    width, hidden = 2048, 5632
    shapes: dict[str, tuple[int, ...]] = {"embed": (16384, width), "norm": (width,)}
    for layer in range(10):
        shapes |= {f"{layer}.{name}": (width, width) for name in "qkvo"}
        shapes |= {f"{layer}.{name}": (hidden, width) for name in ("gate", "up", "down")}
        shapes |= {f"{layer}.{name}": (width,) for name in ("norm1", "norm2")}
    tensors = {name: torch.randn(shape).bfloat16() for name, shape in shapes.items()}
    save_file(tensors, path)
    return max(tensor.nbytes for tensor in tensors.values())


def run(folder: Path) -> Iterator[Comparison | Figure]:
    path = folder / "model.safetensors"
    largest = make(path)
    warm([path])

    def ours(dtype: torch.dtype | None) -> Tensors:
        with st.open(path, framework="torch") as store:
            yield from ((key, store.read(key, dtype=dtype)) for key in store)

    def theirs(dtype: torch.dtype | None) -> Tensors:
        with safe_open(path, "pt") as file:
            for key in file.offset_keys():
                tensor = file.get_tensor(key)
                yield key, tensor.clone() if dtype is None else tensor.float()

    def drop(tensors: Tensors) -> int:
        return sum(1 for _ in tensors)

    def keep(tensors: Tensors) -> int:
        return len(dict(tensors))

    consumers: dict[str, Callable[[Tensors], int]] = {"one at a time": drop, "all kept": keep}
    for dtype, result, step, floor in (
        (None, "owned", "clone", 1.5),
        (torch.float32, "as float32", "float", 2),
    ):
        for (our_key, our), (their_key, their) in zip(ours(dtype), theirs(dtype), strict=True):
            if our_key != their_key or our.dtype != their.dtype or not torch.equal(our, their):
                raise AssertionError(f"{our_key} differs")
        for how, consume in consumers.items():
            peer = Contender(
                f"safetensors `get_tensor` + `{step}`", lambda d, c=consume: c(theirs(d)), floor
            )
            yield from compare(
                f"1 GB bf16 checkpoint, {result}, {how}",
                "B",
                path.stat().st_size,
                lambda d, c=consume: c(ours(d)),
                [peer],
                lambda d=dtype: [d],
                limit=limits.memcpy(2 if dtype else 1, 2),
            )
    peak = memory.in_child("stream", path)
    allowed = 2 * largest / 1e6 + 128
    yield Figure(
        f"peak RSS while streaming the checkpoint (largest tensor {largest / 1e6:.0f} MB)",
        f"{peak:.0f} MB",
        f"under {allowed:.0f} MB",
        peak < allowed,
    )
