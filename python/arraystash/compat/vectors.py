"""The dataset classes of faiss's `demos/offline_ivf`.

As there, a dataset that is not what it is declared to be raises AssertionError, as does an id that
is out of range.
"""

from __future__ import annotations

import itertools
import os
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import arraystash
from arraystash import _arrays
from arraystash._arrays import DType
from arraystash._sources import NativeSource, Path, encode_path

__all__ = ["FileDescriptor", "MultiFileVectorDataset", "create_dataset_from_oivf_config"]

_Array = np.ndarray[Any, Any]


class FileDescriptor:
    """One shard: its name under the root, "raw" or "npy", its dtype and its number of rows."""

    def __init__(self, name: str, format: str, dtype: DType, size: int) -> None:
        self.name = name
        self.format = format
        self.dtype = np.dtype(dtype)
        self.size = size


def _source(root: Path, file: FileDescriptor) -> NativeSource:
    path = f"{os.fspath(root)}/{file.name}"
    if file.format not in ("raw", "npy"):
        raise ValueError(f'{path}: the format must be "raw" or "npy", not {file.format!r}')
    dtype = _arrays.type_name(file.dtype)
    return NativeSource(encode_path(path), format=file.format, dtype=dtype, rows=int(file.size))


def _load(path: Path | None) -> Any:
    """The array saved under this name, or None. faiss adds a missing ".npy" when it saves."""
    names = (os.fspath(path), f"{os.fspath(path)}.npy") if path else ()
    saved = next(filter(os.path.exists, names), None)
    return None if saved is None else arraystash.open(saved, format="npy")[0]


def _save(path: Path | None, array: _Array) -> None:
    if path:
        with arraystash.create(path, "w", format="npy") as writer:
            writer.append(array)


class MultiFileVectorDataset:
    """The rows of several files, in the order of the list."""

    def __init__(
        self,
        root: Path,
        file_descriptors: Sequence[FileDescriptor],
        d: int,
        normalize: bool,
        size: int,
    ) -> None:
        self.root = root
        self.file_descriptors = file_descriptors
        self.d = d
        self.normalize = normalize
        self.size = size
        self.file_offsets = [0, *itertools.accumulate(file.size for file in file_descriptors)]
        if not os.path.exists(root):
            raise AssertionError(f"{root}: the root does not exist")
        sources = [_source(root, file) for file in file_descriptors]
        nothing = NativeSource(None, memoryview(b""), format="raw", dtype="float32")
        try:
            self._table = arraystash.open_table(sources or nothing, row_shape=d)
        except (arraystash.CorruptError, FileNotFoundError) as error:
            raise AssertionError(str(error)) from error
        if len(self._table) != size:
            raise AssertionError(f"{root}: the files hold {len(self._table)} rows, not {size}")

    def iterate(self, start: int, batch_size: int, dt: DType) -> Iterator[_Array]:
        """Batches of type `dt`, from row `start` to the end."""
        dtype = np.dtype(dt)
        if self.normalize and dtype != np.float32:
            raise TypeError(f"normalised vectors must be float32, not {dtype}")
        for batch in self._table.batches(
            batch_size,
            start=max(start, 0),
            dtype=_arrays.native_dtype(dtype),
            normalize=bool(self.normalize),
        ):
            yield batch.astype(dtype, copy=False)

    def get(self, idx: Any) -> _Array:
        """The rows with these ids, as float32."""
        try:
            rows: _Array = self._table.take(idx, dtype=np.float32, normalize=bool(self.normalize))
        except IndexError as error:
            raise AssertionError(str(error)) from error
        return rows

    def sample(self, n: int, idx_fn: Path | None, vecs_fn: Path | None) -> _Array:
        """`n` random rows. The ids and the rows are kept in the files given, for reuse."""
        rows: _Array | None = _load(vecs_fn)
        if rows is not None:
            if rows.shape != (n, self.d):
                raise AssertionError(f"{vecs_fn}: its shape is {rows.shape}, not {(n, self.d)}")
            return rows
        ids = _load(idx_fn)
        if ids is None:
            # Python's own generator, so that a seed draws the ids that it draws in faiss.
            ids = np.sort(np.array(random.sample(range(self.size), n), np.int64))
            _save(idx_fn, ids)
        elif ids.size != n:
            raise AssertionError(f"{idx_fn}: it holds {ids.size} ids, not {n}")
        rows = self.get(ids.ravel())
        _save(vecs_fn, rows)
        return rows

    def get_first_n(self, n: int, dt: DType) -> _Array:
        """The first `n` rows, of type `dt`."""
        if n > self.size:
            raise AssertionError(f"{self.root}: there are {self.size} rows, not {n}")
        return next(self.iterate(0, n, dt)) if n else np.empty((0, self.d), dt)


def create_dataset_from_oivf_config(cfg: Mapping[str, Any], ds_name: str) -> MultiFileVectorDataset:
    """The dataset `ds_name` of a parsed offline-IVF configuration."""
    dataset = cfg["datasets"][ds_name]
    files = [
        FileDescriptor(file["name"], file["format"], file["dtype"], file["size"])
        for file in dataset["files"]
    ]
    return MultiFileVectorDataset(
        dataset["root"], files, cfg["d"], cfg.get("normalise", False), dataset["size"]
    )
