"""A writer for each storage type."""

from __future__ import annotations

import contextlib
import operator
import os
import pathlib
import pickle
import threading
import warnings
from typing import Any

import numpy as np

import arraystash
from arraystash import _arrays, _native
from arraystash._arrays import Described
from arraystash._reader import encode_key
from arraystash._remote import StorageOptions, scheme_of, shown
from arraystash._sources import Path
from arraystash.compat import lilcom
from arraystash.compat.lhotse._base import (
    CHUNKY_FORMAT_CHUNK_SIZE,
    FeaturesWriter,
    FileIO,
    NumpyArray,
    for_url,
    is_left_to_lhotse,
)

_MODES = {"x": 0, "w-": 0, "w": 1, "a": 2, "r+": 2}


def _mode_number(mode: str) -> int:
    number = _MODES.get(mode.replace("b", ""))
    if number is None:
        raise ValueError(f'mode must be "w", "a" or "x", not {mode!r}')
    return number


def _describe(storage_type: str, value: NumpyArray) -> Described:
    described = _arrays.describe_input(value)
    if "lilcom" in storage_type and described[1].startswith(("int", "uint", "bool")):
        warnings.warn(
            f"{storage_type} reads {described[1]} back as float32; numpy_files keeps the dtype",
            stacklevel=3,
        )
    return described


class _FilesWriter(FeaturesWriter):
    _type: str
    _stock_name: str
    tick_power = -5

    def __init__(self, storage_path: Path, *args: Any, **kwargs: Any) -> None:
        self.io = FileIO(storage_path)
        self._has_options = "storage_options" in kwargs
        self._storage = StorageOptions(kwargs.get("storage_options"))

    @property
    def storage_path(self) -> str:
        return self.io.storage_path

    def write(self, key: str, value: NumpyArray) -> str:
        path = self.storage_path
        is_web = self.io.is_url and scheme_of(path) in ("http", "https")
        if is_web or (self.io.is_url and is_left_to_lhotse(path, self._has_options)):
            stock = for_url(self._stock_name, path)(path, tick_power=self.tick_power)
            return str(stock.write(key, np.array(value)))
        folder = os.fsencode(path or ".")
        remote = self._storage.open([folder]) if self.io.is_url else None
        writer, _ = _native.storage_writer_open(
            self._type, folder, 1, self.tick_power, 0, 0, remote
        )
        return _native.storage_writer_put(writer, encode_key(key), _describe(self._type, value))


class NumpyFilesWriter(_FilesWriter):
    name = _type = "numpy_files"
    _stock_name = "NumpyFilesWriter"


class LilcomFilesWriter(_FilesWriter):
    name = _type = "lilcom_files"
    _stock_name = "LilcomFilesWriter"

    def __init__(self, storage_path: Path, tick_power: int = -5, *args: Any, **kwargs: Any) -> None:
        super().__init__(storage_path, **kwargs)
        self.tick_power = tick_power


class LilcomURLWriter(LilcomFilesWriter):
    name = "lilcom_url"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)


class _ArchiveWriter(FeaturesWriter):
    _type: str

    def _open(
        self, path: Path, mode: str, tick_power: int = -5, chunk_size: int = 0, method: int = 0
    ) -> None:
        number = _mode_number(mode)
        name = os.fsencode(path if "://" in os.fspath(path) else pathlib.Path(path))
        self._handle, name = _native.storage_writer_open(
            self._type, name, number, tick_power, chunk_size, method, None
        )
        self.storage_path_ = pathlib.Path(os.fsdecode(name))
        self.tick_power = tick_power
        self._lock = threading.Lock()

    @property
    def storage_path(self) -> str:
        return str(self.storage_path_)

    def write(self, key: str, value: NumpyArray) -> str:
        described = _describe(self._type, value)
        with self._lock:
            if self._handle is None:
                raise ValueError(f"{self.storage_path}: this writer is closed")
            return _native.storage_writer_put(self._handle, encode_key(key), described)

    def close(self) -> None:
        """Makes what was written durable, and closes the file."""
        with self._lock:
            handle, self._handle = self._handle, None
        if handle is not None:
            _native.storage_writer_sync(handle)

    def __exit__(self, exc_type: Any, exc_val: Any, exc_tb: Any) -> None:
        self.close()


class LilcomChunkyWriter(_ArchiveWriter):
    name = _type = "lilcom_chunky"
    CHUNK_SIZE = CHUNKY_FORMAT_CHUNK_SIZE

    def __init__(
        self, storage_path: Path, tick_power: int = -5, mode: str = "wb", *args: Any, **kwargs: Any
    ) -> None:
        if {kwargs.get("chunk_size", 500), self.CHUNK_SIZE} != {CHUNKY_FORMAT_CHUNK_SIZE}:
            raise ValueError("chunk_size must be 500: an lca file has no way to state another")
        self._open(storage_path, mode, tick_power)

    def write(self, key: str, value: NumpyArray) -> str:
        """The name is not stored, so it may be anything."""
        return super().write(str(key), value)


class NumpyHdf5Writer(_ArchiveWriter):
    name = _type = "numpy_hdf5"

    def __init__(self, storage_path: Path, mode: str = "w", *args: Any, **kwargs: Any) -> None:
        self._open(storage_path, mode)


class LilcomHdf5Writer(_ArchiveWriter):
    name = _type = "lilcom_hdf5"

    def __init__(
        self, storage_path: Path, tick_power: int = -5, mode: str = "w", *args: Any, **kwargs: Any
    ) -> None:
        self._open(storage_path, mode, tick_power)


class ChunkedLilcomHdf5Writer(_ArchiveWriter):
    name = _type = "chunked_lilcom_hdf5"

    def __init__(
        self,
        storage_path: Path,
        tick_power: int = -5,
        chunk_size: int = 100,
        mode: str = "w",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if operator.index(chunk_size) < 1:
            raise ValueError(f"chunk_size must be 1 or more, not {chunk_size}")
        self.chunk_size = chunk_size
        self._open(storage_path, mode, tick_power, operator.index(chunk_size))


class KaldiWriter(_ArchiveWriter):
    """Writes feats.ark and feats.scp. Methods 1 to 7 are lossy; 0 or None is uncompressed."""

    name = _type = "kaldiio"

    def __init__(
        self, storage_path: Path, compression_method: Any = 1, *args: Any, **kwargs: Any
    ) -> None:
        self.compression_method = compression_method
        self.storage_dir = pathlib.Path(storage_path)
        self._open(storage_path, kwargs.get("mode", "w"), method=int(compression_method or 0))


class StashWriter(FeaturesWriter):
    """Writes a .stash. Floats are kept within 2 ** (tick_power - 1), or exactly with None."""

    name = "arraystash"

    def __init__(
        self,
        storage_path: Path,
        tick_power: int | None = -5,
        mode: str = "w",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if scheme_of(os.fspath(storage_path)):
            raise arraystash.UnsupportedError(
                f"{shown(os.fsencode(storage_path))}: this writer keeps each array as it comes, "
                "which object storage cannot; use arraystash.create, or convert a local file"
            )
        self.storage_path_ = pathlib.Path(os.fspath(storage_path).removesuffix(".stash") + ".stash")
        self.tick_power = tick_power
        max_error = None if tick_power is None else 2.0 ** (tick_power - 1)
        # A manifest is written alongside, so a job that is killed must keep what it has stored.
        if _mode_number(mode) == _MODES["w"]:
            arraystash.create(self.storage_path_, "w").close()
        refuses = _mode_number(mode) == _MODES["x"]
        self._writer = arraystash.create(
            self.storage_path_, "x" if refuses else "a", max_error=max_error
        )

    @property
    def storage_path(self) -> str:
        return str(self.storage_path_)

    def write(self, key: str, value: NumpyArray) -> str:
        self._writer[key] = value
        return key

    def close(self) -> None:
        self._writer.close()

    def __exit__(self, exc_type: Any, exc_val: Any, exc_tb: Any) -> None:
        self._writer.__exit__(exc_type, exc_val, exc_tb)

    def __del__(self) -> None:
        """Its keys are in a manifest by now, so one that is dropped keeps its arrays."""
        with contextlib.suppress(AttributeError, ValueError):
            self.close()


class _MemoryWriter(FeaturesWriter):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """It takes, and ignores, what the other writers take."""

    @property
    def storage_path(self) -> None:
        return None

    def close(self) -> None:
        """There is no file to close."""

    def __exit__(self, exc_type: Any, exc_val: Any, exc_tb: Any) -> None:
        self.close()


class MemoryLilcomWriter(_MemoryWriter):
    name = "memory_lilcom"

    def __init__(self, *args: Any, lilcom_tick_power: int = -5, **kwargs: Any) -> None:
        self.lilcom_tick_power = lilcom_tick_power

    def write(self, key: str, value: NumpyArray) -> bytes:
        if "float" not in str(value.dtype.name):
            raise AssertionError(f"memory_lilcom takes floats, not {value.dtype}")
        return lilcom.compress(value, self.lilcom_tick_power)


class MemoryRawWriter(_MemoryWriter):
    name = "memory_raw"

    def write(self, key: str, value: NumpyArray) -> bytes:
        return pickle.dumps(value)
