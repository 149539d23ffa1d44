"""Trains a faiss IVF index on a sample of some shards, then fills it batch by batch.

python examples/faiss_ivf.py ['shards/*.npy']     # with no source, it makes one
"""

from __future__ import annotations

import math
import sys
import tempfile
from pathlib import Path

import faiss
import numpy as np

import arraystash as st


def make_shards(folder: Path) -> None:
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((200, 64))
    for shard in range(4):
        rows = centres[rng.integers(0, 200, 25_000)] + 0.3 * rng.standard_normal((25_000, 64))
        with st.create(folder / f"part-{shard}.npy") as writer:
            writer.append(rows.astype(np.float16))


def build_index(table: st.Table) -> faiss.Index:
    lists = max(1, min(int(math.sqrt(len(table))), len(table) // 40))
    index = faiss.index_factory(table.shape[1], f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT)
    index.train(table.sample(min(len(table), 50 * lists), seed=0, dtype="float32", normalize=True))
    for batch in table.batches(16_384, dtype="float32", normalize=True):
        index.add(batch)
    return index


def main(source: str | Path) -> None:
    with st.open_table(source) as table:
        index = build_index(table)
        queries, ids = table.sample(
            min(len(table), 1000), seed=1, dtype="float32", normalize=True, return_ids=True
        )
    _, found = index.search(queries, 1)
    print(f"The index holds {index.ntotal} vectors in {index.nlist} lists.")
    print(f"{np.mean(found[:, 0] == ids):.1%} of {len(ids)} rows find themselves first.")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            make_shards(Path(scratch))
            main(scratch)
