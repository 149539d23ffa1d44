"""Work on whole sources: convert, verify and diff."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, Literal

from arraystash import _arrays, _native
from arraystash._arrays import DType, Shape
from arraystash._reader import Opening
from arraystash._sources import Path, Source, native_sources
from arraystash._store import Store, _open_store
from arraystash._writer import native_target


@dataclasses.dataclass(frozen=True)
class ConvertReport:
    """What `convert` did. `bytes` counts the arrays read, and `cast` those whose dtype changed."""

    items: int
    already_there: int
    bytes: int
    file_bytes: int
    cast: int
    overflows: int
    lossy: bool
    adds_to_loss: bool
    skipped: dict[str, str]


@dataclasses.dataclass(frozen=True)
class VerifyReport:
    """What `verify` found. Unless it is `checksummed`, `ok` means only that everything reads."""

    ok: bool
    checksummed: bool
    items: int
    bytes: int
    damaged: dict[str, str]
    unreadable: dict[str, str]
    rebuilt_indexes: int

    def __bool__(self) -> bool:
        return self.ok


@dataclasses.dataclass(frozen=True)
class DiffReport:
    """How two sources differ. Within a record, a place is "key/field"."""

    equal: bool
    compared: int
    only_in_a: list[str]
    only_in_b: list[str]
    shapes: dict[str, tuple[Shape | None, Shape | None]]
    dtypes: dict[str, tuple[str, str]]
    errors: dict[str, float]
    largest_error: float

    @property
    def ok(self) -> bool:
        return self.equal


def _opening(
    format: str | None = None,
    threads: int | None = None,
    io: Literal["auto", "read"] = "auto",
    root: Path | None = None,
    raw_dtype: DType = None,
    row_shape: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    **rest: Any,
) -> Opening:
    return Opening.of(
        format, "numpy", threads, io, root, raw_dtype, row_shape, storage_options, **rest
    )


def _as_store(source: Source | Store, **options: Any) -> Store:
    return source if isinstance(source, Store) else _open_store(source, _opening(**options))


def _as_given(path: Path) -> bytes:
    return os.fsencode(os.path.expanduser(path))


def convert(
    source: Source | Store,
    path: Path,
    *,
    mode: Literal["x", "w", "a"] = "x",
    dtype: DType = None,
    max_error: float | None = None,
    codec: str | None = None,
    format: str | None = None,
    field: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    skip_damaged: bool = False,
    manifest: Path | None = None,
    threads: int | None = None,
    **options: Any,
) -> ConvertReport:
    """Writes a source in another format, with no loss unless `dtype` or `max_error` is given.

    Args:
        mode: as in `create`; "a" passes over the keys that are there, and so resumes a killed job.
        dtype: for the arrays of its kind, floats or integers.
        format: of the target. To force the source's, give an open Store.
        field: keep only this of each record.
        manifest: also write the source's lhotse manifest, pointing at the result.
        options: those of `open`.
    """
    store = _as_store(source, threads=threads, salvages=skip_damaged, **options)
    report = _native.convert(
        store._handle,
        native_target(_as_given(path), mode, format, codec, threads, max_error, metadata),
        None if dtype is None else _arrays.type_name(dtype),
        field,
        skip_damaged,
        None if manifest is None else _as_given(manifest),
    )
    return ConvertReport(**report)


def verify(source: Source | Store, *, rebuild_index: bool = False, **options: Any) -> VerifyReport:
    """Reads everything afresh, and lists each damaged item. `options` are those of `open`.

    `rebuild_index` first makes an IndexedDataset's lost .idx from its .data.
    """
    if isinstance(source, Store):
        sources, opening = source._sources, source._opening
    else:
        sources, opening = native_sources(source), _opening(**options)
    return VerifyReport(**_native.verify((sources, *opening.native_arguments()), rebuild_index))


def diff(
    a: Source | Store,
    b: Source | Store,
    *,
    tolerance: float = 0,
    field: str | None = None,
    **options: Any,
) -> DiffReport:
    """Compares the items with the same keys. With a tolerance, dtypes may differ."""
    stores = _as_store(a, **options), _as_store(b, **options)
    return DiffReport(**_native.diff(stores[0]._handle, stores[1]._handle, tolerance, field))
