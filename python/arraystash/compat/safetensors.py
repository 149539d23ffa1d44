"""sd-mecha's streaming reader and writer of safetensors files. It needs torch."""

from __future__ import annotations

import dataclasses
import json
import operator
import os
import pathlib
import threading
from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import IO, Any, Self

import torch

import arraystash
from arraystash._sources import Path

__all__ = [
    "DTYPE_MAPPING",
    "InSafetensorsDict",
    "OutSafetensorsDict",
    "StateDictKeyError",
    "TensorMetadata",
]

_TORCH_NAMES = {
    "BOOL": "bool",
    "I8": "int8",
    "I16": "int16",
    "I32": "int32",
    "I64": "int64",
    "U8": "uint8",
    "U16": "uint16",
    "U32": "uint32",
    "U64": "uint64",
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn_x2",
}

DTYPE_MAPPING: dict[str, tuple[torch.dtype, int]] = {
    name: (dtype, dtype.itemsize)
    for name, torch_name in _TORCH_NAMES.items()
    if (dtype := getattr(torch, torch_name, None)) is not None
}


class StateDictKeyError(KeyError):
    """The checkpoint has no tensor of that name."""


@dataclasses.dataclass
class TensorMetadata:
    """A tensor's shape and dtype. Either may be None."""

    shape: Any
    dtype: Any

    def __post_init__(self) -> None:
        if self.shape is not None:
            self.shape = torch.Size(self.shape)
        if isinstance(self.dtype, str):
            name = self.dtype.removeprefix("torch.")
            self.dtype = getattr(torch, _TORCH_NAMES.get(name, name))

    def numel(self) -> int:
        return int(self.shape.numel())

    def get_dtype_size(self) -> int:
        return int(self.dtype.itemsize)

    def get_byte_size(self) -> int:
        return self.numel() * self.get_dtype_size()


class InSafetensorsDict(Mapping[str, torch.Tensor]):
    """A checkpoint's tensors, read on demand, in the order of their bytes.

    It takes an open binary file, which it then owns, or a path that ends in ".safetensors".
    Iteration has the system fetch `buffer_size` bytes ahead.
    """

    def __init__(
        self,
        f: IO[bytes] | Path | None = None,
        buffer_size: int = 0,
        *,
        file_path: Path | None = None,
    ) -> None:
        source = f if file_path is None else file_path
        if source is None:
            raise TypeError("InSafetensorsDict needs a file or a path")
        if isinstance(source, (str, os.PathLike)):
            self.file_path = pathlib.Path(source)
            if self.file_path.suffix != ".safetensors":
                raise ValueError(f"{source}: the name must end in .safetensors")
            self.file: IO[bytes] = self.file_path.open("rb")
        else:
            self.file = source
        self.default_buffer_size = buffer_size
        store = arraystash.open(source, format="safetensors", framework="torch")

        # The library has checked the header by now; this only offers it as upstream does.
        self.file.seek(0)
        self.header_size = int.from_bytes(self.file.read(8), "little")
        header = json.loads(self.file.read(self.header_size))
        names = sorted(
            header,
            key=lambda name: 0 if name == "__metadata__" else header[name]["data_offsets"][0],
        )
        self.header: dict[str, Any] = {name: header[name] for name in names}
        self._store = store.select(name for name in names if name != "__metadata__")

    def __getitem__(self, key: str) -> torch.Tensor:
        if key not in self._store:
            raise StateDictKeyError(key)
        tensor: torch.Tensor = self._store.read(key)
        return tensor

    def __iter__(self) -> Iterator[str]:
        return iter(self._store)

    def __len__(self) -> int:
        return len(self._store)

    def __contains__(self, key: object) -> bool:
        return key in self._store

    def __reduce__(self) -> tuple[Any, ...]:
        if hasattr(self, "file_path"):
            return type(self), (self.file_path.absolute(), self.default_buffer_size)
        return _reopen, (type(self), self._store._portable_sources()[0], self.default_buffer_size)

    def items(self) -> ItemsView[str, torch.Tensor]:
        return _Items(self)

    def values(self) -> ValuesView[torch.Tensor]:
        return _Values(self)

    def metadata(self) -> Iterator[tuple[str, TensorMetadata]]:
        """Each tensor's shape and dtype. The file's own metadata is `header["__metadata__"]`."""
        for name in self._store:
            info = self._store.info(name)
            yield name, TensorMetadata(info.shape, info.dtype)

    def close(self) -> None:
        # Either may be missing after a failed __init__.
        for name in ("_store", "file"):
            if hasattr(self, name):
                getattr(self, name).close()

    def __del__(self) -> None:
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _reopen(cls: type[InSafetensorsDict], source: Any, buffer_size: int) -> InSafetensorsDict:
    path = getattr(source, "path", None)
    return cls(source if path is None else open(path, "rb"), buffer_size)


class OutSafetensorsDict:
    """Writes each tensor as it is assigned, from any thread. The file appears at `close`.

    `header` and `minimum_buffer_size` are taken as upstream takes them, and are not needed.
    """

    def __init__(
        self,
        file_path: Path,
        header: Mapping[str, TensorMetadata] | None = None,
        mecha_recipe: str | None = None,
        minimum_buffer_size: int = 0,
    ) -> None:
        self.file_path = pathlib.Path(file_path)
        metadata = None if mecha_recipe is None else {"mecha_recipe": mecha_recipe}
        self._writer = arraystash.create(file_path, "w", format="safetensors", metadata=metadata)
        self._count = 0
        self._lock = threading.Lock()

    def __setitem__(self, key: str, tensor: torch.Tensor) -> None:
        with self._lock:
            self._writer[key] = tensor
            self._count += 1

    def __len__(self) -> int:
        return self._count

    def close(self) -> None:
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._writer.__exit__(*exception)


class _Items(ItemsView[str, torch.Tensor]):
    _mapping: InSafetensorsDict

    def __iter__(self) -> Iterator[tuple[str, torch.Tensor]]:
        # As a generator it keeps the dict, and so its file, open.
        yield from self._mapping._store._scan(max(self._mapping.default_buffer_size, 0))


class _Values(ValuesView[torch.Tensor]):
    _mapping: InSafetensorsDict

    def __iter__(self) -> Iterator[torch.Tensor]:
        return map(operator.itemgetter(1), self._mapping.items())
