"""A reader for each storage type. Making one costs nothing, as lhotse makes one for every load."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from arraystash import _arrays, _native
from arraystash._reader import encode_key, lilcom_mode, thread_count
from arraystash._remote import StorageOptions
from arraystash._sources import Path
from arraystash.compat.lhotse._base import (
    CHUNKY_FORMAT_CHUNK_SIZE,
    FeaturesReader,
    FileIO,
    NumpyArray,
    for_url,
    is_left_to_lhotse,
)


def _load(reader: _Reader, key: Any, start: int, stop: int | None) -> NumpyArray:
    remote = reader._storage and reader._storage.open([reader._path])
    address = reader._type, reader._path, key, reader._lilcom, remote
    options = None, 0, None, None, None, thread_count(None)
    array: NumpyArray = _arrays.wrap_numpy(*_native.storage_read(address, start, stop, options))
    return array


@functools.cache
def _cached_load() -> Callable[..., NumpyArray]:
    """In lhotse's own kind of cache, which turning its switch off empties."""

    def arraystash_load(*arguments: Any) -> NumpyArray:
        return _load(*arguments)

    cached: Callable[..., NumpyArray] = sys.modules["lhotse.caching"].dynamic_lru_cache(
        arraystash_load
    )
    return cached


class _Reader(FeaturesReader):
    _type: str

    def _open(self, path: Path, options: dict[str, Any]) -> None:
        self._path = os.fsencode(path)
        self._lilcom = lilcom_mode(options.get("lilcom", "auto"))
        given = options.get("storage_options")
        self._storage = StorageOptions(given) if given or b"://" in self._path else None

    def _read(self, key: Any, start: int, stop: int | None) -> NumpyArray:
        caching = sys.modules.get("lhotse.caching")
        load = _cached_load() if caching and caching.is_caching_enabled() else _load
        return load(self, key, start, stop)


class _StoredReader(_Reader):
    def __init__(self, storage_path: Path, *args: Any, **kwargs: Any) -> None:
        self.storage_path = storage_path
        self._open(storage_path, kwargs)

    def read(
        self, key: str, left_offset_frames: int = 0, right_offset_frames: int | None = None
    ) -> NumpyArray:
        return self._read(encode_key(key), left_offset_frames, right_offset_frames)


class _FilesReader(_StoredReader):
    _stock_name: str

    def __init__(self, storage_path: Path, *args: Any, **kwargs: Any) -> None:
        super().__init__(storage_path, **kwargs)
        self.io = FileIO(storage_path)
        if self.io.is_url and is_left_to_lhotse(self.io.storage_path, "storage_options" in kwargs):
            self.read = for_url(self._stock_name, storage_path)(storage_path).read  # type: ignore[method-assign]


class LilcomFilesReader(_FilesReader):
    name = _type = "lilcom_files"
    _stock_name = "LilcomFilesReader"


class LilcomURLReader(LilcomFilesReader):
    name = "lilcom_url"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)


class NumpyFilesReader(_FilesReader):
    name = _type = "numpy_files"
    _stock_name = "NumpyFilesReader"


class LilcomChunkyReader(_StoredReader):
    name = _type = "lilcom_chunky"
    CHUNK_SIZE = CHUNKY_FORMAT_CHUNK_SIZE


class NumpyHdf5Reader(_StoredReader):
    name = _type = "numpy_hdf5"


class LilcomHdf5Reader(_StoredReader):
    name = _type = "lilcom_hdf5"


class ChunkedLilcomHdf5Reader(_StoredReader):
    name = _type = "chunked_lilcom_hdf5"


class KaldiReader(_StoredReader):
    name = _type = "kaldiio"


class StashReader(_StoredReader):
    name = _type = "arraystash"


class _MemoryReader(_Reader):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._open("", kwargs)

    def read(  # type: ignore[override]
        self, raw_data: bytes, left_offset_frames: int = 0, right_offset_frames: int | None = None
    ) -> NumpyArray:
        return self._read(raw_data, left_offset_frames, right_offset_frames)


class MemoryLilcomReader(_MemoryReader):
    name = _type = "memory_lilcom"


class MemoryNpyReader(_MemoryReader):
    name = _type = "memory_npy"


class MemoryRawReader(_MemoryReader):
    name = _type = "memory_raw"


class DummySharReader(FeaturesReader):
    name = "shar"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """A placeholder has nothing to open."""

    def read(self, *args: Any, **kwargs: Any) -> NumpyArray:
        raise RuntimeError(
            "this is a Shar placeholder, whose array is in a tar; load the cuts with "
            "CutSet.from_shar, or open their folder with arraystash.open"
        )
