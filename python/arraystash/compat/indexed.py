"""DiffSinger's IndexedDataset and its builder."""

from __future__ import annotations

import collections
import contextlib
import functools
import operator
import pickle
import threading
from typing import Any, SupportsIndex

import arraystash
from arraystash import _arrays, _native
from arraystash._styles import Pickled

__all__ = ["IndexedDataset", "IndexedDatasetBuilder"]


def _keeping_tensors(store: arraystash.Store) -> arraystash.Store:
    store._wraps = None, _arrays.wrap_torch
    return store


class IndexedDataset:
    """The items of `path`.data, by position. Each read gives a fresh one.

    `cache` holds the pickles of the last `num_cache` items. `allow_pickle` lets Python's loader,
    which runs code, read the items that hold classes other than NumPy's and torch's.
    """

    def __init__(self, path: object, num_cache: int = 1, *, allow_pickle: bool = False) -> None:
        self.path = path
        self.num_cache = num_cache
        self.cache: collections.OrderedDict[int, memoryview] = collections.OrderedDict()
        self._allow_pickle = allow_pickle
        self._use(arraystash.open(f"{path}.data", format="indexed", allow_pickle=allow_pickle))

    def _use(self, store: arraystash.Store) -> None:
        self.data_file = _keeping_tensors(store)
        self._has_pickles = True

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "data_offsets"}
        return state | {"cache": collections.OrderedDict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._use(self.data_file)

    @functools.cached_property
    def data_offsets(self) -> list[int]:
        data = self.data_file._sources[0]
        index = data._replace(path=(data.path or b"").removesuffix(b".data") + b".idx")
        offsets: list[int] = arraystash.open(index, format="npy").read(0, field="0/offsets")
        return offsets

    def __len__(self) -> int:
        return len(self.data_file)

    def check_index(self, i: SupportsIndex) -> None:
        if not 0 <= operator.index(i) < len(self):
            raise IndexError("index out of range")

    def _pickle_of(self, position: int) -> memoryview:
        # Each step is atomic, so threads that race here at worst read an item twice.
        content = self.cache.pop(position, None)
        if content is None:
            content = memoryview(_native.store_read_pickle(self.data_file._handle, position)[0])
        self.cache[position] = content
        with contextlib.suppress(KeyError):
            while len(self.cache) > self.num_cache:
                self.cache.popitem(last=False)
        return content

    def __getitem__(self, i: SupportsIndex) -> Any:
        self.check_index(i)
        position = operator.index(i)
        if self.num_cache > 0 and self._has_pickles:
            try:
                content = self._pickle_of(position)
                store = arraystash.open(content, format="pickle", allow_pickle=self._allow_pickle)
                return _keeping_tensors(store)[0]
            except arraystash.Error:
                self.cache.pop(position, None)  # and reading it in place names the file
            except ValueError:
                self._has_pickles = False  # openvpi's HDF5
        return self.data_file[position]


class IndexedDatasetBuilder:
    """Writes `path`.data and `path`.idx. Until `finalize`, a dataset that is there stays usable."""

    def __init__(self, path: object) -> None:
        self.path = path
        self.out_file = arraystash.create(f"{path}.data", "w")
        self.byte_offsets = [0]
        self._lock = threading.Lock()

    def add_item(self, item: Any) -> None:
        try:
            # The one protocol in which the library can give NumPy's module the name that 1.x has.
            content = pickle.dumps(item, 3)
        except OverflowError:
            content = pickle.dumps(item, 4)
        with self._lock:
            self.out_file.append(Pickled(content))
            self.byte_offsets.append(self.out_file._call(_native.writer_state)[2])

    def finalize(self) -> None:
        self.out_file.close()
